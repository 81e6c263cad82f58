"""Steps whose time goes to fetch, which sleeps, and hardly at all to tidy. A line of input gets the steps so far."""

import sys
import threading
import time


def fetch() -> None:
    time.sleep(0.006)


def tidy() -> int:
    return sum(i for i in range(3000))


class Worker:
    steps = 0

    def step(self) -> None:
        fetch()
        tidy()
        self.steps += 1

    def __call__(self) -> None:
        self.step()


def work(worker: Worker) -> None:
    while True:
        worker()


main = Worker()
threading.Thread(target=work, args=(main,), daemon=True).start()
print("ready", flush=True)
for _ in sys.stdin:
    print(main.steps, flush=True)
