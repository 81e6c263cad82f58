// Jobs with at most two busy threads, whose regions can really be shortened while they run.
//
//   jobs barrier|pipeline|lock|io|processes|shadow|rival|serial|naps|files|queue|timer|impatient [SECONDS]
//
// Each unit of work calls done, and passes its marker. Each region's loop is one line, for profilers that go by lines.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sdt.h>
#include <time.h>
#include <unistd.h>

#include "dial.h"

#ifdef COZ
#include <coz.h>
#else
#define COZ_PROGRESS
#endif

// clang-format off
REGION slow(void) { WORK(4000); }
REGION quick(void) { WORK(2000); }
REGION fetch(void) { WORK(1400); }
REGION parse(void) { WORK(1200); }
REGION store(void) { WORK(800); }
REGION think(void) { WORK(200); }
REGION critical(void) { WORK(400); }
REGION unpack(void) { WORK(1000); }
REGION tally(void) { WORK(1600); }
REGION prepare(void) { WORK(1000); }
REGION serve(void) { WORK(2000); }
REGION finish(void) { WORK(1000); }
REGION rest(void) { WORK(1000); }
REGION hog(void) { WORK(1000); }
// clang-format on

// A device that takes half a millisecond for each of four blocks.
REGION load(void) {
    for (long blocks = amount(__func__, 4); blocks > 0; blocks--) {
        nanosleep(&(struct timespec){0, 500000}, NULL);
    }
}

REGION done(void) {
    COZ_PROGRESS;
    DTRACE_PROBE(jobs, done);
    count_unit();
}

static pthread_barrier_t barrier;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int queued, requests[2], answers[2];

static void barrier_first(void) { slow(), pthread_barrier_wait(&barrier), done(); }
static void barrier_second(void) { quick(), pthread_barrier_wait(&barrier); }

static void change_queue(int by) {
    enum { ROOM = 4 };
    pthread_mutex_lock(&mutex);
    while (queued + by < 0 || queued + by > ROOM) {
        pthread_cond_wait(&changed, &mutex);
    }
    queued += by;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&mutex);
}

static void producer(void) { fetch(), change_queue(1); }
static void consumer(void) { change_queue(-1), parse(), store(), done(); }

// Its locks cost next to nothing, until they are hooked.
REGION juggle(void) {
    static pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    for (long left = amount(__func__, 1500); left > 0; left--) {
        pthread_mutex_lock(&own), pthread_mutex_unlock(&own);
    }
}

static void juggler(void) { change_queue(-1), juggle(), done(); }

static void contender(void) { think(), pthread_mutex_lock(&mutex), critical(), pthread_mutex_unlock(&mutex), done(); }

static void reader(void) { load(), unpack(), pthread_barrier_wait(&barrier), done(); }
static void counter(void) { tally(), pthread_barrier_wait(&barrier); }

static void pass(int from, int to) {
    char byte = 0;
    if ((from >= 0 && read(from, &byte, 1) != 1) || (to >= 0 && write(to, &byte, 1) != 1)) {
        _exit(0);
    }
}

static void client(void) { pass(-1, requests[1]), prepare(), pass(answers[0], -1), finish(), done(); }
static void server(void) { pass(requests[0], -1), serve(), pass(-1, answers[1]); }

// The less the rival rests, the more often it holds the lock that the victim needs.
static void victim(void) { think(), pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex), done(); }
static void rival(void) { rest(), pthread_mutex_lock(&mutex), hog(), pthread_mutex_unlock(&mutex); }

static void alone(void) { serve(), done(); }
static void napper(void) { load(), done(); }

static void writer(void) {
    static char block[1 << 18];
    static FILE *file;
    file = file ?: tmpfile();
    if (!file || pwrite(fileno(file), block, sizeof block, 0) < 0) {
        _exit(1);
    }
    done();
}

static void holder(void) { pthread_mutex_lock(&mutex), load(), pthread_mutex_unlock(&mutex), usleep(1); }

REGION doze(void) { usleep(60000); }

static void ticker(void) { usleep(50000), done(); }

static sem_t asked, answered;

static void dozer(void) { sem_wait(&asked), doze(), sem_post(&answered); }

// Each of its waits times out once before the answer comes, as one for Python's lock can.
static void impatient(void) {
    struct timespec until;
    sem_post(&asked);
    do {
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += 40000000;
        until = (struct timespec){until.tv_sec + (until.tv_nsec / 1000000000), until.tv_nsec % 1000000000};
    } while (sem_timedwait(&answered, &until) != 0);
    done();
}

static void absent_thread(void) { pause(); }

static const struct job {
    const char *name;
    void (*steps[2])(void);
} jobs[] = {
    {"barrier", {barrier_first, barrier_second}}, {"pipeline", {producer, consumer}}, {"lock", {contender, contender}},
    {"io", {reader, counter}},                    {"processes", {client, server}},    {"rival", {victim, rival}},
    {"serial", {alone, absent_thread}},
    {"naps", {napper, absent_thread}}, {"files", {writer, absent_thread}},
    {"queue", {victim, holder}}, {"shadow", {producer, juggler}},
    {"timer", {ticker, doze}}, {"impatient", {impatient, dozer}},
};

// With two cores to choose from, each thread keeps to one, so that no gain depends on where the scheduler puts them.
static void take_core(long which) {
    cpu_set_t allowed, own;
    CPU_ZERO(&own);
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &allowed) && which-- == 0) {
            CPU_SET(core, &own);
            sched_setaffinity(0, sizeof own, &own);
        }
    }
}

static const struct job *job;

static void *repeat(void *which) {
    take_core((long)which);
    for (;;) {
        job->steps[(long)which]();
    }
    return NULL;
}

int main(int argc, char **argv) {
    for (size_t i = 0; argc > 1 && i < sizeof jobs / sizeof *jobs; i++) {
        job = strcmp(jobs[i].name, argv[1]) ? job : &jobs[i];
    }
    if (!job || pipe(requests) || pipe(answers)) {
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    open_dial();
    pthread_barrier_init(&barrier, NULL, 2);
    sem_init(&asked, 0, 0);
    sem_init(&answered, 0, 0);
    int forks = job->steps[1] == server;
    if (forks && fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        repeat((void *)1);
    }
    for (long i = 0; i < 2 - forks; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, repeat, (void *)i);
    }
    puts("ready");
    sleep(argc > 2 ? (unsigned)atoi(argv[2]) : 3600);
    return 0;
}
