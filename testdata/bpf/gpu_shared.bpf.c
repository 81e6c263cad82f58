// Programs on the CPU and on the GPU that talk through each kind of shared map.
#include "../../gpu/kernelprobe/ready/src/common.h"

__u64 called_at; // shared

struct seen {
    __u64 starts, least_delay_ns, message, answer;
};

MAP(to_gpu, BPF_MAP_TYPE_HASH, 4, __u32, __u64);
MAP(to_cpu, BPF_MAP_TYPE_HASH, 4, __u32, __u64);
MAP(on_gpu, BPF_MAP_TYPE_ARRAY, 1, __u32, struct seen);
MAP(on_cpu, BPF_MAP_TYPE_ARRAY, 1, __u32, struct seen);

static const __u32 key = 7;

SEC("uprobe/libcuda.so:cuLaunchKernel")
int launch(void) {
    bpf_map_update_elem(&to_gpu, &key, &(__u64){42}, BPF_ANY);
    __u64 *answer = bpf_map_lookup_elem(&to_cpu, &key);
    struct seen *seen = own(&on_cpu);
    if (answer && seen) {
        seen->answer = *answer;
    }
#ifdef BOTH_CHANGE
    bpf_map_delete_elem(&to_cpu, &key);
#endif
    called_at = bpf_ktime_get_ns();
    return 0;
}

SEC("kprobe/strided")
int cuda__start(void) {
    struct seen *seen = xtop_thread_index() == 0 ? own(&on_gpu) : NULL;
    if (!seen) {
        return 0;
    }
    __u64 delay = bpf_ktime_get_ns() - called_at;
    if (seen->starts == 0 || delay < seen->least_delay_ns) {
        seen->least_delay_ns = delay;
    }
    seen->starts++;
    __u64 *message = bpf_map_lookup_elem(&to_gpu, &key);
    if (message) {
        seen->message = *message;
        bpf_map_update_elem(&to_cpu, &key, &(__u64){*message + 1}, BPF_ANY);
    }
    return 0;
}
