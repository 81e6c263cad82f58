// What the stubs share: how a borrowed thread holds back signals and puts itself back.

typedef unsigned long word;

enum { SIG_BLOCK = 0, SIG_SETMASK = 2, SIG_IGN = 1, SA_RESTART = 0x10000000, MASK_SIZE = 8, EINTR = 4 };
enum interruption { NEVER, UNLESS_SA_RESTART, BY_ANY_HANDLER };

#ifdef __aarch64__
#include "arm64.h"
#else
#include "amd64.h"
#endif

// A signal that came while the thread was borrowed must end its wait, as it would have without us. Otherwise its
// handler would run and the thread would then go back to sleep.
static void end_wait_if_signalled(struct resumption *f, word mask) {
    word pending = 0;
    system_call(SYS_SIGPENDING, (word)&pending, MASK_SIZE, 0, 0);
    pending &= ~mask;
    for (int signal = 1; pending && f->interruption != NEVER; signal++, pending >>= 1) {
        struct {
            word handler, flags, restorer, mask;
        } action;
        action.handler = action.flags = 0;
        if (pending & 1) {
            system_call(SYS_SIGACTION, signal, 0, (word)&action, MASK_SIZE);
        }
        if (action.handler > SIG_IGN && (f->interruption == BY_ANY_HANDLER || !(action.flags & SA_RESTART))) {
            fail_call(f);
            return;
        }
    }
}

// It returns the thread's own mask.
static word hold_signals(struct resumption *f) {
    word mask = 0;
    system_call(SYS_SIGPROCMASK, SIG_BLOCK, (word)&f->blocked, (word)&mask, MASK_SIZE);
    return mask & ~f->pre_blocked;
}

static void release_signals(struct resumption *f, word mask) {
    end_wait_if_signalled(f, mask);
    keep_mask(f, mask);
    system_call(SYS_SIGPROCMASK, SIG_SETMASK, (word)&mask, 0, MASK_SIZE);
}
