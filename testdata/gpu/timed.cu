// Answers each line of input with the nanoseconds that the GPU takes for a memory-bound vector addition.
#include <cstdio>

__global__ void add(const float *a, const float *b, float *sum) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    sum[i] = a[i] + b[i];
}

int main() {
    constexpr size_t count = 1 << 25;
    constexpr int launches = 10;
    float *a = nullptr;
    cudaEvent_t start = nullptr;
    cudaEvent_t end = nullptr;
    if (cudaMalloc(&a, 3 * count * sizeof(float)) != cudaSuccess) {
        return 1;
    }
    cudaEventCreate(&start);
    cudaEventCreate(&end);
    puts("ready");
    for (char line[16]; fflush(stdout) == 0 && fgets(line, sizeof(line), stdin) != nullptr;) {
        for (int i = -1; i < launches; i++) { // the first keeps the GPU busy while the others are queued
            if (i == 0) {
                cudaEventRecord(start);
            }
            add<<<count / 256, 256>>>(a, a + count, a + 2 * count);
        }
        cudaEventRecord(end);
        float milliseconds = 0;
        if (cudaEventSynchronize(end) != cudaSuccess || cudaEventElapsedTime(&milliseconds, start, end) != cudaSuccess) {
            return 1;
        }
        printf("%.0f\n", milliseconds * 1e6 / launches);
    }
    return 0;
}
