"""Spends 60, 30 and 10 percent of its time under w60, w30 and w10.

With a number as its argument, step runs inside that many nested __call__s, as in a torch.nn.Module.
"""

import sys
from collections.abc import Callable


def spin(rounds: int) -> int:
    total = 0
    for i in range(rounds):
        total ^= i
    return total


def w60() -> None:
    spin(60_000)


def w30() -> None:
    spin(30_000)


def w10() -> None:
    spin(10_000)


def step() -> None:
    w60()
    w30()
    w10()


class Layer:
    def __init__(self, inner: Callable[[], None]) -> None:
        self.inner = inner

    def __call__(self) -> None:
        self.forward()

    def forward(self) -> None:
        self.inner()


def root_loop(model: Callable[[], None]) -> None:
    while True:
        model()


def main() -> None:
    model = step
    for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 0):
        model = Layer(model)
    print("ready", flush=True)
    root_loop(model)


main()
