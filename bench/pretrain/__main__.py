"""Pretrain the prior: `python -m bench.pretrain`. Run it again after a stop, and it goes on from its last round."""

import itertools
import time
from pathlib import Path

import cyclopts
import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

from bench.pretrain.windows import Group, groups
from inverter.prior.network import Prior, scaled
from inverter.prior.outlook import quantiles

STEPS_PER_ROUND, GROUPS_PER_STEP, GROUP_SIZE = 200, 8, 192
LEVELS = torch.tensor([0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97])
MEAN_WEIGHT = 0.03
MUON_RATE, ADAM_RATE, WARMUP_STEPS = 0.004, 0.001, 100


def main(*, rounds: int = 46, seed: int = 0, out: Path = Path("prior.safetensors")) -> None:
    """Train the prior on generated series, and write its weights.

    Args:
        rounds: Each is 200 steps on new series, and ends with a checkpoint beside `out`.
        seed: Of the first weights and of every series.
        out: The weights' file. The package's own is inverter/prior/weights.safetensors.
    """
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)  # long exponential means are full of tiny numbers, which are slow
    prior = Untrained()
    optimisers = _optimisers(prior)
    checkpoint = out.with_suffix(".checkpoint")
    progress = {"rounds": rounds, "seed": seed, "done": 0, "seconds": 0.0}
    if checkpoint.exists():
        progress = _resume(checkpoint, prior, optimisers, rounds, seed)

    for number in range(int(progress["done"]), rounds):
        begun = time.process_time()
        loss = _train_round(prior, optimisers, np.random.default_rng([seed, number]), number, rounds)
        progress |= {"done": number + 1, "seconds": progress["seconds"] + time.process_time() - begun}
        states = [prior.state_dict(), *(optimiser.state_dict() for optimiser in optimisers)]
        torch.save((progress, states), checkpoint.with_suffix(".part"))
        checkpoint.with_suffix(".part").replace(checkpoint)
        print(
            f"round {number + 1} of {rounds}: loss {loss:.4f}, {progress['seconds'] / 60:.1f} CPU-minutes", flush=True
        )

    weights = {name: weight.half() for name, weight in prior.state_dict().items()}
    save_file(weights, out, metadata={name: str(round(progress[name])) for name in ("rounds", "seed", "seconds")})


class Untrained(Prior):
    """Starts as an even mix of levels and profiles."""

    def __init__(self) -> None:
        super().__init__()
        with torch.no_grad():
            self.head.weight *= 0.02
            self.head.bias.zero_()

    def encode(self, features: Tensor) -> Tensor:
        with torch.autocast("cpu"):  # much faster, on a processor that has bfloat16
            return super().encode(features)


def loss_of(prior: Prior, group: Group) -> Tensor:
    """The quantile loss and a little of the mean's squared error, each in units of the window's own uncertainty.

    So easy series count as much as hard ones. The unit doesn't depend on the outcome, which keeps the score proper.
    """
    outlook = prior(group.history, group.floor, group.seasons, group.steps)
    levels = quantiles(outlook, LEVELS).clamp(min=group.floor[:, None])
    with torch.no_grad():
        scale = scaled(group.history, group.floor).scale
        spread = (levels[..., -2] - levels[..., 1]) / 2 + (outlook.mean - levels[..., 4]).abs()
        unit = spread.mean(dim=0) + 0.02 * scale
        unit = torch.where(scale > 0, unit, torch.inf)  # a constant is repeated, whatever the network says
    errors = (group.target[..., None] - levels) / unit[:, None]
    pinball = 2 * torch.maximum(errors * LEVELS, errors * (LEVELS - 1)).mean(dim=-1)
    miss = (group.target - outlook.mean) / unit
    loss = pinball + MEAN_WEIGHT * F.huber_loss(miss, torch.zeros_like(miss), reduction="none", delta=20)
    # The value is capped so that the printed figure is steady. The gradient is the true one.
    return (loss - loss.detach() + loss.detach().clamp(max=5)).mean()


def _train_round(
    prior: Prior, optimisers: list[torch.optim.Optimizer], random: np.random.Generator, number: int, rounds: int
) -> float:
    drawn = groups(random, STEPS_PER_ROUND * GROUPS_PER_STEP, GROUP_SIZE)
    total = 0.0
    for step in range(number * STEPS_PER_ROUND, (number + 1) * STEPS_PER_ROUND):
        left = 1 - step / (rounds * STEPS_PER_ROUND)
        share = min((step + 1) / WARMUP_STEPS, 1, left / 0.7)
        for group in itertools.islice(drawn, GROUPS_PER_STEP):
            loss = loss_of(prior, group) / GROUPS_PER_STEP
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(prior.parameters(), 1.0, error_if_nonfinite=True)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = share * optimiser.defaults["lr"]
            optimiser.step()
            optimiser.zero_grad()
    return total / STEPS_PER_ROUND


def _optimisers(prior: Prior) -> list[torch.optim.Optimizer]:
    inner = {name: each for name, each in prior.named_parameters() if each.ndim == 2 and not name.startswith("head")}
    rest = [each for name, each in prior.named_parameters() if name not in inner]
    return [
        torch.optim.Muon(inner.values(), lr=MUON_RATE, weight_decay=0.02, momentum=0.9),
        torch.optim.AdamW(rest, lr=ADAM_RATE, betas=(0.9, 0.98), weight_decay=0.01, fused=True),
    ]


def _resume(path: Path, prior: Prior, optimisers: list[torch.optim.Optimizer], rounds: int, seed: int) -> dict:
    progress, states = torch.load(path)
    if (progress["rounds"], progress["seed"]) != (rounds, seed):
        raise SystemExit(f"{path} is of a run with other settings. Delete it, or choose another --out.")
    prior.load_state_dict(states[0])
    for optimiser, state in zip(optimisers, states[1:], strict=True):
        optimiser.load_state_dict(state)
    return progress


if __name__ == "__main__":
    cyclopts.run(main)
