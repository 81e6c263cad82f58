// Has a thread for each reason to wait, in a function named after it. Usage: reasons DIRECTORY
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))
#define FILE_SIZE (64 << 10)

int cuStreamSynchronize(int event);

static sem_t turn;
static int received[2], polled[2], piped[2], events, never, synced, mapped;
static volatile long done;

static void must(int ok, const char *what) {
    if (!ok) {
        perror(what);
        _exit(1);
    }
}

KEPT void for_lock(void) { done += sem_wait(&turn); }

KEPT void for_sleep(void) { done += usleep(5000); }

KEPT void for_disk(void) {
    must(pwrite(synced, "x", 1, 0) == 1 && fsync(synced) == 0, "fsync");
    done++;
}

KEPT void for_socket(void) {
    char byte;
    done += read(received[0], &byte, 1);
}

KEPT void for_epoll_on_socket(void) {
    struct epoll_event event;
    char byte;
    done += epoll_wait(events, &event, 1, -1) + recv(polled[0], &byte, 1, MSG_DONTWAIT);
}

KEPT void for_pipe(void) {
    char byte;
    done += read(piped[0], &byte, 1);
}

KEPT void for_timeout(void) {
    struct pollfd watched = {.fd = never, .events = POLLIN};
    done += poll(&watched, 1, 5);
}

KEPT void for_page(void) {
    must(posix_fadvise(mapped, 0, FILE_SIZE, POSIX_FADV_DONTNEED) == 0, "fadvise");
    char *pages = mmap(NULL, FILE_SIZE, PROT_READ, MAP_SHARED, mapped, 0);
    must(pages != MAP_FAILED, "mmap");
    done += pages[0];
    munmap(pages, FILE_SIZE);
}

KEPT void for_gpu(void) { done += cuStreamSynchronize(never); }

KEPT void for_continue(void) { done += raise(SIGSTOP); }

KEPT void for_child(void) { done += wait(NULL); }

KEPT void feed(void) {
    usleep(5000);
    must(sem_post(&turn) == 0 && write(received[1], "x", 1) + write(polled[1], "x", 1) + write(piped[1], "x", 1) == 3, "feed");
}

struct role {
    const char *name;
    void (*act)(void);
    useconds_t rest; // keeps those that use the disk from hogging it
};

static void *play(void *argument) {
    const struct role *role = argument;
    pthread_setname_np(pthread_self(), role->name);
    for (;;) {
        role->act();
        if (role->rest) {
            usleep(role->rest);
        }
    }
    return NULL;
}

static void connect_pair(int pair[2]) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *any = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    pair[1] = socket(AF_INET, SOCK_STREAM, 0);
    must(listener >= 0 && pair[1] >= 0, "socket");
    must(!bind(listener, any, size) && !listen(listener, 1) && !getsockname(listener, any, &size) && !connect(pair[1], any, size), "connect");
    pair[0] = accept(listener, NULL, NULL);
}

int main(int argc, char **argv) {
    static struct role roles[] = {
        {"lock", for_lock, 0},    {"sleep", for_sleep, 0},           {"disk", for_disk, 2000}, {"socket", for_socket, 0},
        {"pipe", for_pipe, 0},    {"epoll", for_epoll_on_socket, 0}, {"page", for_page, 2000}, {"timeout", for_timeout, 0},
        {"gpu", for_gpu, 0},      {"feeder", feed, 0},
    };
    static char filler[FILE_SIZE];
    must(argc == 2 && chdir(argv[1]) == 0, "the directory");
    if (fork() == 0) {
        for_continue();
        return 0;
    }
    synced = open("synced", O_RDWR | O_CREAT, 0600);
    mapped = open("mapped", O_RDWR | O_CREAT, 0600);
    must(synced >= 0 && mapped >= 0 && write(mapped, filler, sizeof filler) == sizeof filler && fsync(mapped) == 0, "create files");
    connect_pair(received);
    connect_pair(polled);
    events = epoll_create1(0);
    never = eventfd(0, 0);
    struct epoll_event readable = {.events = EPOLLIN};
    must(!sem_init(&turn, 0, 0) && !pipe(piped) && !epoll_ctl(events, EPOLL_CTL_ADD, polled[0], &readable), "set up");
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++) {
        pthread_t thread;
        must(pthread_create(&thread, NULL, play, &roles[i]) == 0, "pthread_create");
    }
    puts("ready");
    (void)fflush(stdout);
    for_child();
    return 0;
}
