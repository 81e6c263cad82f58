"""Calls and returns as fast as it can, so that its frames change while they are read.

Every function's name is its caller's with one more letter, so a stack that never was is easy to tell.
"""

from collections.abc import Iterator


def main() -> None:
    while True:
        maina()
        mainb()
        mainc()
        maind()


def maina() -> None:
    mainaa()


def mainaa() -> None:
    mainaaa()


def mainaaa() -> None:
    pass


def mainb() -> None:
    mainba()


def mainba() -> None:
    mainbaa(1, 2)


def mainbaa(x: int, y: int) -> int:
    return x + y


def mainc() -> None:
    sorted((1, 2), key=mainca)


def mainca(x: int) -> int:
    return maincaa(x)


def maincaa(x: int) -> int:
    return -x


def maind() -> None:
    for _ in mainda():
        pass


def mainda() -> Iterator[None]:
    yield maindaa()
    yield maindaa()


def maindaa() -> None:
    pass


print("ready", flush=True)
main()
