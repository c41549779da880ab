"""The compatibility table of third-party layers, and what wrapping one costs.

python -m bench.layers --data DIR
python -m bench.layers cost
"""

import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from cyclopts import App
from torch import Tensor, nn

from bench.datasets import SPLIT, UNCHANGED
from bench.layer_zoo import ZOO
from bench.store import RESULTS, Store, write_json
from inverter import InverterError, Training, invert
from inverter.adapt import Attention
from inverter.adapt.guards import GuardedLayer
from inverter.backtesting.trials import Trial
from inverter.data import read_table
from inverter.display import markdown
from inverter.model import InvertedModel
from inverter.model.architecture import Order
from inverter.testing import check_attention
from inverter.training.choices import Outline

DATA_FILE, VARIATES = "los_speed.csv.gz", 207
DIM, HEADS = 64, 2  # rotary positions want 32 features a head
BUDGET: dict[str, Any] = {"epochs": 4, "max_batches": 100, "batch_size": 8}
BASELINES = ("none", "full")
GUARDS = {"equivariance": "order", "repeatability": "seed", "batch independence": "one window at a time"}
COST_SHAPE = (16, 96, 321)

app = App()


def score(attention: Attention, data: Path, order: Order = "auto") -> dict[str, float]:
    """One run of `inverter compare`."""
    start = Outline(attention, horizon=12, lookback=96, options={"dim": DIM, "heads": HEADS, "order": order})
    training = Training(**BUDGET, split=SPLIT, seed=0, prior=False, progress=False)
    trial = Trial.run(start, read_table(data / DATA_FILE, UNCHANGED), training, UNCHANGED)
    return {"mse": trial.scores.mse, "cpu_seconds": round(trial.train_cpu_seconds, 1)}


def describe(attention: Attention) -> dict[str, Any]:
    report = check_attention(attention, dim=DIM, heads=HEADS, counts=[VARIATES])
    needed = [guard for check, guard in GUARDS.items() if report[check].status == "guarded"]
    return {"convention": report["convention"].detail.removesuffix(f", width {DIM}"), "guards": needed}


def table_row(name: str, data: Path, store: Store) -> list[Any]:
    if name in BASELINES:
        return [f"`{name}`", "built in", None, store.run(name, partial(score, name, data))["mse"], None]
    make = ZOO[name].make
    found = store.run(f"{name} | probe", partial(describe, make))
    mse = store.run(name, partial(score, make, data))["mse"]
    sorted_mse = None
    if "order" in found["guards"]:
        sorted_mse = store.run(f"{name} | sorted by content", partial(score, make, data, order="content"))["mse"]
    return [name, f"`{found['convention']}`", ", ".join(found["guards"]) or None, mse, sorted_mse]


@app.default
def table(*, data: Path, only: str = "", out: Path = RESULTS / "layers.json") -> None:
    """Test MSE on los_speed, 96 -> 12, under one small budget. `only` keeps the layers whose name contains it."""
    names = [name for name in (*BASELINES, *ZOO) if only in name]
    if not names:
        raise InverterError(f"No layer has {only!r} in its name.")
    rows = [table_row(name, data, Store(out)) for name in names]
    print(markdown(["Layer", "Convention", "Guards needed", "Test MSE", 'With `order="content"`'], rows))


class ByHand(nn.Module):
    def __init__(self, layer: nn.Module, call: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, tokens: Tensor) -> Tensor:
        return self.call(self.layer, tokens)


def _call_multihead(layer: nn.Module, tokens: Tensor) -> Tensor:
    x = tokens.transpose(0, 1)
    return layer(x, x, x, need_weights=False)[0].transpose(0, 1)


def _call_kernel(adapter: Any, tokens: Tensor) -> Tensor:
    return adapter.to_out(adapter.kernel(*adapter.project(tokens)).transpose(1, 2).flatten(2))


BY_HAND: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "torch MultiheadAttention": _call_multihead,
    "torch scaled_dot_product_attention": _call_kernel,
    "linear-attention-transformer SelfAttention": lambda layer, tokens: layer(tokens),
}


def unwrapped(model: InvertedModel, call: Callable[[Any, Tensor], Tensor]) -> InvertedModel:
    """The same network and weights, with the layer called directly and no guard."""
    twin = copy.deepcopy(model)
    twin.architecture = replace(twin.architecture, order="given")
    for part in list(twin.modules()):
        if isinstance(guarded := getattr(part, "layer", None), GuardedLayer):
            part.layer = ByHand(getattr(guarded.bare, "layer", guarded.bare), call)
    return twin


def _seconds(model: InvertedModel, x: Tensor) -> float:
    start = time.process_time()
    with torch.set_grad_enabled(model.training):
        forecast = model(x)
    if model.training:
        forecast.square().mean().backward()
    return time.process_time() - start


def overhead(wrapped: InvertedModel, by_hand: InvertedModel, rounds: int) -> float:
    """The median, in percent, over pairs of calls that take turns to go first. The first pair warms up."""
    x = torch.randn(COST_SHAPE)
    ratios = []
    for turn in range(rounds + 1):
        seconds = {model: _seconds(model, x) for model in (wrapped, by_hand)[:: (-1) ** turn]}
        ratios.append(seconds[wrapped] / seconds[by_hand])
    return 100 * (statistics.median(ratios[1:]) - 1)


@app.command
def cost(*, rounds: int = 40, out: Path = RESULTS / "layers_cost.json") -> None:
    """The time that wrapping adds at 321 variates with the default sizes, and the time that invert() takes."""
    build_seconds = {}
    for name, entry in ZOO.items():
        entry.make(DIM, HEADS)  # importing the package is not the probe's time
        start = time.process_time()
        invert(entry.make, lookback=96, horizon=96, dim=128, heads=4)
        build_seconds[name] = time.process_time() - start

    percent = {}
    for name, call in BY_HAND.items():
        model = invert(ZOO[name].make, lookback=96, horizon=96)
        twin = unwrapped(model, call)
        modes = {"eval": False, "training": True}
        percent[name] = {mode: overhead(model.train(on), twin.train(on), rounds) for mode, on in modes.items()}

    write_json(out, {"shape": COST_SHAPE, "overhead_percent": percent, "invert_seconds": build_seconds})
    rows = [[name, *(f"{value:+.1f}%" for value in modes.values())] for name, modes in percent.items()]
    print(markdown(["Layer", "Eval", "Training step"], rows))
    print(f"\ninvert(), probe included, takes at most {max(build_seconds.values()):.2f} s over {len(ZOO)} layers.")


if __name__ == "__main__":
    app()
