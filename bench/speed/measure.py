"""Time and peak memory, measured alike on the CPU and on CUDA."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler would announce each start and stop

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

Work = Callable[[], object]


def autocast(precision: str) -> AbstractContextManager[object]:
    return torch.autocast(DEVICE.type, DTYPES[precision] if precision != "fp32" else None, precision != "fp32")


def seconds(work: Work) -> float:
    if DEVICE.type == "cuda":
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        work()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000
    begun = time.perf_counter()
    work()
    return time.perf_counter() - begun


def repeat(work: Work, budget: float, least: int = 3) -> list[float]:
    times: list[float] = []
    while len(times) < least or (sum(times) < budget and len(times) < 200):
        times.append(seconds(work))
    return times


def summary(values: list[float]) -> dict[str, float]:
    """The median, and the quartiles as its spread."""
    low, median, high = np.percentile(values, [25, 50, 75]).tolist()
    return {"median": median, "low": low, "high": high}


def peak_bytes(work: Work) -> int:
    """The most tensor memory that `work` holds at once, beyond what was held before it."""
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        work()
    assert recording.profiler is not None and recording.profiler.kineto_results is not None
    events = [event for event in recording.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(np.cumsum([0, *changes]).max())


def matmul(precision: str) -> tuple[Work, int]:
    """A square product large enough to reach the device's rate, and its floating-point operations."""
    size = 8192 if DEVICE.type == "cuda" else 1024 if precision == "fp32" else 384  # CPUs may emulate the others
    a, b = torch.randn(2, size, size, device=DEVICE, dtype=DTYPES[precision])
    return lambda: a @ b.T, 2 * size**3


def matmul_rate(precision: str) -> float:
    work, operations = matmul(precision)
    work()
    return operations / summary(repeat(work, 0.3))["median"]


def training_step(model: nn.Module, loss: Callable[[], Tensor]) -> Work:
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)

    def step() -> None:
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
