// Kernels with known timelines and known results, on every launch path. A thread runs them round after round and
// checks each result; the first wrong one ends the program. It answers a line with a line:
//
//   status   the rounds so far, and how many launches of the kernel "variables" were not of the original
//   graph    adds a graph, instantiated now, to the rounds
//
// The graph of old_node is instantiated at the start. With an argument, the start waits for a line.
#include <cooperative_groups.h>

#include <atomic>
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#define CHECK(condition)                                                                                               \
    if (!(condition)) {                                                                                                \
        printf("failed: %s (%s)\n", #condition, cudaGetErrorName(cudaGetLastError()));                                 \
        exit(1);                                                                                                       \
    }
#define OK(call) CHECK((call) == cudaSuccess)

constexpr int threads = 128;
constexpr int shared_bytes = 100 << 10; // more than a kernel gets without asking
constexpr int leaving_blocks = 620;

__device__ void wait_us(int us) {
    unsigned long long start = 0;
    unsigned long long time = 0;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %globaltimer;" : "=l"(time));
    } while (time - start < us * 1000ULL);
}

__global__ void even() { wait_us(60); }

__global__ void slow_block() { wait_us(blockIdx.x == 17 ? 200 : 20); }

__global__ void uneven() {
    unsigned sm = 0;
    asm volatile("mov.u32 %0, %smid;" : "=r"(sm));
    wait_us(sm < 12 ? 100 : 40);
}

struct results {
    unsigned counter, scale, hidden, large, together, replays[2];
    const char *literal;
    unsigned left[leaving_blocks];
};

__device__ unsigned counter;
static __device__ unsigned hidden[2] = {0, 5};
__constant__ unsigned scale;
__managed__ unsigned managed;

// A copy of the kernel has the original's variables, but a literal of its own.
__global__ void variables(results *out) {
    assert(out != nullptr);
    atomicAdd(&counter, 1);
    if (blockIdx.x == 0 && threadIdx.x == 0) {
        out->scale = scale;
        managed++;
        out->hidden = hidden[1]++;
        out->literal = "literal";
    }
}

__global__ void reader(results *out) { out->counter = counter + managed; }

// Some lanes of each warp leave, and the rest meet at barriers.
__global__ void leaving(results *out) {
    __shared__ unsigned sum;
    if (threadIdx.x % 32 > blockIdx.x % 31) {
        return;
    }
    sum = 0;
    __syncthreads();
    atomicAdd(&sum, 1);
    __syncthreads();
    out->left[blockIdx.x] = sum;
}

__global__ void clustered(results *out) {
    extern __shared__ unsigned large[];
    auto cluster = cooperative_groups::this_cluster();
    constexpr int last = shared_bytes / sizeof(unsigned) - 1;
    large[last] = cluster.block_rank() + 40;
    cluster.sync();
    if (cluster.block_rank() == 0) {
        out->large = cluster.map_shared_rank(large, 1)[last];
    }
    cluster.sync();
}

__global__ void cooperative(results *out) {
    atomicAdd(&out->together, 1);
    cooperative_groups::this_grid().sync();
    assert(out->together % (gridDim.x * blockDim.x) == 0);
}

__global__ void reshaped() { wait_us(2); }

__global__ void captured(results *out) { out->large += 100; }

__global__ void old_node(results *out) { atomicAdd(&out->replays[0], 1); }

__global__ void new_node(results *out) { atomicAdd(&out->replays[1], 1); }

static results *on_gpu;
static cudaStream_t stream;
static std::atomic<unsigned> rounds, probed;
static std::atomic<bool> graph_wanted, ending;

// As PyTorch does: in the global mode, which another thread's calls can spoil, and with the graph destroyed at once.
static cudaGraphExec_t capture(void (*kernel)(results *), int blocks, int size, int nodes) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < nodes; i++) {
        kernel<<<blocks, size, 0, stream>>>(on_gpu);
        std::this_thread::sleep_for(std::chrono::microseconds(300));
    }
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphDestroy(graph));
    return executable;
}

static void launch_clustered() {
    cudaLaunchAttribute shape = {};
    shape.id = cudaLaunchAttributeClusterDimension;
    shape.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t config = {dim3(8), dim3(threads), shared_bytes, stream, &shape, 1};
    OK(cudaLaunchKernelEx(&config, clustered, on_gpu));
}

static void run() {
    int sms = 0;
    OK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
    cudaGraphExec_t graphs[2] = {capture(old_node, 2, threads, 3), nullptr};
    unsigned replays[2] = {};
    const char *literal = nullptr;
    for (unsigned round = 1; !ending; rounds = round++) {
        if (graph_wanted && graphs[1] == nullptr) {
            graphs[1] = capture(new_node, 2, threads, 3);
        }
        for (int i = 0; i < 2; i++) {
            if (graphs[i] != nullptr) {
                OK(cudaGraphLaunch(graphs[i], stream));
                replays[i] += 3 * 2 * threads;
            }
        }
        even<<<4 * sms, threads, 0, stream>>>();
        slow_block<<<2 * sms, threads, 0, stream>>>();
        uneven<<<4 * sms, threads, 0, stream>>>();
        reshaped<<<dim3(3, 1 + round % 2, 1 + round % 3), dim3(8 + round % 7 * 8, 1 + round % 5), 0, stream>>>();
        OK(cudaMemcpyToSymbolAsync(scale, &round, sizeof(round), 0, cudaMemcpyHostToDevice, stream));
        variables<<<4, threads, 0, stream>>>(on_gpu);
        reader<<<1, 1, 0, stream>>>(on_gpu);
        leaving<<<leaving_blocks, threads, 0, stream>>>(on_gpu);
        launch_clustered();
        void *arguments[] = {&on_gpu};
        OK(cudaLaunchCooperativeKernel((void *)cooperative, 16, threads, arguments, 0, stream));
        cudaGraphExec_t once = capture(captured, 1, 1, 1);
        OK(cudaGraphLaunch(once, stream));
        OK(cudaGraphExecDestroy(once));

        results got;
        OK(cudaMemcpyAsync(&got, on_gpu, sizeof(got), cudaMemcpyDeviceToHost, stream));
        OK(cudaStreamSynchronize(stream));
        OK(cudaGetLastError());
        CHECK(got.counter == round * (4 * threads + 1) && got.scale == round && got.hidden == 4 + round);
        CHECK(got.large == 141 && got.together == round * 16 * threads);
        CHECK(got.replays[0] == replays[0] && got.replays[1] == replays[1]);
        for (unsigned block = 0; block < leaving_blocks; block++) {
            CHECK(got.left[block] == (block % 31 + 1) * threads / 32);
        }
        literal = literal != nullptr ? literal : got.literal;
        probed += got.literal != literal;
    }
}

int main(int arguments, char **) {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    char line[16];
    OK(cudaMalloc(&on_gpu, sizeof(results)));
    OK(cudaMemset(on_gpu, 0, sizeof(results)));
    OK(cudaStreamCreate(&stream));
    OK(cudaFuncSetAttribute(clustered, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    if (arguments > 1) {
        CHECK(puts("ready") >= 0 && fgets(line, sizeof(line), stdin) != nullptr);
    }
    std::thread running(run);
    while (rounds == 0) {
        std::this_thread::yield();
    }
    for (puts("ready"); fgets(line, sizeof(line), stdin) != nullptr;) {
        graph_wanted = graph_wanted || strcmp(line, "graph\n") == 0;
        printf("%u %u\n", rounds.load(), probed.load());
    }
    ending = true;
    running.join();
    return 0;
}
