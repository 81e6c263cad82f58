"""Keeps one thread busy beside 200 that sleep."""

import threading


def busy() -> None:
    total = 0
    while True:
        total ^= 1


never = threading.Event()
for _ in range(200):
    threading.Thread(target=never.wait, daemon=True).start()
print("ready", flush=True)
threading.Thread(target=busy).start()
