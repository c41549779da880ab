"""Where benchmarks keep their figures, beside the hardware and versions that gave them."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cyclopts

from inverter.devices import choose_device
from inverter.speed import report
from inverter.speed.measure import hardware
from inverter.training.interrupts import keeping_what_is_done

# Not bench/results: a run must measure, not resume from the published figures.
RESULTS = Path("build/results")
Many = cyclopts.Parameter(consume_multiple=True, negative=())


def write_json(path: Path, content: dict[str, Any], accelerator: str = "auto") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    report.write_json(path, {"hardware": hardware(choose_device(accelerator))} | content)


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
            with keeping_what_is_done() as stop:
                result = compute()
            if stop.asked:
                sys.exit(130)
            write_json(self.path, {"runs": dict(sorted((self.runs | {name: result}).items()))})
        return self.runs[name]
