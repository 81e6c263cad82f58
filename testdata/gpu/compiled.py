"""Kernels from Triton and NVRTC. Each line of input runs them, and compares their results bit by bit."""

import ctypes as c
import sys
from collections.abc import Callable

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x: tl.tensor, out: tl.tensor, n: tl.constexpr) -> None:
    places = tl.program_id(0) * n + tl.arange(0, n)
    values = tl.load(x + places) * 1.3 + 0.1
    powers = tl.exp(values - tl.max(values, 0))
    tl.store(out + places, powers / tl.sum(powers, 0))


@triton.jit
def matmul(a: tl.tensor, b: tl.tensor, out: tl.tensor, n: tl.tensor, tile: tl.constexpr) -> None:
    i, j = tl.program_id(0) * tile + tl.arange(0, tile), tl.program_id(1) * tile + tl.arange(0, tile)
    k = tl.arange(0, 32)
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, n, 32):
        rows = tl.load(a + i[:, None] * n + start + k[None, :])
        total += tl.dot(rows, tl.load(b + (start + k[:, None]) * n + j[None, :]))
    tl.store(out + i[:, None] * n + j[None, :], total)


def from_nvrtc() -> Callable[..., None]:
    nvrtc, cuda = c.CDLL("libnvrtc.so." + torch.version.cuda.split(".")[0]), c.CDLL("libcuda.so.1")
    program, module, function, ptx = c.c_void_p(), c.c_void_p(), c.c_void_p(), c.create_string_buffer(1 << 16)
    source = b"""extern "C" __global__ void columns(const float *x, float *out) {
        out[blockIdx.x * 256 + threadIdx.x] = 3 / x[threadIdx.x * 256 + blockIdx.x] + 1; }"""
    assert nvrtc.nvrtcCreateProgram(c.byref(program), source, b"columns.cu", 0, None, None) == 0
    assert nvrtc.nvrtcCompileProgram(program, 0, None) == 0 and nvrtc.nvrtcGetPTX(program, ptx) == 0
    assert cuda.cuModuleLoadData(c.byref(module), ptx) == 0
    assert cuda.cuModuleGetFunction(c.byref(function), module, b"columns") == 0

    def launch(*tensors: torch.Tensor) -> None:
        values = [c.c_uint64(t.data_ptr()) for t in tensors]
        pointers = (c.c_uint64 * 2)(*map(c.addressof, values))
        assert cuda.cuLaunchKernel(function, 256, 1, 1, 256, 1, 1, 0, None, pointers, None) == 0

    return launch


x = torch.randn(256, 256, device="cuda")
half, columns = x.half(), from_nvrtc()


def step() -> torch.Tensor:
    outs = torch.empty(4, 256, 256, device="cuda")
    softmax[(256,)](x, outs[0], 256)
    matmul[(4, 4)](half, half, outs[1], 256, 64)
    columns(x, outs[2])
    torch.softmax(x, 1, out=outs[3])
    return outs.cpu()


first = step()
print("ready", flush=True)
for _ in sys.stdin:
    print("same" if all(torch.equal(step(), first) for _ in range(20)) else "different", flush=True)
