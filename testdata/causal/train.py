"""A PyTorch loop whose loader and largest kernel can really be shortened, through the dial of dial.h.

train.py LOADER_MS PRODUCTS: a worker takes LOADER_MS for each batch, and a step has PRODUCTS large matrix products.
"""

import hashlib
import mmap
import os
import struct
import sys
import time

import torch

dial = mmap.mmap(os.open(os.environ["DIAL"], os.O_RDWR), 32)
raw = memoryview(b"\1" * (64 << 20))


def amount(region: bytes, whole: int) -> int:
    removed, chosen = struct.unpack_from("q3s", dial, 16)
    return int(whole * (100 - removed) // 100) if chosen == region else whole


def decode(size: int) -> int:
    """Like an image decoder, it is native code that lets go of the GIL."""
    return hashlib.sha256(raw[: amount(b"dec", size)]).digest()[0]


def size_for(milliseconds: float) -> int:
    times = []
    for _ in range(20):
        began = time.perf_counter()
        decode(1 << 20)
        times.append(time.perf_counter() - began)
    return int((1 << 20) * milliseconds / 1000 / min(times))


class Batches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    def __init__(self, size: int) -> None:
        self.size = size

    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> int:
        return decode(self.size)


class Trainer:
    def __init__(self, products: int) -> None:
        self.products = products
        self.features = torch.full((5120, 5120), 1 / 4096, device="cuda", dtype=torch.bfloat16)
        self.table = torch.ones(32 << 20, device="cuda")
        self.weights = torch.ones(4096, device="cuda", requires_grad=True)
        self.optimizer = torch.optim.SGD([self.weights], lr=1e-4)

    def train_step(self, label: int) -> float:
        depth = amount(b"gpu", 5120)
        left, right = self.features[:4096, :depth], self.features[:depth, :4096]
        for _ in range(self.products):
            x = left @ right
        for _ in range(16):
            self.table.mul_(1.0)
        loss = (x[0].float() * self.weights).sum() - label
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return float(loss.item())


def main() -> None:
    torch.set_num_threads(1)
    cores = sorted(os.sched_getaffinity(0))
    # The worker shares no core with the thread that spins for the GPU.
    os.sched_setaffinity(0, cores[-2:])
    batches = iter(torch.utils.data.DataLoader(Batches(size_for(float(sys.argv[1]))), batch_size=None, num_workers=1))
    os.sched_setaffinity(0, cores[:2])
    trainer = Trainer(int(sys.argv[2]))
    for units, label in enumerate(batches):
        trainer.train_step(label)
        struct.pack_into("qq", dial, 0, units, time.monotonic_ns())


main()
