// The handler of ticks. It makes a system call that has no effect, where the ledger's hook sees the interrupted address.
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define TICK_MARK 0x6b63697470746f78 // as in the ledger's calls.h

static void tick(int number, siginfo_t *info, void *context) {
    (void)number;
    (void)info;
    syscall(SYS_gettid, TICK_MARK, ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP]);
}

// It returns 1 if the program has a use of its own for the signal.
__attribute__((visibility("default"))) int xtop_take_ticks(void) {
    struct sigaction ours = {.sa_sigaction = tick, .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    struct sigaction theirs;
    if (sigaction(SIGURG, NULL, &theirs) != 0 || theirs.sa_handler != SIG_DFL) {
        return 1;
    }
    return sigaction(SIGURG, &ours, NULL) != 0;
}
