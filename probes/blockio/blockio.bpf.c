// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Times the job's block I/O, from the thread that queues it to its completion. It follows bios and not requests,
// because a request may be merged from several, and is often issued by a kernel worker.

//go:build ignore

#define OWN_FIELDS __u32 bio_list, rq_bio, bi_next, bi_bdev, bi_opf, bi_size, bi_status, bd_disk, disk_name;
#include "../internal/latency/latency.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// The first four are the kernel's own numbers.
enum op { READ, WRITE, FLUSH, DISCARD, OTHER };

#define EIO 5
#define MAX_MERGED 256

struct queued {
    __u64 began;
    __u64 origin;
    __u64 bytes;
    struct key key;
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 16384);
    __type(key, __u64);
    __type(value, struct queued);
} in_flight SEC(".maps");

SEC("raw_tracepoint/block_bio_queue")
int on_queue(struct bpf_raw_tracepoint_args *ctx) {
    __u32 pid = followed_process();
    // What a stacked device such as LVM passes down was counted at the top.
    if (!pid || kernel_u64(bpf_get_current_task() + fields.bio_list)) {
        return 0;
    }
    __u64 cost = cost_begin();
    __u64 bio = ctx->args[0];
    __u64 disk = kernel_u64(kernel_u64(bio + fields.bi_bdev) + fields.bd_disk);
    __u32 op = kernel_u32(bio + fields.bi_opf) & 0xff;
    struct queued queued = {.bytes = kernel_u32(bio + fields.bi_size), .key = {.pid = pid, .op = op < OTHER ? op : OTHER}};
    if (op == WRITE && !queued.bytes) {
        queued.key.op = FLUSH;
    }
    queued.key.whole = in_no_window();
    queued.key.object = mix(disk, kernel_u64(disk + fields.disk_name));
    name_text(queued.key.object, FORM_TEXT, disk + fields.disk_name, NAME_SIZE);
    queued.began = begin_time();
    cost_end(cost);
    if (queued.began) {
        queued.origin = send_origin(ctx, queued.began);
        if (queued.origin) {
            queued.began = bpf_ktime_get_ns();
        }
        bpf_map_update_elem(&in_flight, &bio, &queued, BPF_ANY);
    }
    return 0;
}

__noinline int complete(__u64 bio, __u64 failed) {
    struct queued *queued = bpf_map_lookup_elem(&in_flight, &bio);
    if (!queued) {
        return 0;
    }
    __u64 cost = cost_begin();
    __u64 now = bpf_ktime_get_ns();
    struct note note = {.key = queued->key, .duration = now - queued->began, .origin = queued->origin, .address = queued->bytes};
    bpf_map_delete_elem(&in_flight, &bio);
    note.key.bucket = bucket_of(note.duration);
    note.key.error = failed ? EIO : 0;
    count(&note.key, note.duration, note.address);
    if (note.origin) {
        send_outcome(&note, now);
    }
    return cost_end(cost);
}

SEC("raw_tracepoint/block_rq_complete")
int on_request_done(struct bpf_raw_tracepoint_args *ctx) {
    __u64 bio = kernel_u64(ctx->args[0] + fields.rq_bio);
    __u64 failed = (__u8)ctx->args[1];
    for (int i = 0; i < MAX_MERGED && bio; i++) {
        complete(bio, failed);
        bio = kernel_u64(bio + fields.bi_next);
    }
    return 0;
}

// Devices without a request queue end here: device mapper, software RAID, zram.
SEC("raw_tracepoint/block_bio_complete")
int on_bio_done(struct bpf_raw_tracepoint_args *ctx) {
    __u64 bio = ctx->args[1];
    return complete(bio, (__u8)kernel_u16(bio + fields.bi_status));
}
