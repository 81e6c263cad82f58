// An application that embeds Python. It starts the interpreter only after a line on standard input, and then
// parks under app_run > script > app_service > handler.
//
// It declares the little that it uses, so that it builds without Python's headers.
#include <stdio.h>

extern char PyCode_Type[];
void Py_Initialize(void);
int PyRun_SimpleStringFlags(const char *source, void *flags);

static volatile char sink;

__attribute__((noinline)) static void app_service(void (*handler)(void)) {
    handler();
    sink++;
}

__attribute__((noinline)) void app_run(void) {
    char source[512];
    (void)snprintf(source, sizeof(source),
                   "import ctypes, time\n"
                   "Handler = ctypes.CFUNCTYPE(None)\n"
                   "def handler(): print('parked', flush=True); time.sleep(3600)\n"
                   "def script(): ctypes.CFUNCTYPE(None, Handler)(%p)(Handler(handler))\n"
                   "script()\n",
                   (void *)app_service);
    PyRun_SimpleStringFlags(source, NULL);
    sink++;
}

int main(void) {
    sink = PyCode_Type[0]; // has the loader move the type out of a shared libpython
    puts("ready");
    (void)fflush(stdout);
    (void)getchar();
    Py_Initialize();
    app_run();
    return 0;
}
