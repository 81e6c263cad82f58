// An ordinary nvcc program, which links the CUDA runtime statically. Each line of input launches 50 kernels.
#include <cstdio>

template <typename T> __global__ void saxpy(T a, const T *x, T *y) { y[threadIdx.x] += a * x[threadIdx.x]; }

int main() {
    float *x = nullptr;
    if (cudaMalloc(&x, 512 * sizeof(float)) != cudaSuccess) {
        return 1;
    }
    puts("ready");
    for (char line[16]; fflush(stdout) == 0 && fgets(line, sizeof(line), stdin) != nullptr;) {
        for (int i = 0; i < 50; i++) {
            saxpy<<<1, 256>>>(2.0F, x, x + 256);
        }
        puts(cudaGetErrorName(cudaDeviceSynchronize()));
    }
    return 0;
}
