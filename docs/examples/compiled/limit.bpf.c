// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// A plug-in that gives each client a quota of bytes, and reports the requests that it turns down.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

struct request {
    __u32 client;
    __u32 bytes;
};

const volatile __u64 quota = 1000;
__u64 requests;

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1024);
    __type(key, __u32);
    __type(value, __u64);
} used SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096);
} denied SEC(".maps");

SEC("uprobe")
int admit(const struct request *context) {
    struct request request = *context;
    __u64 zero = 0;
    __sync_fetch_and_add(&requests, 1);
    bpf_map_update_elem(&used, &request.client, &zero, BPF_NOEXIST);
    __u64 *bytes = bpf_map_lookup_elem(&used, &request.client);
    if (!bytes || *bytes + request.bytes > quota) {
        bpf_ringbuf_output(&denied, &request, sizeof request, 0);
        return 0;
    }
    __sync_fetch_and_add(bytes, request.bytes);
    return 1;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
