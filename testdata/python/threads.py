"""Starts and ends threads on request. Each parks in a function of the name given, and its id is printed.

Usage: threads.py BRIDGE_LIBRARY, with these commands on standard input:
    start NAME    a thread
    idle COUNT    that many threads; prints the last one's id
    worker NAME   a native thread with no Python state
    call NAME     makes the worker call into Python
    release NAME  lets NAME return, which ends a thread; prints 0
    fork NAME     forks from a new thread; prints the child's pid
"""

import ctypes
import os
import queue
import sys
import threading

bridge = ctypes.CDLL(sys.argv[1])
answers = queue.SimpleQueue()
gates: dict[str, queue.SimpleQueue] = {}
threads: dict[str, threading.Thread] = {}
next_call = []
callback = ctypes.CFUNCTYPE(None)(lambda: park_in(next_call.pop()))


def park_in(name: str, announce: object = answers.put) -> None:
    gates[name] = queue.SimpleQueue()
    # Each function is compiled anew and freed on return, so that the next may take its address.
    scope = {"announce": announce, "tid": threading.get_native_id(), "gate": gates[name]}
    exec(f"def {name}():\n    announce(tid); gate.get()", scope)
    scope.pop(name)()


def start(name: str) -> int:
    threads[name] = threading.Thread(target=park_in, args=(name,), daemon=True)
    threads[name].start()
    return answers.get()


def idle(count: str) -> int:
    return [start(f"idle{i}") for i in range(int(count))][-1]


def worker(_: str) -> int:
    return bridge.start_worker(callback)


def call(name: str) -> int:
    next_call.append(name)
    bridge.order_worker()
    return answers.get()


def release(name: str) -> int:
    gates.pop(name).put(None)
    if name in threads:
        threads.pop(name).join()
    return 0


def fork(name: str) -> int:
    reader, writer = os.pipe()

    def forking() -> None:
        if os.fork() == 0:
            park_in(name, lambda _: os.write(writer, b"%d" % os.getpid()))

    threading.Thread(target=forking).start()
    return int(os.read(reader, 16))


print("ready", flush=True)
for line in sys.stdin:
    command, argument = line.split()
    print(globals()[command](argument), flush=True)
