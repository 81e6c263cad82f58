"""A PyTorch loop whose loader and largest kernel can really be shortened, through the dial of dial.h.

train.py LOADER_MS PRODUCTS WORKERS BATCH_KB: a worker takes LOADER_MS for each batch, and a step has PRODUCTS large
matrix products. A batch that has any kilobytes is pinned, and a step first waits for its copy.
"""

import itertools
import os
import statistics
import sys

import torch
from loading import amount, count, decode, size_for

DEPTH = 5120
TILE = 64


class Batches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    def __init__(self, size: int, kilobytes: int) -> None:
        self.size, self.kilobytes = size, kilobytes

    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> int | torch.Tensor:
        label = decode(self.size)
        return torch.full((1000 * self.kilobytes,), label, dtype=torch.uint8) if self.kilobytes else label


class Trainer:
    def __init__(self, products: int) -> None:
        self.products = products
        self.features = torch.full((DEPTH, DEPTH), 1 / 4096, device="cuda", dtype=torch.bfloat16)
        self.table = torch.ones(32 << 20, device="cuda")
        self.weights = torch.ones(4096, device="cuda", requires_grad=True)
        self.optimizer = torch.optim.SGD([self.weights], lr=1e-4)
        # Half the depth takes more than half the time. This much would have to go for a product to take none.
        whole, half = self.time_at(DEPTH), self.time_at(DEPTH // 2)
        self.reach = int(DEPTH / 2 * whole / (whole - half))

    def multiply(self, depth: int) -> torch.Tensor:
        left, right = self.features[:4096, :depth], self.features[:depth, :4096]
        for _ in range(self.products):
            x = left @ right
        return x

    def time_at(self, depth: int) -> float:
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(100)]
        for mark in marks:
            self.multiply(depth)
            mark.record()
        torch.cuda.synchronize()
        return float(statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(marks)))

    def train_step(self, batch: int | torch.Tensor) -> float:
        label = batch if isinstance(batch, int) else batch.to("cuda")[0]
        removed = self.reach - amount(b"gpu", self.reach)
        x = self.multiply(DEPTH - TILE * round(removed / TILE))
        for _ in range(16):
            self.table.mul_(1.0)
        loss = (x[0].float() * self.weights).sum() - label
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return float(loss.item())


def main() -> None:
    torch.set_num_threads(1)
    milliseconds, products, workers, kilobytes = map(int, sys.argv[1:])
    cores = sorted(os.sched_getaffinity(0))
    # No worker shares a core with the thread that spins for the GPU.
    os.sched_setaffinity(0, cores[-2 * workers :])
    dataset = Batches(size_for(milliseconds), kilobytes)
    batches = iter(torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=workers, pin_memory=kilobytes > 0))
    os.sched_setaffinity(0, cores[:2])
    trainer = Trainer(products)
    for units, batch in enumerate(batches):
        trainer.train_step(batch)
        count(units)


main()
