"""Where benchmarks keep their figures, beside the hardware and versions that gave them."""

import json
import platform
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from inverter.files import write_atomically
from inverter.forecast.interrupts import DEFAULT_HANDLERS

# Not bench/results: a run must measure, not resume from the published figures.
RESULTS = Path("build/results")


def hardware() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return {
        "cpu": names[0].split(":", 1)[1].strip() if names else platform.processor(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "numpy": version("numpy"),
    }


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, (json.dumps({"hardware": hardware()} | content, indent=1) + "\n").encode())


class Store:
    """Finished runs by name, written after each one, so that a benchmark resumes where it stopped."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def runs(self) -> dict[str, Any]:
        return json.loads(self.path.read_text())["runs"] if self.path.exists() else {}

    def run(self, name: str, compute: Callable[[], Any]) -> Any:
        if name not in self.runs:
            print(f"Running {name}", file=sys.stderr)
            with _stopping_at_once():
                result = compute()
            write_json(self.path, {"runs": dict(sorted((self.runs | {name: result}).items()))})
        return self.runs[name]


@contextmanager
def _stopping_at_once() -> Iterator[None]:
    """`fit` would end early on a signal and return a model, whose scores would then be kept as a finished run's."""
    usual = {number: signal.signal(number, lambda got, _: sys.exit(128 + got)) for number in DEFAULT_HANDLERS}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def markdown(header: list[str], rows: list[list[Any]]) -> str:
    """A table in which floats have three decimals and None is a dash."""

    def cell(value: Any) -> str:
        return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)

    return "\n".join("| " + " | ".join(map(cell, row)) + " |" for row in [header, ["---"] * len(header), *rows])
