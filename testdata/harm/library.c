// A library to inject. It links to nothing, so that one build loads under any C library.
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Disturbs all that a called function may.
int start(void) {
    char *volatile text = malloc(100000);
    (void)snprintf(text, 100, "%Lf", 1.0L / 3);
    free(text);
#ifdef __aarch64__
    __asm__ volatile(".irp n, 0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n movi v\\n\\().2d, #0\n.endr");
#else
    if (__builtin_ia32_rdtsc() != 0) {
        __asm__ volatile("vzeroall; fninit");
    }
#endif
    errno = EDOM;
    return 0;
}

int refuse(void) { return 7; }

int wake(void) { return kill(getpid(), SIGUSR1); }

#ifdef UNRESOLVED
int missing_function(void);
int unresolved(void) { return missing_function(); }
#endif
