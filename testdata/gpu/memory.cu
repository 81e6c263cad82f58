// Kernels with known accesses. After "ready", each line of input launches them all 20 times and checks their results.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

__device__ unsigned long long tallied;
__constant__ unsigned weight = 1;

// Its load is strided and its store is not.
__global__ void strided(const float *from, float *to, size_t stride) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    to[i] = from[i * stride];
}

// Every warp reads one word of table, and its lanes read others at random.
__global__ void gather(const unsigned *table, unsigned *to, size_t mask) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    to[i] = table[0] + table[(i * i * 2654435761U >> 7) & mask];
}

__device__ __noinline__ unsigned fetch(const unsigned *generic) { return *generic; }

// Half of its threads leave before its second barrier.
__global__ void tally(const unsigned *from, size_t count) {
    __shared__ unsigned staged[256];
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    staged[threadIdx.x] = i < count ? from[i] : 0;
    __syncthreads();
    if (threadIdx.x % 2 != 0) {
        return;
    }
    __syncthreads();
    atomicAdd(&tallied, (unsigned long long)weight * (fetch(&staged[threadIdx.x ^ 1]) + fetch(&from[0])));
}

// The assembler is free to fuse the product into the sum, across the load between them. Division is a call.
__global__ void fused(const volatile float *from, float *to) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    float product;
    float sum;
    asm volatile("mul.f32 %0, %1, %1;" : "=f"(product) : "f"(from[i]));
    float addend = from[i + 1];
    asm volatile("sub.f32 %0, %1, %2;" : "=f"(sum) : "f"(product), "f"(addend));
    to[i] = sum / from[0];
}

extern "C" __device__ __noinline__ void __bpftime_cuda__kernel_trace() { asm volatile("nanosleep.u32 0;"); }

__global__ void stubbed(unsigned *to) {
    if (threadIdx.x < 5) {
        __bpftime_cuda__kernel_trace();
    }
    to[threadIdx.x] = threadIdx.x;
}

constexpr size_t blocks = 64, threads = blocks * 256, stride = 32, words = threads * stride;

template <typename T> static std::vector<T> fetchAll(const void *device) {
    std::vector<T> host(threads);
    cudaMemcpy(host.data(), device, threads * sizeof(T), cudaMemcpyDeviceToHost);
    return host;
}

static const char *runAll(const std::vector<float> &input, const float *from, float *to, unsigned newWeight) {
    const auto *table = reinterpret_cast<const unsigned *>(from);
    auto word = [&](size_t i) {
        unsigned bits;
        memcpy(&bits, &input[i], sizeof(bits));
        return bits;
    };
    unsigned long long total = 0;
    unsigned long long wanted = 0;
    cudaMemcpyToSymbol(weight, &newWeight, sizeof(newWeight));
    cudaMemcpyToSymbol(tallied, &total, sizeof(total));
    strided<<<blocks, 256>>>(from, to, stride);
    auto copied = fetchAll<float>(to);
    gather<<<blocks / 2, 512>>>(table, reinterpret_cast<unsigned *>(to), words - 1);
    auto gathered = fetchAll<unsigned>(to);
    fused<<<blocks * 2, 128>>>(from, to);
    auto sums = fetchAll<float>(to);
    stubbed<<<1, 32>>>(reinterpret_cast<unsigned *>(to));
    tally<<<blocks + 1, 256>>>(table, threads);
    cudaMemcpyFromSymbol(&total, tallied, sizeof(total));
    for (unsigned i = 0; i < threads; i++) {
        if (copied[i] != input[i * stride] || gathered[i] != word(0) + word((i * i * 2654435761U >> 7) & (words - 1))) {
            return "a wrong copy";
        }
        if (sums[i] != fmaf(input[i], input[i], -input[i + 1]) / input[0]) {
            return "a wrong rounding";
        }
    }
    for (unsigned i = 1; i < threads + 256; i += 2) {
        wanted += (unsigned long long)newWeight * ((i < threads ? word(i) : 0) + word(0));
    }
    return total == wanted ? nullptr : "a wrong total";
}

int main() {
    std::vector<float> input(words);
    for (size_t i = 0; i < words; i++) {
        input[i] = 1 + (float)(i % 1009) / 1013;
    }
    float *from = nullptr;
    if (cudaMalloc(&from, (words + threads) * sizeof(float)) != cudaSuccess) {
        return 1;
    }
    cudaMemcpy(from, input.data(), words * sizeof(float), cudaMemcpyHostToDevice);
    puts("ready");
    for (char line[16]; fflush(stdout) == 0 && fgets(line, sizeof(line), stdin) != nullptr;) {
        const char *wrong = nullptr;
        for (unsigned round = 0; round < 20 && wrong == nullptr; round++) {
            wrong = runAll(input, from, from + words, round + 2);
        }
        puts(wrong != nullptr ? wrong : cudaGetErrorName(cudaDeviceSynchronize()));
    }
    return 0;
}
