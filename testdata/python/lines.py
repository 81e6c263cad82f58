"""Prints line tables of the standard library, with the line that Python gives each instruction that has one."""

import argparse
import dis
import json
import sys
from collections.abc import Iterator
from types import CodeType


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def lines(code: CodeType) -> list[tuple[int, int]]:
    if sys.version_info >= (3, 10):
        return [(at, line) for start, end, line in code.co_lines() for at in range(start, end, 2) if line is not None]
    starts, line, found = dict(dis.findlinestarts(code)), 0, []
    for at in range(0, len(code.co_code), 2):
        line = starts.get(at, line)
        found.append((at, line))
    return found


# Long jumps in both directions, and more bytecode on one line than one entry can hold.
AWKWARD = "while f(" + "\n" * 5000 + "x):\n    y = " + " + ".join(["x"] * 400) + "\n" * 300 + "z = 1\n"

with open(argparse.__file__, encoding="utf-8") as file:
    codes = [*nested(compile(file.read(), "argparse", "exec")), compile(AWKWARD, "awkward", "exec")]
table = "co_linetable" if sys.version_info >= (3, 10) else "co_lnotab"
found = [{"First": c.co_firstlineno, "Table": list(getattr(c, table)), "Lines": lines(c)} for c in codes]
print(json.dumps({"Minor": sys.version_info.minor, "Codes": found}))
