"""Parks a thread in each of several awkward places, and prints what Python itself says of their stacks.

Usage: scenes.py BRIDGE_LIBRARY. After "ready" comes a line of JSON for each frame, leaf first, and then "end".
"""

import asyncio
import ctypes
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

bridge = ctypes.CDLL(sys.argv[1])
Callback = ctypes.CFUNCTYPE(None)
gate = threading.Lock()
gate.acquire()
parked: dict[str, tuple[int, int]] = {}
scenes: list[Callable[[], None]] = []


def park(scene: str) -> None:
    ids = (threading.get_native_id(), threading.get_ident())
    _ = parked.update({scene: ids}) or gate.acquire()  # one line, so that it is the same before and after


def scene(function: Callable[[], None]) -> Callable[[], None]:
    scenes.append(function)
    return function


@scene
def through_c() -> None:
    def inside_c() -> None:
        sorted([1], key=lambda _: park("through_c"))

    bridge.call_back(Callback(inside_c))


@scene
def foreign_thread() -> None:
    bridge.call_back_in_thread(Callback(lambda: park("foreign_thread")))


class Layer:
    def __init__(self, depth: int, scene: str) -> None:
        self.depth, self.scene = depth, scene

    def __call__(self) -> None:
        self.forward()

    def forward(self) -> None:
        if self.depth > 1:
            Layer(self.depth - 1, self.scene)()
        else:
            park(self.scene)


@scene
def layers() -> None:
    Layer(50, "layers")()


def recurse(depth: int, scene: str) -> None:
    if depth:
        recurse(depth - 1, scene)
    else:
        park(scene)


@scene
def deep() -> None:
    recurse(990, "deep")


@scene
def too_deep() -> None:
    recurse(2100, "too_deep")


@scene
def generators() -> None:
    def inner() -> Iterator[None]:
        yield
        yield park("generators")

    def outer() -> Iterator[None]:
        yield from inner()

    for _ in (item for item in outer()):
        pass


@scene
def coroutines() -> None:
    async def leaf() -> None:
        await asyncio.sleep(0)
        park("coroutines")

    async def task() -> None:
        await leaf()

    asyncio.run(task())


class Built:
    def __init__(self, last: bool) -> None:
        if last:
            park("constructor")


@scene
def constructor() -> None:
    for i in range(1000):  # often enough for the call to be specialised, which adds a hidden frame
        Built(i == 999)


class Doomed:
    def __del__(self) -> None:
        park("destructor")


@scene
def destructor() -> None:
    def holds(_: object) -> None:
        _local = Doomed()

    list(map(holds, [0]))


@scene
def traced() -> None:
    def tracer(frame: FrameType, event: str, arg: object) -> object:
        if event == "line":
            park("traced")
        return tracer

    def watched() -> int:
        return 1

    sys.settrace(tracer)
    watched()


@scene
def names() -> None:
    source = """
def café(): Класс().метод()
class Класс:
    def метод(self): 函数()
def 函数(): 𠮷野家()
def 𠮷野家(): park("names")
café()
"""
    exec(compile("\n" * 70000 + source, "путь/😀.py", "exec"), {"park": park})


def describe(frame: FrameType) -> list[str]:
    frames = []
    while frame:
        code = frame.f_code
        frames.append(f"{getattr(code, 'co_qualname', code.co_name)} {code.co_filename}:{frame.f_lineno}")
        frame = frame.f_back
    return frames


sys.setrecursionlimit(5000)
for function in scenes:
    threading.Thread(target=function, daemon=True).start()
while len(parked) < len(scenes):
    time.sleep(0.005)
current = sys._current_frames()
print("ready")
for name, (tid, ident) in parked.items():
    for frame in describe(current[ident]):
        print(json.dumps({"Scene": name, "TID": tid, "Frame": frame}))
print("end", flush=True)
gate.acquire()
