"""Holds up its own threads, in a way that it can time.

"hog": one thread keeps the GIL through calls of C while another wants it.
"rounds": for each line of input, one long collection, seven of the youngest generation, and one hold of the GIL.
"""

import ctypes
import gc
import sys
import threading
import time

HOLD_MICROSECONDS = 100_000
usleep = ctypes.PyDLL(None).usleep  # PyDLL keeps the GIL


class Slow:
    """Garbage whose collection takes a known time, however fast the machine."""

    def __init__(self) -> None:
        self.cycle = self

    def __del__(self) -> None:
        usleep(HOLD_MICROSECONDS // 2)


def starve(stop: threading.Event) -> None:
    while not stop.is_set():
        time.sleep(0.001)


def await_nothing() -> None:
    threading.Event().wait()


def hog() -> None:
    usleep(HOLD_MICROSECONDS)


def tidy() -> None:
    Slow()
    gc.collect()


def play_round() -> None:
    began = time.monotonic_ns()
    tidy()
    collected = time.monotonic_ns()
    time.sleep(0.02)
    for _ in range(7):
        gc.collect(0)
    stop = threading.Event()
    waiter = threading.Thread(target=starve, args=(stop,))
    waiter.start()
    held = time.monotonic_ns()
    hog()
    released = time.monotonic_ns()
    stop.set()
    waiter.join()
    print(collected - began, released - held, flush=True)


def main() -> None:
    gc.disable()
    if sys.argv[1] == "hog":
        threading.Thread(target=await_nothing, daemon=True).start()
        threading.Thread(target=starve, args=(threading.Event(),), daemon=True).start()
        time.sleep(0.05)
        print("ready", threading.get_native_id(), sep="\n", flush=True)
        while True:
            hog()
    gc.freeze()
    print("ready", flush=True)
    for _ in sys.stdin:
        play_round()


main()
