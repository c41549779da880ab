"""Time and memory of each attention back end as the variate count grows."""

import itertools
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import cyclopts
import torch

from bench.speed import report
from bench.speed.curve import DEPTH, DIM, HEADS, STEPS, CurveEnded, Limits, Setting, run_curve
from bench.speed.measure import DEVICE, matmul_rate
from bench.store import RESULTS, hardware, write_json
from inverter.adapt.blueprint import NAMES
from inverter.errors import cause

Many = cyclopts.Parameter(consume_multiple=True, negative=())


def main(
    *layers: str,
    only: Annotated[tuple[str, ...], Many] = NAMES,
    scope: Annotated[tuple[Literal["model", "attention"], ...], Many] = ("model", "attention"),
    mode: Annotated[tuple[Literal["train", "infer"], ...], Many] = ("train", "infer"),
    precision: Annotated[tuple[Literal["fp32", "bf16", "fp16"], ...], Many] = ("fp32", "bf16", "fp16"),
    execution: Annotated[tuple[Literal["eager", "compiled"], ...], Many] = ("eager", "compiled"),
    max_variates: int = 131_072,
    factor: int = 2,
    step_seconds: float = 3,
    quick: bool = False,
    out: Path | None = None,
) -> None:
    """Sweep the variate count from 8 up, on CUDA if there is one.

    Args:
        layers: Your own layers, each as module:factory, to run beside the built-in ones.
        only: The built-in attentions to run.
        scope: The whole model, or the attention alone.
        mode: A training step, or inference.
        precision: fp32, or autocast to bf16 or fp16.
        execution: Eager, or through torch.compile.
        max_variates: Where the sweep ends.
        factor: The ratio between one variate count and the next.
        step_seconds: A curve ends where one step would take longer.
        quick: The whole model in eager fp32, up to 2,048 variates, in under a minute.
        out: The JSON file. Plots go beside it.
    """
    cell_seconds = 0.05 if quick or DEVICE.type == "cuda" else 0.3
    if quick:
        scope, precision, execution, max_variates, factor = ("model",), ("fp32",), ("eager",), 2048, 4
        step_seconds = 1
    out = out or RESULTS / f"scaling-{'quick' if quick else DEVICE.type}.json"
    limits = Limits(step_seconds, cell_seconds, _memory_budget(), tokens=32768 if DEVICE.type == "cuda" else 512)
    counts = list(itertools.takewhile(lambda count: count <= max_variates, (8 * factor**i for i in itertools.count())))
    rates = {name: matmul_rate(name) for name in precision}
    shape = {"lookback": STEPS, "horizon": STEPS, "dim": DIM, "heads": HEADS, "depth": DEPTH}
    machine = hardware()
    title = machine["gpu"] or f"{machine['cpu']}, {machine['threads']} threads"

    finished: list[report.Curve] = []
    for compiled, number_format in itertools.product((name == "compiled" for name in execution), precision):
        groups = {}
        for setting in (Setting(*pair, number_format, compiled) for pair in itertools.product(scope, mode)):
            curves = [_curve(name, setting, counts, limits, rates[number_format]) for name in (*only, *layers)]
            report.summarise(curves)
            print(f"\n## {setting}\n\n{report.tables(curves)}", flush=True)
            groups[str(setting)] = curves
            finished += curves
            write_json(out, {"model": shape, "limits": asdict(limits), "matmul_flops": rates, "curves": finished})
        if any(curve["cells"] for curves in groups.values() for curve in curves):
            name = f"{out.stem}-{number_format}-{'compiled' if compiled else 'eager'}.png"
            report.plot(groups, title, out.with_name(name))
    print(f"Wrote {out}.", file=sys.stderr)
    if not any(curve["cells"] for curve in finished):
        sys.exit("Nothing could be measured.")


def _curve(attention: str, setting: Setting, counts: list[int], limits: Limits, rate: float) -> report.Curve:
    cells, ended = [], None
    try:
        for cell in run_curve(attention, setting, counts, limits, rate):
            cells.append(cell)
    except CurveEnded as reason:
        ended = str(reason)
    except Exception as error:  # out of memory, a missing kernel or compiler, or a count that the layer refuses
        ended = cause(error)
    torch.cuda.empty_cache()
    return {"attention": attention, **asdict(setting), "cells": cells, "ended": ended}


def _memory_budget() -> float:
    """CUDA reports running out of memory. An operating system may kill the process instead, so stay well clear."""
    if DEVICE.type == "cuda":
        return torch.cuda.get_device_properties(DEVICE).total_memory
    return min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 4, 6 * 2**30)


if __name__ == "__main__":
    cyclopts.run(main)
