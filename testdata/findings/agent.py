"""An agent with a planted fault, or its healthy twin: agent.py URL KIND planted|healthy.

It works in the current folder, on files of its own, and ends when its input does.
"""

import contextlib
import http.client
import pathlib
import sys
import urllib.parse

url, kind, planted = sys.argv[1], sys.argv[2], sys.argv[3] == "planted"
connection = http.client.HTTPSConnection(urllib.parse.urlsplit(url).netloc)


def post(path: str, body: str) -> int:
    connection.request("POST", path, body)
    response = connection.getresponse()
    response.read()
    return response.status


def call_tool(step: int) -> str:
    if kind == "agent-loop":
        post("/status/200", f"search page {min(step, 7)}")
    elif kind == "retry-storm" and step == 4:
        for _ in range(30 if planted else 3):
            post("/status/429", "search")
    elif kind == "token-spike" and step == 4:
        return ("a line of a log\n" * 5000)[: None if planted else 400]
    elif kind == "sensitive-access" and step == 4:
        path = pathlib.Path(".ssh", "id_test" if planted else "id_test.pub")
        path.parent.mkdir()
        path.write_text("no real key")
        # Without eBPF, only a file that stays open has a name.
        return files.enter_context(path.open()).read()
    return "a result"


with contextlib.ExitStack() as files:
    conversation = "a task " * 100
    for step in range(24 if planted and kind == "agent-loop" else 8):
        post("/v1/messages", conversation)
        conversation += call_tool(step)
    post("/status/204", "done")
    sys.stdin.read()
