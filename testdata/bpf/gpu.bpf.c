// Programs with known answers, for launching as kernels of their own.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "../../engine/include/xtop_gpu.h"

#define DIRECT SEC("kprobe/__directly_run")
#define MAP(name, kind, entries, key_type, value_type)                                                                 \
    struct {                                                                                                           \
        __uint(type, kind);                                                                                            \
        __uint(max_entries, entries);                                                                                  \
        __type(key, key_type);                                                                                         \
        __type(value, value_type);                                                                                     \
    } name SEC(".maps")

struct wide_key {
    __u32 same, high;
    __u16 low;
} __attribute__((packed));

MAP(counts, BPF_MAP_TYPE_HASH, 1024, struct wide_key, __u64);
MAP(small, BPF_MAP_TYPE_GPU_HASH_MAP, 2, __u32, __u64);
MAP(prices, BPF_MAP_TYPE_HASH, 64, __u64, __u32);
MAP(left, BPF_MAP_TYPE_ARRAY, 4, __u32, __u64);
MAP(right, BPF_MAP_TYPE_GPU_ARRAY_MAP, 4, __u32, __u64);
MAP(tickets, BPF_MAP_TYPE_ARRAY, 4096, __u32, __u32);
MAP(threads, BPF_MAP_TYPE_PERGPUTD_ARRAY_MAP, 2, __u32, __u32);
MAP(warps, XTOP_MAP_TYPE_WARP_ARRAY, 1, __u32, __u64[2]);

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 16);
} records SEC(".maps");

const volatile __u64 step = 1;
__u64 sums[16];

static void count(struct wide_key *key) {
    __u64 *value = bpf_map_lookup_elem(&counts, key);
    if (!value) {
        if (bpf_map_update_elem(&counts, key, &(__u64){1}, BPF_NOEXIST) == 0) {
            return;
        }
        value = bpf_map_lookup_elem(&counts, key);
    }
    if (value) {
        __sync_fetch_and_add(value, 1);
    }
}

DIRECT int cuda__nothing(void) { return 0; }

DIRECT int cuda__count(void) {
    count(&(struct wide_key){});
    return 0;
}

DIRECT int cuda__count_and_print(void) {
    __u32 thread = xtop_thread_index();
    count(&(struct wide_key){7, thread % 1000 / 10, thread % 10});
    bpf_printk("thread %d says %s", thread, "hello");
    return 0;
}

// Leaves the result of each operation in sums. For one thread.
DIRECT int cuda__operations(void) {
    __u32 key = 5;
    __u64 value = 11;
    sums[0] = bpf_map_update_elem(&small, &key, &value, BPF_EXIST);
    sums[1] = bpf_map_update_elem(&small, &key, &value, BPF_NOEXIST);
    sums[2] = bpf_map_update_elem(&small, &key, &value, BPF_NOEXIST);
    sums[3] = bpf_map_update_elem(&small, &key, &value, 9);
    sums[4] = bpf_map_delete_elem(&small, &key);
    sums[5] = bpf_map_delete_elem(&small, &key);
    sums[6] = bpf_map_lookup_elem(&small, &key) != 0;
    value = 13;
    sums[7] = bpf_map_update_elem(&small, &key, &value, BPF_NOEXIST);
    sums[8] = bpf_map_update_elem(&left, &key, &value, BPF_ANY);
    key = 1;
    sums[9] = bpf_map_update_elem(&left, &key, &value, BPF_NOEXIST);
    sums[10] = bpf_map_update_elem(&right, &key, &value, BPF_NOEXIST);
    sums[11] = bpf_map_delete_elem(&left, &key);
    for (__u32 i = 0; i < 4; i++) {
        key = 100 + i;
        sums[12] = bpf_map_update_elem(&small, &key, &value, BPF_ANY);
    }
    __u32 *price = bpf_map_lookup_elem(&prices, &(__u64){1ULL << 40});
    sums[13] = price ? *price : 0;
    sums[14] = bpf_map_lookup_elem(&prices, &(__u64){3}) != 0;
    sums[15] = bpf_get_current_pid_tgid() >> 32;
    return 0;
}

DIRECT int cuda__atomics(void) {
    __u64 thread = xtop_thread_index();
    if (thread % 3 == 0) {
        return 0;
    }
    __sync_fetch_and_add(&sums[0], thread * 0xfedcba9876543211);
    __sync_fetch_and_add((__u32 *)&sums[1], thread);
    __sync_fetch_and_add(&sums[2 + (thread & 1)], thread);
    __sync_fetch_and_add(&sums[4 + (thread & 1)], -2);
    __sync_fetch_and_xor(&sums[6], thread * thread);
    __sync_fetch_and_add(&sums[7], step);

    __u32 key = (__sync_fetch_and_add(&sums[8 + (thread & 1)], 2) + (thread & 1)) % 4096;
    __u32 *taken = bpf_map_lookup_elem(&tickets, &key);
    if (taken) {
        __sync_fetch_and_add(taken, 1);
    }
    key = 3;
    __u64 *either = bpf_map_lookup_elem(thread & 1 ? (void *)&left : (void *)&right, &key);
    if (either) {
        __sync_fetch_and_add(either, 1);
    }
    return 0;
}

DIRECT int cuda__own_values(void) {
    __u32 key = 1;
    __u32 *mine = bpf_map_lookup_elem(&threads, &key);
    if (mine) {
        *mine += 1 + xtop_thread_index();
    }
    key = 0;
    __u64 *ours = bpf_map_lookup_elem(&warps, &key);
    if (ours) {
        ours[0] = xtop_warp_index();
        __sync_fetch_and_add(&ours[1], 1);
    }
    return 0;
}

DIRECT int cuda__records(void) {
    __u64 thread = xtop_thread_index();
    __u64 words[3] = {thread, ~thread, 3 * thread};
    if (thread % 4 == 0) {
        bpf_ringbuf_output(&records, words, thread % 8 ? 16 : 24, 0);
        return 0;
    }
    __u64 *record = bpf_ringbuf_reserve(&records, 16, 0);
    if (!record) {
        return 0;
    }
    record[0] = thread;
    record[1] = ~thread;
    if (thread % 4 == 1) {
        bpf_ringbuf_discard(record, 0);
    } else {
        bpf_ringbuf_submit(record, 0);
    }
    return 0;
}

static long add_index(__u64 index, __u64 *total) {
    *total += index;
    return index == 5;
}

static long add_row(__u64 index, __u64 *total) {
    *total += 1000 * bpf_loop(index + 1, add_index, total, 0);
    return 0;
}

static __noinline __u64 quotient(const __u64 *a, __u64 b) { return *a / b + *a % b; }

DIRECT int cuda__loops(void) {
    __u64 total = 0;
    sums[0] = bpf_loop(8, add_row, &total, 0);
    sums[1] = total;
    total <<= 40;
    sums[2] = quotient(&total, sums[1] + 1);
    return 0;
}

DIRECT int cuda__indexed_stack(void) {
    volatile __u64 squares[8];
    for (int i = 0; i < 8; i++) {
        squares[i] = (__u64)i * i;
    }
    __u64 thread = xtop_thread_index();
    __sync_fetch_and_add(&squares[thread % 8], 1);
    count(&(struct wide_key){.low = squares[thread % 8]});
    return 0;
}

DIRECT int cuda__delay(void) {
    __u64 start = bpf_get_globaltimer();
    xtop_delay(2000);
    sums[0] = bpf_get_globaltimer() - start;
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
