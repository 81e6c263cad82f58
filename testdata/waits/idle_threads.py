"""Keeps one thread busy beside 200 that wait.

A line on standard input is answered with the busy thread's steps, and the nanoseconds in which it was not waiting
for a core. So time for which a profiler stops it counts, and the machine's other work does not.
"""

import sys
import threading
import time
from pathlib import Path

steps = [0]


def busy() -> None:
    while True:
        sum(range(1000))
        steps[0] += 1


never = threading.Event()
for _ in range(200):
    threading.Thread(target=never.wait, daemon=True).start()
worker = threading.Thread(target=busy, daemon=True)
worker.start()
print("ready", flush=True)
for _line in sys.stdin:
    delayed = int(Path(f"/proc/self/task/{worker.native_id}/schedstat").read_text().split()[1])
    print(steps[0], time.monotonic_ns() - delayed, flush=True)
