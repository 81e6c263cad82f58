// Threads that work between waits of every kind, beside one that never makes a system call. "count" prints the units
// done, the rounds of that thread, and the harm: calls that were interrupted, and signals that the program never sent.
// "mask" does too, and turns the sleeper to ppoll. "handle" sets a handler for SIGURG. "quiet" stops or resumes
// the calls of done. "spawn" has the thread without system calls start another, and "always" one in each round.
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "dial.h"

static volatile long rounds, interrupted, masking, quiet, spawning, always;
static int sockets[2], poller;
static sigset_t none, all;

REGION busy(void) { WORK(2000); }
REGION between(void) { WORK(300); }
REGION done(void) { count_unit(); }

static void *nothing(void *unused) { return unused; }

static void *spin(void *unused) {
    for (pthread_t child;; rounds++) {
        busy();
        if (spawning || always) {
            spawning = 0;
            pthread_create(&child, NULL, nothing, NULL);
            pthread_join(child, NULL);
        }
    }
    return unused;
}

static void *wait_in(void *how) {
    const struct timespec brief = {0, 300000};
    char byte;
    for (int masked = 0;;) {
        if (!masked && ((long)how == 3 || ((long)how == 2 && masking))) {
            masked = pthread_sigmask(SIG_SETMASK, &all, NULL) == 0;
        }
        between();
        long result = (long)how == 0   ? epoll_wait(poller, &(struct epoll_event){0}, 1, 1)
                      : (long)how == 1 ? recv(sockets[0], &byte, 1, 0)
                      : !masked        ? nanosleep(&brief, NULL)
                                       : ppoll(NULL, 0, &brief, &none);
        __sync_fetch_and_add(&interrupted, result < 0 && errno == EINTR);
        if (!quiet) {
            done();
        }
    }
    return NULL;
}

static void stray(int number) { interrupted |= number == SIGURG; }

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    open_dial();
    sigfillset(&all);
    poller = epoll_create1(0);
    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
    setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 1000}, sizeof(struct timeval));
    pthread_t thread;
    pthread_create(&thread, NULL, spin, NULL);
    for (long how = 0; how < 4; how++) {
        pthread_create(&thread, NULL, wait_in, (void *)how);
    }
    puts("ready");
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        masking |= line[0] == 'm';
        quiet ^= line[0] == 'q';
        spawning |= line[0] == 's';
        always |= line[0] == 'a';
        if (line[0] == 'h') {
            signal(SIGURG, stray);
        }
        printf("%ld %ld %ld\n", dial->units, rounds, interrupted);
    }
    return 0;
}
