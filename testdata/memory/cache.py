"""For each line of input, keeps one buffer and drops another."""

import sys

MIB = 1 << 20
cache: list[bytearray] = []


def remember() -> None:
    cache.append(bytearray(3 * MIB))


def scratch() -> None:
    bytearray(5 * MIB)


print("ready", flush=True)
for _ in sys.stdin:
    remember()
    scratch()
    print("done", flush=True)
