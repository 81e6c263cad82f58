// Programs that use every map and helper. Their context is a row of numbers, so the kernel runs them too, as raw tracepoints.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "../../engine/include/xtop.h"

#ifdef WITHOUT_XTOP
#define xtop_output_sample(ctx, ...) 0
#endif

#define MAP(name, kind, entries, key_bytes, value_bytes)                                                               \
    struct {                                                                                                           \
        __uint(type, BPF_MAP_TYPE_##kind);                                                                             \
        __uint(max_entries, entries);                                                                                  \
        __uint(key_size, key_bytes);                                                                                   \
        __uint(value_size, value_bytes);                                                                               \
    } name SEC(".maps")

MAP(array, ARRAY, 12, 4, 21);
MAP(cpu_array, PERCPU_ARRAY, 12, 4, 16);
MAP(hash, HASH, 12, 4, 16);
MAP(odd_hash, HASH, 12, 15, 21);
MAP(cpu_hash, PERCPU_HASH, 12, 8, 16);
MAP(lru, LRU_HASH, 4096, 16, 16);
MAP(cpu_lru, LRU_PERCPU_HASH, 4096, 4, 16);
MAP(small_lru, LRU_HASH, 12, 4, 16);
MAP(ring, RINGBUF, 4096, 0, 0);
MAP(big_ring, RINGBUF, 1 << 20, 0, 0);
MAP(events, PERF_EVENT_ARRAY, 0, 4, 4);
MAP(stacks, STACK_TRACE, 64, 4, 64);

long result;
unsigned char bytes[96];
const volatile __u64 primes[] = {2, 3, 5, 7};

static __always_inline void *entries(__u64 which) {
    switch (which) {
    case 0:
        return &array;
    case 1:
        return &cpu_array;
    case 2:
        return &hash;
    case 3:
        return &odd_hash;
    case 4:
        return &cpu_hash;
    case 5:
        return &lru;
    case 6:
        return &cpu_lru;
    default:
        return &small_lru;
    }
}

// The map, the operation, the key, the value and the flags. A value is a number and its complement.
SEC("uprobe")
int operate(const __u64 *ctx) {
    void *map = entries(ctx[0]);
    __u64 key[2] = {ctx[2], ctx[2] << 48};
    __u64 value[3] = {ctx[3], ~ctx[3], ctx[3]};
    if (ctx[1] == 0) {
        __u64 *found = bpf_map_lookup_elem(map, key);
        result = found ? (long)(found[0] + 3 * found[1]) : -1;
    } else if (ctx[1] == 1) {
        result = bpf_map_update_elem(map, key, value, ctx[4]);
    } else {
        result = bpf_map_delete_elem(map, key);
    }
    return 0;
}

// Counts a key of a map, with a plain addition if the map is per CPU.
SEC("uprobe")
int count(const __u64 *ctx) {
    void *map = entries(ctx[0]);
    __u64 key[2] = {ctx[1]};
    __u64 *found = bpf_map_lookup_elem(map, key);
    if (!found) {
        __u64 zeros[3] = {};
        bpf_map_update_elem(map, key, zeros, BPF_NOEXIST);
        found = bpf_map_lookup_elem(map, key);
    }
    if (!found) {
        return 1;
    }
    if (ctx[0] == 1 || ctx[0] == 4 || ctx[0] == 6) {
        *(volatile __u64 *)found += 1;
    } else {
        __sync_fetch_and_add(found, 1);
    }
    return 0;
}

// Takes a key that nobody else uses through its whole life, and returns the step that went wrong.
SEC("uprobe")
int churn(const __u64 *ctx) {
    __u32 key = ctx[0];
    __u64 value[2] = {ctx[1], ~ctx[1]};
    if (bpf_map_update_elem(&hash, &key, value, BPF_NOEXIST)) {
        return 1;
    }
    value[0]++;
    value[1]--;
    if (bpf_map_update_elem(&hash, &key, value, BPF_EXIST)) {
        return 2;
    }
    __u64 *found = bpf_map_lookup_elem(&hash, &key);
    if (!found || found[0] != value[0] || found[1] != value[1]) {
        return 3;
    }
    if (bpf_map_delete_elem(&hash, &key)) {
        return 4;
    }
    return bpf_map_lookup_elem(&hash, &key) ? 5 : 0;
}

// The operation, a value, a size and the flags.
SEC("uprobe")
int use_ring(const __u64 *ctx) {
    __u64 data[32];
    for (int i = 0; i < 32; i++) {
        data[i] = ctx[1] + i;
    }
    if (ctx[0] == 0) {
        result = bpf_ringbuf_output(&ring, data, ctx[2] & 255, ctx[3]);
    } else if (ctx[0] == 1) {
        result = (long)bpf_ringbuf_query(&ring, ctx[3]);
    } else {
        __u64 *record = bpf_ringbuf_reserve(&ring, 8, ctx[3]);
        result = record != 0;
        if (record && ctx[0] == 2) {
            *record = ctx[1];
            bpf_ringbuf_submit(record, 0);
        } else if (record) {
            bpf_ringbuf_discard(record, 0);
        }
    }
    return 0;
}

// Sends a writer's number and a serial number, with a check.
SEC("uprobe")
int send(const __u64 *ctx) {
    __u64 data[4] = {ctx[0], ctx[1], ~(ctx[0] ^ ctx[1])};
    return bpf_ringbuf_output(&big_ring, data, 24 + (ctx[1] & 7), 0) != 0;
}

SEC("uprobe")
int send_event(__u64 *ctx) {
    __u64 value = ctx[0];
    return (int)bpf_perf_event_output(ctx, &events, BPF_F_CURRENT_CPU, &value, sizeof value);
}

SEC("uprobe")
int send_padded(const __u64 *ctx) {
    struct {
        __u8 kind;
        __u64 value;
    } event;
    event.kind = 1;
    event.value = ctx[0];
    return (int)bpf_ringbuf_output(&ring, &event, sizeof event, 0);
}

// The helper, a size and an address.
SEC("uprobe")
int read_memory(const __u64 *ctx) {
    __u64 size = ctx[1] & 63;
    __builtin_memset(bytes, 0, sizeof bytes);
    if (ctx[0] == 0) {
        result = bpf_probe_read_user(bytes, size, (void *)ctx[2]);
    } else {
        result = bpf_probe_read_user_str(bytes, size, (void *)ctx[2]);
    }
    return 0;
}

SEC("uprobe")
int read_context(const __u64 *ctx) {
    __u64 value;
    long error = bpf_probe_read_kernel(&value, sizeof value, ctx + (ctx[0] & 7));
    return (int)(error ? error : (long)value);
}

SEC("uprobe")
int describe(const __u64 *ctx) {
    __builtin_memset(bytes, 0xff, sizeof bytes);
    switch (ctx[0]) {
    case 0:
        result = (long)bpf_get_current_pid_tgid();
        break;
    case 1:
        result = (long)bpf_get_current_uid_gid();
        break;
    case 2:
        result = bpf_get_current_comm(bytes, (ctx[1] & 31) + 1);
        break;
    case 3:
        result = (long)bpf_ktime_get_ns();
        break;
    case 4:
        result = (long)bpf_ktime_get_boot_ns();
        break;
    case 5:
        result = bpf_get_prandom_u32();
        break;
    case 6:
        result = bpf_get_smp_processor_id();
        break;
    default:
        result = (long)primes[ctx[1] & 3];
    }
    return 0;
}

struct sum {
    __u64 total, stop;
};

static long add_index(__u64 index, struct sum *sum) {
    sum->total += index;
    return index == sum->stop;
}

static long add_rows(__u64 index, struct sum *sum) {
    bpf_loop(index, add_index, sum, 0);
    return 0;
}

// The rounds, the one to stop at, the flags and the callback.
SEC("uprobe")
int loop(const __u64 *ctx) {
    struct sum sum = {0, ctx[1]};
    long rounds = ctx[3] ? bpf_loop(ctx[0] & 31, add_rows, &sum, 0) : bpf_loop(ctx[0], add_index, &sum, ctx[2]);
    result = rounds * 1000000 + (long)sum.total;
    return 0;
}

int again(__u64 *ctx);
int finish(__u64 *ctx);

struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
    __uint(max_entries, 3);
    __uint(key_size, 4);
    __array(values, int(__u64 *));
} stages SEC(".maps") = {.values = {[0] = again, [2] = finish}};

SEC("uprobe")
int begin(__u64 *ctx) {
    result = 0;
    bpf_tail_call(ctx, &stages, ctx[0]);
    return 1;
}

SEC("uprobe")
int again(__u64 *ctx) {
    result++;
    bpf_tail_call(ctx, &stages, ctx[1]);
    return 2;
}

SEC("uprobe")
int finish(__u64 *ctx) {
    result += 100 * (long)ctx[2];
    return 3;
}

SEC("uprobe")
int print(const __u64 *ctx) {
    bpf_printk("%d%% of %s is %llx\n", ctx[0], ctx[1], ctx[0]);
    bpf_printk("[%5u] [%-6s] [%04x] %c %pus %ld", ctx[0] & 255, ctx[1], 10, 'x', 8, ctx[0]);
    return 0;
}

// The first register chooses the helper, and the second is its flags or the most bytes of stack.
SEC("uprobe")
int take_stack(__u64 *ctx) {
    if (ctx[0] == 0) {
        result = bpf_get_stack(ctx, bytes, 40, ctx[1]);
    } else if (ctx[0] == 1) {
        result = bpf_get_stackid(ctx, &stacks, ctx[1]);
    } else {
        result = xtop_output_sample(ctx, &big_ring, "label", 5, ctx[1]);
    }
    return 0;
}

SEC("tracepoint/syscalls/sys_enter_read")
int take_event_stack(void *ctx) { return (int)xtop_output_sample(ctx, &big_ring, "label", 5, 4096); }

// Samples the stack, labelled with what frame pointers say of it.
SEC("uprobe")
int take_both(void *ctx) {
    bpf_get_stack(ctx, bytes, 16, BPF_F_USER_STACK);
    return (int)xtop_output_sample(ctx, &big_ring, bytes, 16, 4096);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
