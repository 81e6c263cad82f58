// A program whose only thread waits, until a byte of input, where it must not be borrowed; the argument says where.
// Then it waits where it may be.
#define _GNU_SOURCE
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static void wait_here(void) {
    char byte;
    if (write(1, "ready\n", 6) != 6 || read(0, &byte, 1) != 1) {
        _exit(1);
    }
}

static void in_handler(int signal) {
    (void)signal;
    wait_here();
}

static int in_loader(struct dl_phdr_info *info, size_t size, void *data) {
    (void)info, (void)size, (void)data;
    wait_here();
    return 1;
}

static ssize_t in_stream(void *cookie, const char *bytes, size_t size) {
    (void)cookie, (void)bytes;
    wait_here();
    return (ssize_t)size;
}

static void on_coroutine(void) {
    char stack[1 << 20]; // within the real one
    ucontext_t back, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    there.uc_link = &back;
    makecontext(&there, wait_here, 0);
    swapcontext(&back, &there);
}

static void near_stack_limit(void) {
    volatile char used[480 << 10];
    setrlimit(RLIMIT_STACK, &(struct rlimit){512 << 10, 512 << 10});
    used[0] = 0;
    wait_here();
    used[1] = used[0];
}

#ifdef OWN_MALLOC
// An allocator, in the program or in a library, that spins inside itself until there is input.
void *__libc_malloc(size_t size);

void *malloc(size_t size) {
    (void)!write(1, "ready\n", 6);
    for (int waiting = 0; !waiting; ioctl(0, FIONREAD, &waiting)) {
        for (volatile int i = 0; i < 1000000; i++) {
        }
    }
    return __libc_malloc(size);
}
#endif

static void filter(unsigned call, unsigned verdict) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, verdict),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}) != 0) {
        abort();
    }
}

int main(int argc, char **argv) {
    const char *place = argv[1];
    if (strcmp(place, "handler") == 0) {
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = in_handler}, NULL);
        (void)raise(SIGUSR1);
    } else if (strcmp(place, "loader") == 0) {
        dl_iterate_phdr(in_loader, NULL);
    } else if (strcmp(place, "stdio") == 0) {
        FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = in_stream});
        (void)fputc('x', stream);
        (void)fclose(stream);
    } else if (strcmp(place, "fork") == 0) {
        pthread_atfork(wait_here, NULL, NULL);
        if (fork() == 0) {
            _exit(0);
        }
    } else if (strcmp(place, "coroutine") == 0) {
        on_coroutine();
    } else if (strcmp(place, "malloc") == 0) {
        void *volatile block = malloc(1);
        free(block);
    } else if (strcmp(place, "deep") == 0) {
        near_stack_limit();
    } else if (strcmp(place, "filter-kills") == 0) {
        filter(SYS_memfd_create, SECCOMP_RET_KILL_PROCESS);
        wait_here();
    } else if (strcmp(place, "filter-fails") == 0) {
        filter(SYS_memfd_create, SECCOMP_RET_ERRNO | 1);
        wait_here();
    } else if (strcmp(place, "filter-allows") == 0) {
        filter(SYS_reboot, SECCOMP_RET_KILL_PROCESS);
        if (argc > 2) { // as a container's runtime does
            execv(argv[2], argv + 2);
        }
        wait_here();
    }
    for (;;) {
        pause();
    }
}
