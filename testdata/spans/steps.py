"""Trains on the fake driver, for as many steps of 60 kernels as each line says. One in 100 waits for its batch."""

import ctypes
import random
import sys
import time

cuda = ctypes.CDLL("libcuda.so.1")
stream, counter = ctypes.c_void_p(), ctypes.c_uint64()
NAMES = b"embed attention mlp norm loss adam"
names = NAMES.split()
kernels: dict[str, ctypes.c_void_p] = {}


def launch(name: str) -> None:
    duration = ctypes.c_uint64(random.randrange(600_000, 700_000))
    parameters = (ctypes.c_void_p * 2)(ctypes.addressof(duration), ctypes.addressof(counter))
    cuda.cuLaunchKernel(kernels[name], 1, 1, 1, 1, 1, 1, 0, stream, parameters, None)


def load_batch(step: int) -> None:
    time.sleep(0.2 if step % 100 == 10 else 0.001)


def train(step: int) -> None:
    load_batch(step)
    for name in ["embed", *["attention", "mlp", "norm"] * 19, "loss", "adam"]:
        launch(name)
    cuda.cuStreamSynchronize(stream)


def main() -> None:
    module = ctypes.c_void_p()
    cuda.cuInit(0)
    cuda.cuStreamCreate(ctypes.byref(stream), 0)
    cuda.cuMemAlloc_v2(ctypes.byref(counter), ctypes.c_size_t(8))
    cuda.cuModuleLoadData(ctypes.byref(module), NAMES)
    for name in names:
        kernels[name.decode()] = ctypes.c_void_p()
        cuda.cuModuleGetFunction(ctypes.byref(kernels[name.decode()]), module, name)
    print("ready", flush=True)
    for line in sys.stdin:
        for step in range(int(line)):
            train(step)
        print("done", flush=True)


main()
