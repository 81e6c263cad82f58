"""Sleeps in libc's usleep from two Python functions, far longer from one."""

import ctypes

libc = ctypes.CDLL(None)


def quick() -> None:
    libc.usleep(20_000)


def slow() -> None:
    libc.usleep(400_000)


def work() -> None:
    for i in range(20):
        (slow if i == 5 else quick)()


work()
