// Works the C library, cancels a thread that waits, prints a digest, and waits for its input to end.
#include <math.h>
#include <pthread.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int compare(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

static void *wait_forever(void *unused) {
    pause();
    return unused;
}

int main(void) {
    enum { WORDS = 1000, SIZE = 64 };
    pthread_t thread;
    pthread_create(&thread, NULL, wait_forever, NULL);
    char *words[WORDS];
    for (int i = 0; i < WORDS; i++) {
        words[i] = malloc(SIZE + i);
        snprintf(words[i], SIZE, "%.9g %#x %-5s", sin(i) * exp(i % 9), i, strerror(i % 30));
    }
    qsort(words, WORDS, sizeof *words, compare);
    regex_t pattern;
    regcomp(&pattern, "^-?[0-9]+\\.(1|2)+", REG_EXTENDED);
    double digest = 0;
    for (int i = 0; i < WORDS; i++) {
        digest += i * strtod(words[i], NULL) + regexec(&pattern, words[i], 0, NULL, 0);
        free(words[i]);
    }
    pthread_cancel(thread);
    pthread_join(thread, NULL);
    printf("ready\n%a\n", digest);
    fflush(stdout);
    while (getchar() != EOF) {
    }
}
