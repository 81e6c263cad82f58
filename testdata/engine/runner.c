// Runs a linked image over an arena, as a hook would, from several threads and from a signal handler that interrupts them.
//
//   runner THREADS RUNS ID FIRST SECOND
//
// The arena is descriptor 3. It prints where it has mapped that and where its vDSO is, and reads the image from standard
// input. FIRST and SECOND are the words of the context: a number, "writer" (ID plus the thread's number, or its
// handler's), "run" (which counts), or "key" (that modulo 12). With RUNS 0 it goes on until it is killed.
// At the end it prints how many runs there were, how many returned other than 0, and how many were a handler's inside another.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

enum { ARENA = 3, IMAGE_BYTES = 1 << 20, FRAMES = 8192, STATE = 2048, MAX_THREADS = 1024 };

struct writer {
    _Alignas(64) char memory[FRAMES + STATE];
    uint64_t id, runs, failures;
    volatile sig_atomic_t running;
};

static uint64_t (*image)(const void *, long, long, long, long, void *);
static struct writer writers[MAX_THREADS][2];
static _Thread_local struct writer *mine;
static atomic_long nested;
static uint64_t runs, numbers[2];
static char kinds[2];
static pthread_barrier_t start;

static void run(struct writer *w) {
    uint64_t context[34];
    for (int i = 0; i < 2; i++) {
        context[i] = numbers[i];
        if (kinds[i] == 'w') {
            context[i] = w->id;
        } else if (kinds[i]) {
            context[i] = kinds[i] == 'k' ? w->runs % 12 : w->runs;
        }
    }
    w->running = 1;
    w->failures += (uint32_t)image(context, 0, 0, 0, 0, w->memory + FRAMES) != 0;
    w->running = 0;
    w->runs++;
}

static void interrupt(__attribute__((unused)) int signal) {
    if (mine) {
        nested += mine[0].running;
        run(&mine[1]);
    }
}

static void mask(int how) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGALRM);
    pthread_sigmask(how, &set, NULL);
}

static void *work(void *pair) {
    mine = pair;
    pthread_barrier_wait(&start);
    mask(SIG_UNBLOCK);
    while (runs == 0 || mine->runs < runs) {
        run(mine);
    }
    mask(SIG_BLOCK);
    return NULL;
}

int main(int argc, char **argv) {
    struct stat arena;
    if (argc != 6 || fstat(ARENA, &arena) != 0) {
        return 2;
    }
    long threads = strtol(argv[1], NULL, 0);
    runs = strtoull(argv[2], NULL, 0);
    for (int i = 0; i < 2; i++) {
        numbers[i] = strtoull(argv[4 + i], NULL, 0);
        kinds[i] = (char)(argv[4 + i][0] > '9' ? argv[4 + i][0] : 0);
    }
    void *shared = mmap(NULL, arena.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, ARENA, 0);
    char *code = mmap(NULL, IMAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED || code == MAP_FAILED || threads > MAX_THREADS) {
        return 2;
    }
    printf("%lu %lu\n", (unsigned long)shared, getauxval(AT_SYSINFO_EHDR));
    fflush(stdout);
    if (fread(code, 1, IMAGE_BYTES, stdin) == 0 || mprotect(code, IMAGE_BYTES, PROT_READ | PROT_EXEC) != 0) {
        return 2;
    }
    image = (typeof(image))code;

    mask(SIG_BLOCK);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    pthread_barrier_init(&start, NULL, threads);
    static pthread_t ids[MAX_THREADS];
    for (long i = 0; i < threads; i++) {
        writers[i][0].id = strtoull(argv[3], NULL, 0) + (2 * i);
        writers[i][1].id = writers[i][0].id + 1;
        if (pthread_create(&ids[i], NULL, work, writers[i]) != 0) {
            return 2;
        }
    }
    uint64_t total = 0;
    uint64_t failures = 0;
    for (long i = 0; i < threads; i++) {
        pthread_join(ids[i], NULL);
        total += writers[i][0].runs + writers[i][1].runs;
        failures += writers[i][0].failures + writers[i][1].failures;
    }
    printf("%lu %lu %ld\n", total, failures, (long)nested);
    return 0;
}
