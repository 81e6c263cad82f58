"""Faults of the host, and their twins. See scenes.py for the arguments.

Planted         Twin
cpu-contention  compute    beside another process that plays hog
cpu-throttled   compute    in a cgroup with a quota
gil             threads
gc              frozen
page-faults     reuse
retransmits     echo
"""

import ctypes
import functools
import gc
import mmap
import os
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scenes import Round, main, plain, think


def compute() -> int:
    return sum(i * i for i in range(20_000))


def burn() -> None:
    """Takes a fixed CPU time, so that a host whose speed wanders does not pass for the fault."""
    end = time.thread_time() + 0.002
    while time.thread_time() < end:
        sum(range(500))


@contextmanager
def on_last_core() -> Iterator[Round]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    yield burn
    os.sched_setaffinity(0, cores)


@contextmanager
def beside(background: Callable[[], object], one_round: Round) -> Iterator[Round]:
    done = threading.Event()

    def repeat() -> None:
        while not done.is_set():
            background()

    threads = [threading.Thread(target=repeat) for _ in range(3)]
    for thread in threads:
        thread.start()
    yield one_round
    done.set()
    for thread in threads:
        thread.join()


@functools.cache
def documents() -> list[list[int]]:
    return [[i] for i in range(400_000)]


@contextmanager
def collecting(frozen: bool) -> Iterator[Round]:
    """A server that collects after each request, with a large heap that it has or has not frozen."""
    documents()
    if frozen:
        gc.freeze()

    def request() -> None:
        for _ in range(20):
            compute()
        gc.collect()

    yield request
    gc.unfreeze()


@contextmanager
def buffers(fresh: bool) -> Iterator[Round]:
    size = 16 << 20
    kept, marks = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), b"x" * (size // mmap.PAGESIZE)

    def fill() -> None:
        buffer = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) if fresh else kept
        if fresh:
            buffer.madvise(mmap.MADV_NOHUGEPAGE)
        buffer[:: mmap.PAGESIZE] = marks
        compute()

    yield fill


def drop_some(receiver: socket.socket) -> None:
    """Has our own socket drop one packet in 256, with a classic BPF filter."""
    load_random, jump_if_set, leave, attach_filter = 0x20, 0x45, 0x06, 26
    program = [(load_random, 0, 0, 0xFFFFF038), (jump_if_set, 0, 1, 255), (leave, 0, 0, 0xFFFF), (leave, 0, 0, 0)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    receiver.setsockopt(socket.SOL_SOCKET, attach_filter, struct.pack("HP", len(program), ctypes.addressof(code)))


@contextmanager
def echo(lossy: bool) -> Iterator[Round]:
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as client:
        server, _ = listener.accept()
        if lossy:
            drop_some(server)

        def exchange() -> None:
            client.sendall(b"ping")
            server.sendall(server.recv(4))
            client.recv(4)
            think(0.0005)

        with server:
            yield exchange


if __name__ == "__main__":
    gc.disable()  # so that only the scenes that ask for it collect
    documents()
    main(
        {
            "compute": plain(burn),
            "cpu-contention": on_last_core,
            "hog": on_last_core,
            "cpu-throttled": plain(burn),
            "gil": lambda: beside(compute, compute),
            "threads": lambda: beside(lambda: time.sleep(0.05), compute),
            "gc": lambda: collecting(frozen=False),
            "frozen": lambda: collecting(frozen=True),
            "page-faults": lambda: buffers(fresh=True),
            "reuse": lambda: buffers(fresh=False),
            "retransmits": lambda: echo(lossy=True),
            "echo": lambda: echo(lossy=False),
        }
    )
