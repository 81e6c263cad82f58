// The warp timeline as patches for NVIDIA's patching API, which takes only what nvcc has built as such. They write the
// slots of timeline.bpf.c. Their data is the slots' address, with the logarithm of their number in the top byte.
using u64 = unsigned long long;

constexpr int time_bits = 48;
constexpr int address_bits = 56;

struct warp {
    u64 start; // with the SM above the time
    u64 end;
};

static __device__ __forceinline__ u64 global_time() {
    u64 time = 0;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(time));
    return time;
}

static __device__ __forceinline__ warp *own_slot(u64 data) {
    unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    unsigned index = block * ((blockDim.x * blockDim.y * blockDim.z + 31) / 32) + thread / 32;
    return reinterpret_cast<warp *>(data % (1ULL << address_bits)) + min(index, (1U << (data >> address_bits)) - 1);
}

// Any result but 0 would end the warp.
extern "C" __device__ __noinline__ int xtop_enter(u64 data, u64) {
    u64 time = global_time();
    unsigned sm = 0;
    asm volatile("mov.u32 %0, %smid;" : "=r"(sm));
    if (data != 0) {
        own_slot(data)->start = time % (1ULL << time_bits) | static_cast<u64>(sm) << time_bits;
    }
    return 0;
}

extern "C" __device__ __noinline__ int xtop_exit(u64 data, u64) {
    u64 time = global_time();
    if (data != 0) {
        own_slot(data)->end = time;
    }
    return 0;
}
