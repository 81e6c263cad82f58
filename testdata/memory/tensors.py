"""After a line of input, takes known amounts of GPU memory and then waits for the GPU without spinning."""

import ctypes
import sys

import torch

MIB = 1 << 20
BLOCKING_SYNC = 4


def load_weights() -> torch.Tensor:
    return torch.empty(600 * MIB, dtype=torch.uint8, device="cuda")


def scratch() -> None:
    torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()


def await_gpu() -> None:
    for _ in range(10):
        torch.cuda._sleep(100_000_000)
        torch.cuda.synchronize()


driver = ctypes.CDLL("libcuda.so.1")
driver.cuInit(0)
driver.cuDevicePrimaryCtxSetFlags_v2(0, BLOCKING_SYNC)
torch.cuda._sleep(1)
torch.cuda.synchronize()
print("ready", flush=True)
sys.stdin.readline()
weights = load_weights()
scratch()
await_gpu()
print("done", flush=True)
sys.stdin.readline()
