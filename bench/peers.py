"""inverter's speed beside other iTransformers, interleaved in one run and all in one precision."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import cyclopts
import torch
import torch.nn.functional as F

from bench.rivals import PEERS, Contestant, ours
from bench.store import RESULTS, write_json
from inverter import Training
from inverter.data import read_table
from inverter.devices import autocast, choose_device, choose_precision, deterministic
from inverter.display import markdown
from inverter.speed.flops import attention_flops, linear_flops
from inverter.speed.measure import Work, matmul, seconds, summary, training_step
from inverter.speed.settings import DEPTH, DIM, HEADS, STEPS
from inverter.training import initialise, prepare
from inverter.training.processes import Processes
from inverter.training.settings import Precision
from inverter.training.trainer import Trainer


@dataclass(frozen=True)
class Race:
    title: str
    attention: str
    alike: bool  # everyone with the same heads, and no dropout
    batches: dict[int, int]  # for each variate count
    modes: tuple[str, ...] = ("train", "infer")


BATCHES = {21: 32, 321: 8, 862: 4}
RACES = (
    Race("Like for like", "full", True, BATCHES),
    Race("Default settings", "full", False, BATCHES, ("fit", "train", "infer")),
    Race("latent beside the peers' exact attention", "latent", True, {862: 4, 2048: 2}),
)


def main(
    *, rounds: int = 15, precision: Precision = "auto", accelerator: str = "auto", out: Path | None = None
) -> None:
    """Time a training step (forward, MSE, backward, fused Adam for everyone) and inference.

    In a `fit` row, inverter also cuts its batch, takes its own loss and averages its weights, and the peers don't.

    Args:
        rounds: How often each contestant takes its turn. A ratio is the median of the rounds' ratios.
        precision: For every contestant. 'auto' is the one that `fit` takes on this device.
        accelerator: Where to run: cpu, cuda or cuda:N.
        out: The JSON file.
    """
    device = choose_device(accelerator)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    chosen, peers = choose_precision(precision, device), _installed_peers()
    results: dict[str, Any] = {"precision": chosen}
    for race in RACES:
        rows = []
        for variates, batch in race.batches.items():
            field = {"inverter": ours(race.attention, race.alike)}
            field |= {name: build(variates, race.alike) for name, build in peers.items()}
            x = torch.randn(batch, STEPS, variates, device=device)
            rows += [_row(field, x, mode, chosen, rounds) for mode in race.modes]
        described = [[name, f"{_weights(one):,}", one.work] for name, one in field.items()]
        results[race.title] = {"contestants": described, "rows": rows}
        print(f"\n## {race.title}, eager {chosen}\n\n{markdown(['model', 'parameters', 'work'], described)}\n")
        print(f"Each peer's time as a multiple of inverter's, with quartiles:\n\n{_table(rows)}", flush=True)
        write_json(out or RESULTS / f"peers-{device.type}.json", results, str(device))


def _installed_peers() -> dict[str, Callable[[int, bool], Contestant]]:
    installed: dict[str, Callable[[int, bool], Contestant]] = {}
    for name, build in PEERS.items():
        try:
            build(2, True)
            installed[name] = build
        except ImportError as error:
            print(f"Skipped {name}: {error}. It comes with pip install '.[peers]'.", file=sys.stderr)
    return installed


def _weights(contestant: Contestant) -> int:
    return sum(weight.numel() for weight in contestant.model.parameters())


def _row(field: dict[str, Contestant], x: torch.Tensor, mode: str, precision: str, rounds: int) -> dict[str, Any]:
    batch, _, variates = x.shape
    works = {name: _step(one, x, mode, precision) for name, one in field.items()}
    if mode == "fit":
        works["inverter"] = _fit_step(field["inverter"].model, x, precision)
    works["matmul"], operations = matmul(precision, x.device)
    names, times = list(works), {name: list[float]() for name in works}
    for turn in range(-2, rounds * (4 if variates < 100 else 1)):  # the first two warm up
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            taken = seconds(works[name], x.device)
            if turn >= 0:
                times[name].append(taken)

    own, product, model = times.pop("inverter"), times.pop("matmul"), field["inverter"].model
    flops = DEPTH * (attention_flops(str(model.attention_name), variates, DIM, HEADS) or 0) + linear_flops(
        model, variates
    )
    flops *= batch * (1 if mode == "infer" else 3)
    return {
        "variates": variates,
        "batch": batch,
        "mode": mode,
        "seconds": summary(own),
        "matmul_share": summary([flops / a / (operations / b) for a, b in zip(own, product, strict=True)])["median"],
        "ratios": {name: summary([b / a for a, b in zip(own, theirs, strict=True)]) for name, theirs in times.items()},
    }


def _step(contestant: Contestant, x: torch.Tensor, mode: str, precision: str) -> Work:
    def forward() -> torch.Tensor:
        with autocast(x.device, precision):
            return contestant.forward(x)

    contestant.model.to(x.device).train(mode != "infer")
    if mode == "infer":
        return torch.no_grad()(forward)
    return training_step(contestant.model, lambda: F.mse_loss(forward().float(), x))


def _fit_step(model: Any, x: torch.Tensor, precision: str) -> Work:
    """A step as `fit` takes it, on as many windows and variates as `x` has."""
    batch, _, variates = x.shape
    settings: dict[str, Any] = {"batch_size": batch, "variate_share": 1, "precision": precision}
    training = Training(split="400,100,100", epochs=1000, max_batches=1, learning_rate=1e-4, prior=False, **settings)
    fitted, windows = prepare(model, read_table(torch.randn(600, variates).numpy()), training)
    network = initialise(fitted, windows).network.to(x.device)
    trainer = Trainer(network, windows, fitted.span.split, training, Processes(x.device))
    draws = cycle(trainer.sampler.epoch())

    def step() -> None:
        with deterministic(x.device, rehearse=lambda: None):
            trainer.step(next(draws))

    return step


def _table(rows: list[dict[str, Any]]) -> str:
    header = ["step", "variates x batch", "inverter, ms", "of matmul", *rows[0]["ratios"]]
    return markdown(
        header,
        [
            [
                row["mode"],
                f"{row['variates']} x {row['batch']}",
                f"{1000 * row['seconds']['median']:.1f}",
                f"{row['matmul_share']:.0%}",
                *("{median:.2f} ({low:.2f} to {high:.2f})".format(**ratio) for ratio in row["ratios"].values()),
            ]
            for row in sorted(rows, key=lambda row: row["mode"], reverse=True)
        ],
    )


if __name__ == "__main__":
    cyclopts.run(main)
