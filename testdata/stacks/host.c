// For each path on its input, loads that library, runs its plugin_main until SIGUSR1 comes, and unloads it.
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static volatile int running;

static void stop(int number) { running = number == 0; }

int main(void) {
    signal(SIGUSR1, stop);
    puts("ready");
    fflush(stdout);
    char path[4096];
    while (fgets(path, sizeof path, stdin) != NULL) {
        path[strcspn(path, "\n")] = 0;
        void *library = dlopen(path, RTLD_NOW);
        if (library == NULL) {
            puts(dlerror());
            return 1;
        }
        running = 1;
        ((void (*)(volatile int *))dlsym(library, "plugin_main"))(&running);
        dlclose(library);
    }
    return 0;
}
