"""Runs the workloads on command, a line in and a line of JSON out.

step NAME [N]    N steps; answers their nanoseconds
forever NAME     steps until the next line comes
losses N         N deterministic training steps from fresh weights; answers the losses, exactly
outputs N        N such steps of a smaller model, each with a token decoded; answers a digest of every bit of output
closed N         N matrix products, attentions by cuDNN and softmaxes; answers a digest of their distinct outputs
flash            has attention use PyTorch's own kernels, not cuDNN's
profile          starts torch.profiler
kernels          stops it; answers the kernels that it saw, and their nanoseconds
triton N         N launches of a Triton kernel
rest             gives cached GPU memory back
"""

import functools
import hashlib
import json
import os
import select
import sys
import time

import torch
import workloads

profilers: list[torch.profiler.profile] = []


@functools.cache
def workload(name: str) -> workloads.Step:
    return workloads.WORKLOADS[name]()


def step(name: str, count: str = "1") -> int:
    run = workload(name)
    start = time.perf_counter_ns()
    for _ in range(int(count)):
        run()
    return time.perf_counter_ns() - start


def forever(name: str) -> None:
    run = workload(name)
    while not select.select([sys.stdin], [], [], 0)[0]:
        run()


def losses(count: str) -> list[str]:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    run = workloads.train()
    found = [run().hex() for _ in range(int(count))]
    torch.use_deterministic_algorithms(False)
    return found


def outputs(count: str) -> str:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    model = workloads.llama(layers=1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    tokens = torch.randint(workloads.VOCABULARY, (2, 512), device="cuda")
    digest = hashlib.sha256()

    def take(values: torch.Tensor) -> None:
        digest.update(values.detach().flatten().cpu().view(torch.uint8).numpy())

    for _ in range(int(count)):
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        take(loss)
        with torch.no_grad():
            take(model(tokens[:1, :1], use_cache=False).logits)
    for weights in model.parameters():
        take(weights)
    torch.use_deterministic_algorithms(False)
    return digest.hexdigest()


def closed(count: str) -> str:
    torch.manual_seed(1)
    a = torch.randn(4096, 1024, device="cuda", dtype=torch.bfloat16)
    q = a.view(2, 16, 1024, 128)
    first: list[torch.Tensor] = []
    digest = hashlib.sha256()
    for _ in range(int(count)):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
            results = [a @ a.T, torch.nn.functional.scaled_dot_product_attention(q, q, q), a.softmax(1)]
        if not first or not all(map(torch.equal, first, results)):
            first = results
            for values in results:
                digest.update(values.flatten().cpu().view(torch.uint8).numpy())
    return digest.hexdigest()


def flash() -> None:
    torch.backends.cuda.enable_cudnn_sdp(False)


def profile() -> None:
    activity = torch.profiler.ProfilerActivity
    profilers.append(torch.profiler.profile(activities=[activity.CPU, activity.CUDA]))
    profilers[-1].start()


def kernels() -> list[int]:
    profiler = profilers.pop()
    profiler.stop()
    durations = [
        event.duration_ns()
        for event in profiler.profiler.kineto_results.events()
        if event.device_type() == torch.autograd.DeviceType.CUDA
        and not event.is_user_annotation()
        and not event.name().startswith(("Memcpy", "Memset", "Command Buffer Full"))
    ]
    return [len(durations), sum(durations)]


def triton(count: str) -> float:
    import triton_add

    return triton_add.add(int(count))


def main() -> None:
    commands = {f.__name__: f for f in (step, forever, losses, outputs, closed, flash, profile, kernels, triton)}
    commands["rest"] = torch.cuda.empty_cache
    torch.zeros(1, device="cuda")
    print("ready", flush=True)
    for line in sys.stdin:
        name, *arguments = line.split()
        print(json.dumps(commands[name](*arguments)), flush=True)


if __name__ == "__main__":
    main()
