"""A launcher with two ranks that hang: rank 0 spins, rank 1 waits, and each has idle workers."""

import os
import subprocess
import sys
import threading

WORKERS = 30


def worker(never: threading.Lock) -> None:
    never.acquire()


def spin() -> None:
    os.write(1, b".")
    while True:
        pass


def wait_for_peer() -> None:
    os.write(1, b".")
    os.read(0, 1)


def rank() -> None:
    never = threading.Lock()
    never.acquire()
    for _ in range(WORKERS):
        threading.Thread(target=worker, args=(never,)).start()
    spin() if os.environ["RANK"] == "0" else wait_for_peer()


def launch() -> None:
    ranks = [
        subprocess.Popen([sys.executable, __file__], env={**os.environ, "RANK": number}, stdout=subprocess.PIPE)
        for number in "01"
    ]
    for child in ranks:
        child.stdout.read(1)
    print("ready", flush=True)
    ranks[0].wait()


rank() if "RANK" in os.environ else launch()
