"""inverter's speed beside other iTransformers, interleaved in one run."""

import sys
from pathlib import Path
from typing import Any

import cyclopts
import torch
import torch.nn.functional as F

from bench.speed.curve import DEPTH, DIM, HEADS, STEPS
from bench.speed.flops import attention_flops, linear_flops
from bench.speed.measure import DEVICE, Work, matmul, seconds, summary, training_step
from bench.speed.rivals import PEERS, Contestant, ours
from bench.store import RESULTS, markdown, write_json
from inverter import Training
from inverter.forecast.devices import autocast

BATCHES = {21: 32, 321: 8, 862: 4}


def main(*, rounds: int = 15, out: Path = RESULTS / f"peers-{DEVICE.type}.json") -> None:
    """Time a training step (forward, MSE, backward, fused Adam for everyone) and inference.

    Args:
        rounds: How often each contestant takes its turn. A ratio is the median of the rounds' ratios.
        out: The JSON file.
    """
    results = {}
    for alike, title in ((True, "Like for like"), (False, "Default settings")):
        rows = []
        for variates, batch in BATCHES.items():
            field = _contestants(variates, alike)
            x = torch.randn(batch, STEPS, variates, device=DEVICE)
            rows += [
                _race(field, x, mode, "fp32" if alike else Training().precision, rounds) for mode in ("train", "infer")
            ]
        own_precision = "bf16" if rows[0]["autocast"] else "fp32"
        described = [
            [
                name,
                f"{sum(p.numel() for p in one.model.parameters()):,}",
                own_precision if name == "inverter" else "fp32",
                one.work,
            ]
            for name, one in field.items()
        ]
        results[title] = {"contestants": described, "rows": rows}
        print(f"\n## {title}, eager\n\n{markdown(['model', 'parameters', 'precision', 'work'], described)}\n")
        print("Each peer's time as a multiple of inverter's, with quartiles:\n")
        print(_table(rows), flush=True)
    write_json(out, results)


def _contestants(variates: int, alike: bool) -> dict[str, Contestant]:
    field = {"inverter": ours(variates, alike)}
    for name, build in PEERS.items():
        try:
            field[name] = build(variates, alike)
        except ImportError as error:
            print(f"Skipped {name}: {error}. It comes with pip install '.[peers]'.", file=sys.stderr)
    for contestant in field.values():
        contestant.model.to(DEVICE)
    return field


def _race(field: dict[str, Contestant], x: torch.Tensor, mode: str, precision: Any, rounds: int) -> dict[str, Any]:
    works = {name: _work(one, x, mode, precision if name == "inverter" else "fp32") for name, one in field.items()}
    works["matmul"], operations = matmul("fp32")
    times: dict[str, list[float]] = {name: [] for name in works}
    for turn in range(-2, rounds * (4 if x.shape[2] < 100 else 1)):  # the first two warm up
        names = list(works)
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            taken = seconds(works[name])
            if turn >= 0:
                times[name].append(taken)

    own, product = times.pop("inverter"), times.pop("matmul")
    batch, _, variates = x.shape
    flops = DEPTH * (attention_flops("full", variates, DIM, HEADS) or 0) + linear_flops(
        field["inverter"].model, variates
    )
    flops *= batch * (3 if mode == "train" else 1)
    with autocast(DEVICE, precision):
        reduced = torch.is_autocast_enabled(DEVICE.type)
    return {
        "variates": variates,
        "batch": batch,
        "mode": mode,
        "autocast": reduced,
        "seconds": summary(own),
        "matmul_share": summary([flops / a / (operations / b) for a, b in zip(own, product, strict=True)])["median"],
        "ratios": {name: summary([b / a for a, b in zip(own, theirs, strict=True)]) for name, theirs in times.items()},
    }


def _work(contestant: Contestant, x: torch.Tensor, mode: str, precision: Any) -> Work:
    def forward() -> torch.Tensor:
        with autocast(DEVICE, precision):
            return contestant.forward(x)

    contestant.model.train(mode == "train")
    if mode == "infer":
        return torch.no_grad()(forward)
    return training_step(contestant.model, lambda: F.mse_loss(forward(), x))


def _table(rows: list[dict[str, Any]]) -> str:
    header = ["step", "variates x batch", "inverter, ms", "of fp32 matmul", *rows[0]["ratios"]]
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
