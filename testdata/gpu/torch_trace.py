"""Writes torch.profiler traces of a tiny training loop, each beside the profiler's own totals.

python torch_trace.py FOLDER
"""

import json
import sys
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function, schedule


def trace(path: Path, steps: int, with_stack: bool, graph: bool = False) -> None:
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 8)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batch = torch.randn(32, 64)
    replayed = torch.cuda.CUDAGraph()
    if graph:
        x = torch.ones(1024, device="cuda")
        with torch.cuda.graph(replayed):
            x.mul_(2).add_(1)
    with profile(
        activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA],
        schedule=schedule(wait=0, warmup=2, active=steps, repeat=1),
        with_stack=with_stack,
        record_shapes=graph,
        profile_memory=graph,
    ) as profiler:
        for _ in range(2 + steps):
            with record_function("forward"):
                loss = model(batch.cuda()).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if graph:
                replayed.replay()
                torch.cuda.synchronize()
            loss.item()
            profiler.step()
    profiler.export_chrome_trace(str(path.with_suffix(".json")))
    totals = [
        {
            "name": e.key,
            "count": e.count,
            "device": e.device_type.name,
            "self_cpu_us": e.self_cpu_time_total,
            "self_gpu_us": e.self_device_time_total,
        }
        for e in profiler.key_averages()
    ]
    path.with_suffix(".totals.json").write_text(json.dumps(totals))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    trace(folder / "torch-ops", 2, with_stack=False)
    trace(folder / "torch-graph", 3, with_stack=True, graph=True)
