// A program that hangs if its launches are blocked while a kernel runs, as one with overlapped sends and receives does.
// In each round a kernel waits for one that is launched later. It answers a line with a line:
//
//   status   the rounds so far, and the milliseconds of the longest round since the last line
//   stay     starts a kernel that runs until "go"
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

using namespace std::chrono;

// It gives up in the end, so that a failed test leaves the GPU free.
__global__ void receive(const volatile unsigned *word, unsigned awaited, unsigned limit_ms) {
    unsigned long long start = 0;
    unsigned long long time = 0;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %globaltimer;" : "=l"(time));
    } while (*word != awaited && time - start < limit_ms * 1000000ULL);
}

__global__ void send(unsigned *word, unsigned value) { *word = value; }

static void check(cudaError_t error) {
    if (error != cudaSuccess) {
        printf("failed: %s\n", cudaGetErrorName(error));
        exit(1);
    }
}

int main() {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    unsigned *words = nullptr;
    cudaStream_t streams[3];
    check(cudaMalloc(&words, 2 * sizeof(unsigned)));
    for (cudaStream_t &stream : streams) {
        check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    }
    send<<<1, 1>>>(words + 1, 0); // which loads them
    receive<<<1, 1>>>(words + 1, 0, 0);
    check(cudaDeviceSynchronize());

    std::atomic<unsigned> rounds = 0;
    std::atomic<long> longest = 0;
    std::atomic<bool> ending = false;
    std::thread running([&] {
        for (; !ending; std::this_thread::sleep_for(microseconds(500))) {
            auto start = steady_clock::now();
            receive<<<1, 1, 0, streams[0]>>>(words, ++rounds, 3000);
            std::this_thread::sleep_for(milliseconds(1));
            send<<<1, 1, 0, streams[1]>>>(words, rounds);
            check(cudaStreamSynchronize(streams[0]));
            longest = std::max<long>(longest, duration_cast<milliseconds>(steady_clock::now() - start).count());
        }
    });
    char line[16];
    unsigned stays = 0;
    for (puts("ready"); fgets(line, sizeof(line), stdin) != nullptr; printf("%u %ld\n", rounds.load(), longest.exchange(0))) {
        if (strcmp(line, "stay\n") == 0) {
            receive<<<1, 1, 0, streams[2]>>>(words + 1, ++stays, 20000);
        } else if (strcmp(line, "go\n") == 0) {
            send<<<1, 1, 0, streams[1]>>>(words + 1, stays);
        }
    }
    ending = true;
    running.join();
    return 0;
}
