"""Launches kernels on the fake driver from two Python functions, 3 to 1 by GPU time, until its input ends."""

import ctypes
import sys

cuda = ctypes.CDLL("libcuda.so.1")
stream = ctypes.c_void_p()
counter = ctypes.c_uint64()
kernel = ctypes.c_void_p()
PTX = b".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry matmul() { ret; }"


def launch(nanoseconds: int) -> None:
    duration = ctypes.c_uint64(nanoseconds)
    parameters = (ctypes.c_void_p * 2)(ctypes.addressof(duration), ctypes.addressof(counter))
    cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, None)


def attention() -> None:
    launch(300_000)


def mlp() -> None:
    launch(100_000)


def main() -> None:
    cuda.cuInit(0)
    module = ctypes.c_void_p()
    cuda.cuModuleLoadData(ctypes.byref(module), PTX)
    cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"matmul")
    cuda.cuStreamCreate(ctypes.byref(stream), 0)
    cuda.cuMemAlloc_v2(ctypes.byref(counter), ctypes.c_size_t(8))
    print("ready", flush=True)
    for _ in sys.stdin:
        for _ in range(200):
            attention()
            mlp()
        cuda.cuStreamSynchronize(stream)
        print("done", flush=True)


main()
