"""`inverter bench` over every scope, precision and way of execution."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import cyclopts

from bench.store import RESULTS, Many
from inverter import InverterError
from inverter.adapt.blueprint import NAMES
from inverter.cli.bench import USUAL_SWEEP, SweepFlags, run_sweep
from inverter.devices import choose_device


def main(
    *layers: str,
    only: Annotated[tuple[str, ...], Many] = NAMES,
    out: Path | None = None,
    sweep: SweepFlags = USUAL_SWEEP,
) -> None:
    """Without --quick, an unset scope, precision or execution takes all its values here, and the budget is an hour.

    Args:
        layers: Your own layers, each as module:factory, to run beside the built-in ones.
        only: The built-in attentions to run.
        out: The JSON file. Plots go beside it.
    """
    out = out or RESULTS / f"scaling-{'quick' if sweep.quick else choose_device(sweep.accelerator).type}.json"
    run_sweep([*only, *layers], sweep if sweep.quick else sweep.in_every_setting(), out)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("inverter").setLevel(logging.INFO)
    try:
        cyclopts.run(main)
    except InverterError as error:
        sys.exit(f"Error: {error}")
