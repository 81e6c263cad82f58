"""Plays a scene: a loop with a planted fault, or its healthy twin.

With arguments, SCENE [SECONDS], it plays that one. Without, it takes them a line at a time. For each it prints the
number of rounds and their nanoseconds.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Round = Callable[[], object]
Scene = Callable[[], AbstractContextManager[Round]]


def think(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        sum(range(200))


def plain(one_round: Round) -> Scene:
    @contextmanager
    def scene() -> Iterator[Round]:
        yield one_round

    return scene


def play(scene: Scene, seconds: float) -> str:
    with scene() as one_round:
        rounds, start = 0, time.monotonic_ns()
        while time.monotonic_ns() - start < seconds * 1e9:
            one_round()
            rounds += 1
        return f"{rounds} {time.monotonic_ns() - start}"


def main(scenes: dict[str, Scene]) -> None:
    if len(sys.argv) == 1:
        print("ready", flush=True)
    for words in [sys.argv[1:]] if len(sys.argv) > 1 else map(str.split, sys.stdin):
        if words[0] not in scenes:
            sys.exit(f"the scenes are: {', '.join(scenes)}")
        print(play(scenes[words[0]], float(words[1]) if len(words) > 1 else 5), flush=True)
