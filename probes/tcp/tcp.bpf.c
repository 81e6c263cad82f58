// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Counts the retransmits of the job's TCP sockets. They happen in timers and interrupts, with no thread of the job in
// sight, so a socket is known by who connected it, by its listener, or by xtop having seen it in /proc.

//go:build ignore

#define OWN_FIELDS __u32 sk_socket, socket_file, i_ino, skc_net, net_inode, skb_len, tells_of_failures;
#include "../internal/latency/latency.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// As in tcp_linux.go.
enum op { DATA, SYN, SYN_ACK };

enum state { TCP_SYN_SENT = 2, TCP_CLOSE = 7, TCP_LISTEN = 10 };

#define SOCK_STATE 18 // after struct sock_start

struct owner {
    __u64 origin;
    __u64 pid;
};

struct listener {
    __u32 namespace;
    __u32 port;
};

// By address.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 65536);
    __type(key, __u64);
    __type(value, struct owner);
} connected SEC(".maps");

// By inode: those that were open before xtop came.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 65536);
    __type(key, __u64);
    __type(value, struct owner);
} inherited SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1024);
    __type(key, struct listener);
    __type(value, struct owner);
} listeners SEC(".maps");

static __always_inline struct listener listener_of(__u64 sk) {
    return (struct listener){
        .namespace = kernel_u32(kernel_u64(sk + fields.skc_net) + fields.net_inode),
        .port = kernel_u16(sk + __builtin_offsetof(struct sock_start, port)),
    };
}

SEC("raw_tracepoint/inet_sock_set_state")
int on_state(struct bpf_raw_tracepoint_args *ctx) {
    __u64 sk = ctx->args[0];
    __u32 state = ctx->args[2];
    if (state == TCP_CLOSE) {
        if (bpf_map_lookup_elem(&connected, &sk)) {
            bpf_map_delete_elem(&connected, &sk);
        }
        return 0;
    }
    if (state != TCP_SYN_SENT && state != TCP_LISTEN) {
        return 0;
    }
    // Both states are entered by the thread that asks for them.
    struct listener listener = listener_of(sk);
    if (!current_member()) {
        if (state == TCP_LISTEN) {
            bpf_map_delete_elem(&listeners, &listener);
        }
        return 0;
    }
    struct owner owner = {.pid = current_process_id(), .origin = send_origin(ctx, bpf_ktime_get_ns())};
    if (state == TCP_LISTEN) {
        bpf_map_update_elem(&listeners, &listener, &owner, BPF_ANY);
    } else if (bpf_map_update_elem(&connected, &sk, &owner, BPF_ANY)) {
        __sync_fetch_and_add(&control.dropped, 1);
    }
    return 0;
}

static __always_inline struct owner *owner_of(__u64 sk) {
    struct owner *owner = bpf_map_lookup_elem(&connected, &sk);
    if (owner) {
        return owner;
    }
    __u64 file = kernel_u64(kernel_u64(sk + fields.sk_socket) + fields.socket_file);
    __u64 inode = kernel_u64(kernel_u64(file + fields.f_inode) + fields.i_ino);
    owner = bpf_map_lookup_elem(&inherited, &inode);
    if (owner || !kernel_u32(sk + fields.sk_max_ack_backlog)) {
        return owner;
    }
    struct listener listener = listener_of(sk);
    return bpf_map_lookup_elem(&listeners, &listener);
}

__noinline int retransmitted(__u64 sk, __u64 op, __u64 bytes) {
    struct owner *owner = control.closed ? 0 : owner_of(sk);
    __u64 now = owner ? begin_time() : 0;
    if (!owner || !now) {
        return 0;
    }
    __u64 cost = cost_begin();
    struct note note = {.key = {.pid = owner->pid, .op = op, .bucket = UNTIMED, .object = name_socket(sk)}, .origin = owner->origin};
    if (count(&note.key, 0, bytes) && note.origin) {
        send_outcome(&note, now);
    }
    return cost_end(cost);
}

SEC("raw_tracepoint/tcp_retransmit_skb")
int on_retransmit(struct bpf_raw_tracepoint_args *ctx) {
    // Newer kernels also report a segment that could not be sent, in a third argument.
    if (fields.tells_of_failures != MISSING && (__u32)ctx->args[2]) {
        return 0;
    }
    __u64 sk = ctx->args[0];
    int connecting = (__u8)kernel_u16(sk + SOCK_STATE) == TCP_SYN_SENT;
    return retransmitted(sk, connecting ? SYN : DATA, kernel_u32(ctx->args[1] + fields.skb_len));
}

SEC("raw_tracepoint/tcp_retransmit_synack")
int on_retransmit_syn_ack(struct bpf_raw_tracepoint_args *ctx) { return retransmitted(ctx->args[0], SYN_ACK, 0); }
