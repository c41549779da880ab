"""Time and peak memory, measured alike on the CPU and on CUDA."""

import os
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

from inverter.devices import DTYPES
from inverter.training.optimiser import Adam

MOST_REPEATS = 100
MATMUL_SIZES = (256, 512, 1024, 2048, 4096, 8192)
MATMUL_SECONDS = 0.005  # a shorter product doesn't reach the device's rate
LOAD_SECONDS = 0.2  # the system counts CPU time too coarsely to judge a shorter span

Work = Callable[[], object]


def hardware(device: torch.device) -> dict[str, Any]:
    return {
        "cpu": torch.cpu.get_capabilities().get("cpu_name") or platform.machine(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
    }


class Load:
    """How busy other programs keep the machine, from now on."""

    def __init__(self) -> None:
        self._begun, self._before = time.monotonic(), self._others_seconds()

    def taken_from(self, cores: int) -> float:
        """How many of the `cores` that this program wants they have taken, on average."""
        others = (self._others_seconds() - self._before) / max(time.monotonic() - self._begun, LOAD_SECONDS)
        return max(others - max((psutil.cpu_count() or 1) - cores, 0), 0)

    @staticmethod
    def _others_seconds() -> float:
        machine, own = psutil.cpu_times(), psutil.Process()
        # `steal` is what a virtual machine's host has kept back.
        busy = sum(getattr(machine, kind, 0) for kind in ("user", "nice", "system", "steal"))
        for process in (own, *own.children(recursive=True)):
            with suppress(psutil.Error):  # it has just ended
                busy -= sum(process.cpu_times()[:4])  # with the children that it has waited for
        return busy


def seconds(work: Work, device: torch.device) -> float:
    if device.type == "cuda":
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        work()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000
    begun = time.perf_counter()
    work()
    return time.perf_counter() - begun


def repeat(work: Work, device: torch.device, span: float) -> list[float]:
    """The times of as many calls as fill `span` seconds, and of one at least."""
    times = [seconds(work, device)]
    while sum(times) < span and len(times) < MOST_REPEATS:
        times.append(seconds(work, device))
    return times


def summary(values: list[float]) -> dict[str, float]:
    """The median, and the quartiles as its spread."""
    low, median, high = np.percentile(values, [25, 50, 75]).tolist()
    return {"median": median, "low": low, "high": high}


def peak_bytes(work: Work, device: torch.device) -> int:
    """The most tensor memory that `work` holds at once, beyond what was held before it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler would announce each start and stop
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as recording:
        work()
    assert recording.profiler is not None and recording.profiler.kineto_results is not None
    events = [event for event in recording.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(np.cumsum([0, *changes]).max())


def matmul(precision: str, device: torch.device) -> tuple[Work, int]:
    """A square product just large enough to reach the device's rate, and its floating-point operations."""
    for size in MATMUL_SIZES:
        a, b = torch.randn(2, size, size, device=device, dtype=DTYPES[precision])
        work = partial(torch.mm, a, b.T)
        if min(seconds(work, device) for _ in range(3)) > MATMUL_SECONDS:
            break
    return work, 2 * size**3


def training_step(model: nn.Module, loss: Callable[[], Tensor]) -> Work:
    adam = Adam(model.parameters(), learning_rate=1e-4)

    def step() -> None:
        loss().backward()
        adam.step()
        adam.zero_grad()

    return step
