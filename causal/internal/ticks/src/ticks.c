// The handler of ticks. It makes a system call that has no effect, where the ledger's hook sees the interrupted address.
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define TICK_MARK 0x6b63697470746f78 // as in the ledger's calls.h

static void tick(int number, siginfo_t *info, void *context) {
    (void)number;
    (void)info;
#ifdef __aarch64__
    syscall(SYS_gettid, TICK_MARK, ((ucontext_t *)context)->uc_mcontext.pc);
#else
    syscall(SYS_gettid, TICK_MARK, ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP]);
#endif
}

// An earlier copy of this library has the same code at the same place in a page.
static int is_tick(const struct sigaction *action) {
    enum { PAGE = 4096, COMPARED = 32 };
    return ((uintptr_t)action->sa_sigaction ^ (uintptr_t)tick) % PAGE == 0 &&
           memcmp((const void *)action->sa_sigaction, (const void *)tick, COMPARED) == 0;
}

// It returns 1 if the program has a use of its own for the signal.
__attribute__((visibility("default"))) int xtop_take_ticks(void) {
    struct sigaction ours = {.sa_sigaction = tick, .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    struct sigaction theirs;
    if (sigaction(SIGURG, NULL, &theirs) != 0) {
        return 1;
    }
    if (theirs.sa_handler != SIG_DFL) {
        return theirs.sa_handler == SIG_IGN || !is_tick(&theirs);
    }
    // The kernel drops these two. They tell the ledger's hook that the handler is not the program's.
    sigaddset(&ours.sa_mask, SIGKILL);
    sigaddset(&ours.sa_mask, SIGSTOP);
    if (sigaction(SIGURG, &ours, &theirs) != 0) {
        return 1;
    }
    if (theirs.sa_handler != SIG_DFL) { // another thread has just set it
        sigaction(SIGURG, &theirs, NULL);
        return 1;
    }
    return 0;
}
