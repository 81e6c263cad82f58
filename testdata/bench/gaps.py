"""Does what gaps.c does, inside as many nested __call__s as its argument says."""

import sys
from collections.abc import Callable
from time import monotonic_ns

SHORTEST_GAP = 1_000
LONG_GAP = 1_000_000


def spin(duration: int) -> None:
    in_short = in_long = 0
    last = monotonic_ns()
    end = last + duration
    while last < end:
        gap = monotonic_ns() - last
        last += gap
        if gap >= LONG_GAP:
            in_long += gap
        elif gap >= SHORTEST_GAP:
            in_short += gap
    print(in_short, in_long, flush=True)


class Layer:
    def __init__(self, inner: Callable[[int], None]) -> None:
        self.inner = inner

    def __call__(self, duration: int) -> None:
        self.inner(duration)


def main() -> None:
    model: Callable[[int], None] = spin
    for _ in range(int(sys.argv[1])):
        model = Layer(model)
    print("ready", flush=True)
    for line in sys.stdin:
        model(int(line))


main()
