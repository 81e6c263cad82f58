"""Syncs a file once when it reads a line, from a known stack."""

import os
import sys


def save_checkpoint(fd: int) -> None:
    os.write(fd, b"x" * 65536)
    os.fsync(fd)


def train(fd: int) -> None:
    save_checkpoint(fd)


file = os.open(os.path.join(sys.argv[1], "checkpoint"), os.O_WRONLY | os.O_CREAT)
print("ready", flush=True)
sys.stdin.readline()
train(file)
print("done", flush=True)
sys.stdin.read()
