// Does one of the things that samplers get wrong, named by its first argument. It prints "ready", and does the
// rest once a byte arrives on its standard input.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))
#define FOREVER (1L << 60)

static volatile unsigned long sink;

static long cpu_micros(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (now.tv_sec * 1000000) + (now.tv_nsec / 1000);
}

KEEP void burn(long micros) {
    for (long end = cpu_micros() + micros; cpu_micros() < end;) {
        for (int i = 0; i < 100000; i++) {
            sink += i;
        }
    }
}

typedef void *pointer;

// The work after each call stops the compiler from turning it into a jump, or merging the functions.
#define WORK(name, micros)                                                                                             \
    KEEP pointer name(void *unused) {                                                                                  \
        burn(micros);                                                                                                  \
        sink += __LINE__;                                                                                              \
        return unused;                                                                                                 \
    }

WORK(old_work, FOREVER)
WORK(new_work, FOREVER)
WORK(orphan_work, FOREVER)
WORK(brief_work, 50000)
WORK(tiny_work, 200)
WORK(first_handling, 300)
WORK(second_handling, 300)

static void await_byte(void) {
    char byte;
    puts("ready");
    fflush(stdout);
    if (read(STDIN_FILENO, &byte, 1) != 1) {
        exit(1);
    }
}

static pthread_t start(void *(*work)(void *), const char *name) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, NULL)) {
        exit(1);
    }
    if (name) {
        pthread_setname_np(thread, name);
    }
    return thread;
}

static void *idle(void *unused) {
    for (;;) {
        pause();
    }
    return unused;
}

KEEP void in_child(void *(*work)(void *)) {
    if (fork() == 0) {
        work(NULL);
        _exit(0);
    }
}

static void *leave_orphan(void *unused) {
    in_child(orphan_work);
    return unused;
}

KEEP void handler(int number) {
    (number == SIGUSR1 ? first_handling : second_handling)(NULL);
    sink++;
}

KEEP void first_caller(void) {
    raise(SIGUSR1);
    sink += 1;
}

KEEP void second_caller(void) {
    raise(SIGUSR2);
    sink += 2;
}

// The two callers take turns in one place on the stack, so a late look at it is wrong half the time.
KEEP void signal_in_turns(void) {
    static char stack[1 << 16];
    stack_t alternate = {.ss_sp = stack, .ss_size = sizeof stack};
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    sigaltstack(&alternate, NULL);
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGUSR2, &action, NULL);
    for (;;) {
        first_caller();
        second_caller();
    }
}

// Each level leaves whole pages of its frame untouched.
KEEP void descend(int levels) {
    volatile char frame[10000];
    frame[0] = 1;
    if (levels > 1) {
        descend(levels - 1);
    } else {
        new_work(NULL);
    }
    sink += frame[0];
}

static void *deep_work(void *unused) {
    descend(40);
    sink++;
    return unused;
}

static void run_briefly(char *self) {
    for (;;) {
        if (fork() == 0) {
            execl(self, self, "once", NULL);
            _exit(1);
        }
        wait(NULL);
    }
}

static void call_library(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    void (*root_loop)(void) = library ? (void (*)(void))dlsym(library, "root_loop") : NULL;
    if (root_loop) {
        root_loop();
    }
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
#define IS(name) (strcmp(mode, name) == 0)
    if (IS("once") || IS("instant")) {
        burn(1000);
        if (IS("once")) {
            brief_work(NULL);
        }
        return 0;
    }
    if (IS("threads") || IS("first-thread-exits") || IS("rename")) {
        start(old_work, "old");
    } else if (IS("children")) {
        in_child(old_work);
    } else if (IS("idle-threads")) {
        for (int i = 0; i < 200; i++) {
            start(idle, NULL);
        }
    }
    if (IS("first-thread-exits")) {
        puts("ready");
        fflush(stdout);
        pthread_exit(NULL);
    }
    await_byte();

    if (IS("threads") || IS("idle-threads")) {
        start(new_work, "new");
    } else if (IS("rename")) {
        pthread_setname_np(pthread_self(), "re)named;\n");
        new_work(NULL);
    } else if (IS("children")) {
        in_child(new_work);
    } else if (IS("orphan")) {
        in_child(leave_orphan);
    } else if (IS("brief")) {
        run_briefly(argv[0]);
    } else if (IS("stream")) {
        for (;;) {
            pthread_join(start(tiny_work, NULL), NULL);
        }
    } else if (IS("deep")) {
        start(deep_work, NULL);
    } else if (IS("signal-stack")) {
        signal_in_turns();
    } else if (IS("dlopen") && argc > 2) {
        burn(100000);
        call_library(argv[2]);
    } else if (IS("exec") && argc > 2) {
        burn(100000);
        execv(argv[2], argv + 2);
    }
    idle(NULL);
    return 0;
}
