"""Hangs on a socket and on a lock, beside a thread that naps in two places."""

import socket
import threading
import time


def await_reply() -> None:
    near, _far = socket.socketpair()
    near.settimeout(3600)
    near.recv(1)


def long_nap() -> None:
    time.sleep(0.015)


def short_nap() -> None:
    time.sleep(0.005)


def nap() -> None:
    while True:
        long_nap()
        short_nap()


def deadlock() -> None:
    lock = threading.Lock()
    lock.acquire()
    print("ready", flush=True)
    lock.acquire()


threading.Thread(target=await_reply).start()
threading.Thread(target=nap).start()
deadlock()
