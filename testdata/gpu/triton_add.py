"""A Triton kernel with a known answer."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_one(values: tl.tensor, size: tl.constexpr) -> None:
    places = values + tl.arange(0, size)
    tl.store(places, tl.load(places) + 1)


def add(count: int) -> float:
    """Launches the kernel count times, and so returns count."""
    values = torch.zeros(1024, device="cuda")
    for _ in range(count):
        add_one[(1,)](values, 1024)
    return values[-1].item()
