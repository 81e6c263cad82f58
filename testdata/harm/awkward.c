// Processes in states that are hard to stop or to follow. The first argument names one.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_long received;
static char *program;

static void say(const char *line) { (void)!write(1, line, strlen(line)); }

static void *idle(void *unused) {
    for (;;) {
        pause();
    }
    return unused;
}

static void count(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    received += info->si_value.sival_int;
}

// A signal that a thread sends itself arrives, with its value, before the call returns.
static void send_signals(void) {
    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = count, .sa_flags = SA_SIGINFO}, NULL);
    for (long sent = 1;; sent++) {
        sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_int = 3});
        if (received != 3 * sent) {
            say("lost a signal\n");
            _exit(1);
        }
        if (sent % 10000 == 0) {
            say("ok\n");
        }
    }
}

static void *exec_again(void *unused) {
    execl(program, program, "exec", "again", NULL);
    return unused;
}

static void *nothing(void *unused) { return unused; }

static void *fork_on_input(void *unused) {
    for (char byte; read(0, &byte, 1) == 1;) {
        if (fork() == 0) {
            if (fork() != 0) {
                (void)dprintf(1, "%d\n", getpid());
            }
            idle(NULL);
        }
    }
    return unused;
}

static pthread_t start(void *(*function)(void *)) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, function, NULL) != 0) {
        abort();
    }
    return thread;
}

// A vfork parent sleeps uninterruptibly until its child ends, which this one does on a byte of input.
static void wait_in_kernel(void) {
    char byte;
    if (vfork() == 0) { // NOLINT(clang-analyzer-security.insecureAPI.vfork,bugprone-unsafe-functions)
        say("ready\n"); // NOLINT(clang-analyzer-unix.Vfork)
        _exit((int)read(0, &byte, 1));
    }
    say("resumed\n");
}

// Blocks with part of its bytes written.
static void fill_pipe(void) {
    static char bytes[1 << 20];
    int ends[2];
    if (pipe(ends) == 0) {
        (void)!write(ends[1], bytes, sizeof bytes);
    }
}

int main(int argc, char **argv) {
    const char *mode = argv[1];
    program = argv[0];
    if (strcmp(mode, "vfork") == 0) {
        wait_in_kernel();
        idle(NULL);
    }
    if (strcmp(mode, "exec") == 0) {
        say(argc == 2 ? "ready\n" : "ok\n");
        start(exec_again);
        idle(NULL);
    }
    if (strcmp(mode, "crowd") == 0) {
        prctl(PR_SET_NAME, "a) R (\n\033[2J\xff");
        for (int i = 0; i < 300; i++) {
            start(idle);
        }
    }
    if (strcmp(mode, "private") == 0) {
        prctl(PR_SET_DUMPABLE, 0);
    }
    if (strcmp(mode, "forks") == 0 || strcmp(mode, "headless") == 0 || strcmp(mode, "crowd") == 0) {
        start(fork_on_input);
    }
    say("ready\n");
    if (strcmp(mode, "headless") == 0) {
        pthread_exit(NULL);
    }
    if (strcmp(mode, "signals") == 0) {
        send_signals();
    }
    if (strcmp(mode, "write") == 0) {
        fill_pipe();
    }
    if (strcmp(mode, "exit") == 0) {
        usleep(3000);
        return 42;
    }
    for (long i = 1; strcmp(mode, "churn") == 0; i++) {
        pthread_join(start(nothing), NULL);
        if (i % 200 == 0) {
            say("ok\n");
        }
    }
    idle(NULL);
}
