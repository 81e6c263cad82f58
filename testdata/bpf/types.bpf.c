// A variable of each kind of type, and records whose types only DWARF has.
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

enum colour { RED, GREEN = 5 };

#define FIELDS                                                                                                                   \
    signed char small;                                                                                                           \
    bool on;                                                                                                                     \
    enum colour colour;                                                                                                          \
    int low : 3;                                                                                                                 \
    unsigned high : 9;                                                                                                           \
    char name[8];                                                                                                                \
    __u8 address[4];                                                                                                             \
    union {                                                                                                                      \
        __u64 big;                                                                                                               \
        short halves[2];                                                                                                         \
    };                                                                                                                           \
    struct {                                                                                                                     \
        void *at;                                                                                                                \
        float ratio;                                                                                                             \
    } inner;

struct {
    FIELDS
} everything = {-2, true, GREEN, -1, 300, "a\x1b\"", {10, 0, 0, 1}, {-1ULL}, {(void *)16, 0.5F}};

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096);
} ring SEC(".maps");

struct local {
    FIELDS
};

SEC("uprobe")
int send(void) {
    struct local *record = bpf_ringbuf_reserve(&ring, sizeof *record, 0);
    if (record) {
        record->on = true;
        bpf_ringbuf_submit(record, 0);
    }
    return 0;
}
