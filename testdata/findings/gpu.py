"""Faults of PyTorch jobs on a GPU, and their twins. It needs about 9 GB. See scenes.py for the arguments.

Planted                                  Twin
data-loading, gpu-idle, sync-stall,
allocator-churn, pageable-copy           train
gpu-contention                           train      beside another process that plays train
launch-bound                             graph
launch-queue                             streams
unified-faults                           resident
"""

import ctypes
import functools
import multiprocessing
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from scenes import Round, Scene, main, plain, play, think

WIDTH = 8192


class Labels(torch.utils.data.IterableDataset):
    def __init__(self) -> None:
        self.seconds_each = multiprocessing.RawValue("d", 0)

    def __iter__(self) -> Iterator[float]:
        while True:
            think(self.seconds_each.value)
            yield 1.0


class Training:
    """A healthy step keeps the GPU busy: its input was copied during the last, and the host thinks while it runs."""

    def __init__(self) -> None:
        self.labels = Labels()
        self.loader = iter(torch.utils.data.DataLoader(self.labels, batch_size=None, num_workers=2))
        layers = [torch.nn.Linear(WIDTH, WIDTH, bias=False, device="cuda", dtype=torch.bfloat16) for _ in range(6)]
        for layer in layers:  # random numbers would draw so much power that the clock depended on the idle time
            torch.nn.init.constant_(layer.weight, 1 / WIDTH)
        self.model = torch.nn.Sequential(*layers)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-9)
        self.inputs = [torch.ones(WIDTH, WIDTH, device="cuda", dtype=torch.bfloat16) for _ in range(2)]
        self.pageable = self.inputs[0].cpu()
        self.pinned = self.pageable.pin_memory()
        self.copies = torch.cuda.Stream()

    def step(self, fault: str) -> float:
        label = next(self.loader)
        scratch = [torch.empty(32 << 20, dtype=torch.uint8, device="cuda") for _ in range(96)]
        self.inputs.reverse()
        if fault == "pageable-copy":
            self.inputs[0].copy_(self.pageable)
        else:
            torch.cuda.current_stream().wait_stream(self.copies)
            with torch.cuda.stream(self.copies):
                self.inputs[1].copy_(self.pinned, non_blocking=True)
        loss = self.model(self.inputs[0]).mean() * label
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        if fault == "sync-stall":
            loss.item()
        think(0.05 if fault == "gpu-idle" else 0.017)
        result = loss.item()
        del scratch
        if fault == "allocator-churn":
            torch.cuda.empty_cache()
        return result

    @contextmanager
    def scene(self, fault: str) -> Iterator[Round]:
        self.labels.seconds_each.value = 0.1 if fault == "data-loading" else 0
        yield lambda: self.step(fault)
        self.labels.seconds_each.value = 0


class Decoding:
    """Eight tokens a round through 48 narrow layers, whose kernels are far shorter than their launches."""

    def __init__(self) -> None:
        self.weights = [torch.randn(256, 256, device="cuda", dtype=torch.bfloat16) / 64 for _ in range(48)]
        self.state = torch.randn(1, 256, device="cuda", dtype=torch.bfloat16)
        self.graph = torch.cuda.CUDAGraph()
        self.token()
        with torch.cuda.graph(self.graph):
            self.token()

    def token(self) -> None:
        x = self.state
        for weight in self.weights:
            x = x + torch.nn.functional.silu(x @ weight)
        self.state.copy_(x.tanh())

    def tokens(self, eager: bool) -> float:
        for _ in range(8):
            self.token() if eager else self.graph.replay()
        return self.state[0, 0].item()


class Serving:
    """Small requests beside a thread of bulk work, in its stream or in one of their own."""

    def __init__(self) -> None:
        self.bulk, self.small = torch.ones(256 << 20, device="cuda"), torch.ones(1024, device="cuda")
        self.shared, self.own = torch.cuda.Stream(), torch.cuda.Stream(priority=-1)

    def work(self, done: threading.Event) -> None:
        with torch.cuda.stream(self.shared):
            while not done.is_set():
                for _ in range(32):
                    self.bulk.mul_(1.0)
                self.shared.record_event().synchronize()

    def request(self, stream: torch.cuda.Stream) -> None:
        with torch.cuda.stream(stream):
            self.small.add_(1.0)
            stream.record_event().synchronize()
        time.sleep(0.005)

    @contextmanager
    def scene(self, shared: bool) -> Iterator[Round]:
        done = threading.Event()
        thread = threading.Thread(target=self.work, args=(done,))
        thread.start()
        yield lambda: self.request(self.shared if shared else self.own)
        done.set()
        thread.join()


class Unified:
    """64 MB of managed memory, which stays on the GPU or is touched by the host and the GPU in turns."""

    size = 64 << 20

    def __init__(self) -> None:
        self.address, attach_global = ctypes.c_uint64(), 1
        if ctypes.CDLL("libcuda.so.1").cuMemAllocManaged(
            ctypes.byref(self.address), ctypes.c_size_t(self.size), attach_global
        ):
            raise MemoryError("cuMemAllocManaged failed")
        self.__cuda_array_interface__ = {
            "shape": (self.size,),
            "typestr": "|u1",
            "data": (self.address.value, False),
            "version": 2,
        }
        self.managed = torch.as_tensor(self, device="cuda")
        self.ordinary = ctypes.create_string_buffer(self.size)
        self.matrix = torch.ones(WIDTH, WIDTH, device="cuda", dtype=torch.bfloat16)

    def step(self, shared: bool) -> None:
        for _ in range(8):
            self.matrix @ self.matrix
        ctypes.memset(self.address.value if shared else self.ordinary, 1, self.size)
        for _ in range(4):
            self.managed.add_(1)
        torch.cuda.synchronize()


def scenes() -> dict[str, Scene]:
    training, decoding, serving, unified = Training(), Decoding(), Serving(), Unified()
    names = ["allocator-churn", "data-loading", "gpu-idle", "sync-stall", "pageable-copy", "gpu-contention", "train"]
    return {name: functools.partial(training.scene, name) for name in names} | {
        "launch-bound": plain(lambda: decoding.tokens(eager=True)),
        "graph": plain(lambda: decoding.tokens(eager=False)),
        "launch-queue": lambda: serving.scene(shared=True),
        "streams": lambda: serving.scene(shared=False),
        "unified-faults": plain(lambda: unified.step(shared=True)),
        "resident": plain(lambda: unified.step(shared=False)),
    }


if __name__ == "__main__":
    all_scenes = scenes()
    for warming in ["train", "graph", "streams", "resident"]:
        play(all_scenes[warming], 0.05)
    main(all_scenes)
