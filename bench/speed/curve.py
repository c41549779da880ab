"""One back end in one setting, measured at growing variate counts until time or memory runs out."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.speed.flops import attention_flops, linear_flops
from bench.speed.measure import DEVICE, DTYPES, Work, autocast, peak_bytes, repeat, seconds, summary, training_step
from inverter import invert
from inverter.adapt import Mixer, resolve_attention
from inverter.adapt.projected import BuiltIn
from inverter.model import InvertedModel
from inverter_variants import ATTENTIONS

STEPS, DIM, HEADS, DEPTH = 96, 256, 8, 2
CHECKED_UP_TO = 65536 if DEVICE.type == "cuda" else 4096
TOLERANCE = {"fp32": 2e-3, "bf16": 5e-2, "fp16": 1e-2}


@dataclass(frozen=True)
class Setting:
    scope: str  # "model" or "attention"
    mode: str  # "train" or "infer"
    precision: str
    compiled: bool

    def __str__(self) -> str:
        return f"{self.scope}, {self.mode}, {self.precision}, {'compiled' if self.compiled else 'eager'}"


@dataclass(frozen=True)
class Limits:
    step_seconds: float
    cell_seconds: float
    memory_bytes: float
    tokens: int  # in a batch: a cell has max(1, tokens // variates) windows


class CurveEnded(Exception):
    pass


class Kernel(nn.Module):
    """A built-in attention without projections, on stacked (batch, tokens, 3, heads, head size) q, k and v."""

    def __init__(self, layer: BuiltIn) -> None:
        super().__init__()
        self.variant, self.kernel = layer.variant, layer.kernel

    def forward(self, qkv: Tensor) -> Tensor:
        return self.kernel(*(x.transpose(1, 2) for x in qkv.unbind(2)))


def run_curve(
    attention: str, setting: Setting, counts: list[int], limits: Limits, rate: float
) -> Iterator[dict[str, Any]]:
    """Yields cells, and raises CurveEnded with the reason if it stops short."""
    if attention == "xformers" and DEVICE.type != "cuda":
        raise CurveEnded("xformers has no CPU kernel, and its stand-in is `full`")
    torch.manual_seed(0)
    torch.compiler.reset()
    dim = DIM if attention in (*ATTENTIONS, "none") else None
    model = invert(
        resolve_attention(attention), lookback=STEPS, horizon=STEPS, dim=dim, heads=dim and HEADS, depth=DEPTH
    )
    subject = _subject(model.to(DEVICE), setting)
    runner: Callable[[Tensor], Tensor] = subject
    if setting.compiled:
        runner = torch.compile(subject, dynamic=True, fullgraph=model.built_in)
    cells: list[dict[str, Any]] = []
    for variates in counts:
        _require_room(cells, variates, limits)
        batch = max(1, limits.tokens // variates)
        x = _input(subject, model, setting, batch, variates)
        error = _check(subject, runner, x, setting)
        work = _work(subject, runner, x, setting)
        work()  # warms up, compiles, and makes the optimiser's state
        if seconds(work) > 2 * limits.step_seconds:
            raise CurveEnded(f"a step at {variates} took over {limits.step_seconds:g} s")
        timing = summary(repeat(work, limits.cell_seconds))
        flops = _flops(attention, model, setting, variates)
        cell = {"variates": variates, "batch": batch, "seconds": timing, "error": error}
        cell["variates_per_second"] = batch * variates / timing["median"]
        cell["peak_bytes"] = peak_bytes(work)
        cell["matmul_share"] = flops and batch * flops / timing["median"] / rate
        cells.append(cell)
        yield cell


def _subject(model: InvertedModel, setting: Setting) -> nn.Module:
    if setting.scope == "model":
        return model
    mixer = next((part for part in model.modules() if isinstance(part, Mixer)), None)
    if mixer is None:
        raise CurveEnded("it has no attention to time")
    return Kernel(mixer) if isinstance(mixer, BuiltIn) else mixer


def _input(subject: nn.Module, model: InvertedModel, setting: Setting, batch: int, variates: int) -> Tensor:
    if isinstance(subject, Kernel):
        return torch.randn(batch, variates, 3, HEADS, DIM // HEADS, device=DEVICE, dtype=DTYPES[setting.precision])
    shape = (STEPS, variates) if subject is model else (variates, model.architecture.dim)
    return torch.randn(batch, *shape, device=DEVICE)


def _require_room(cells: list[dict[str, Any]], variates: int, limits: Limits) -> None:
    """Extrapolate from the last two cells, so that the cell which would exhaust the machine never starts."""
    if len(cells) < 2:
        return
    before, last = cells[-2:]
    strides = math.log(variates / last["variates"], last["variates"] / before["variates"])

    def expected(old: float, new: float) -> float:
        return new * max(new / max(old, 1e-12), 1) ** strides

    if expected(before["seconds"]["median"], last["seconds"]["median"]) > limits.step_seconds:
        raise CurveEnded(f"a step at {variates} would take over {limits.step_seconds:g} s")
    if expected(before["peak_bytes"], last["peak_bytes"]) > limits.memory_bytes:
        raise CurveEnded(f"{variates} would take over {limits.memory_bytes / 2**30:.1f} GiB")


def _check(subject: nn.Module, runner: Callable[[Tensor], Tensor], x: Tensor, setting: Setting) -> float | None:
    """The relative error against eager fp32 in which a built-in is its explicit matrix times the values."""
    subject.eval()
    with torch.no_grad():
        with autocast(setting.precision):
            got = runner(x)[:1].float()
        if not got.isfinite().all():
            raise CurveEnded("its output isn't finite")
        if x.shape[2 if isinstance(subject, InvertedModel) else 1] > CHECKED_UP_TO:
            return None
        reference = copy.deepcopy(subject)
        for part in reference.modules():
            if isinstance(part, BuiltIn | Kernel):
                _make_explicit(part)
        expected = reference(x[:1].float())
    error = float((got - expected).norm() / expected.norm())
    if not error <= TOLERANCE[setting.precision]:
        raise CurveEnded(f"its output is {error:.1e} off the reference")
    return error


def _make_explicit(part: BuiltIn | Kernel) -> None:
    weights = part.variant.weights

    def explicit(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return torch.cat([weights(q, k, slice(row, row + 1024)) @ v for row in range(0, q.shape[-2], 1024)], dim=-2)

    part.kernel = explicit


def _work(subject: nn.Module, runner: Callable[[Tensor], Tensor], x: Tensor, setting: Setting) -> Work:
    def forward() -> Tensor:
        with autocast(setting.precision):
            return runner(x)

    subject.train(setting.mode == "train")
    if setting.mode == "infer":
        return torch.no_grad()(forward)
    if setting.scope == "model":
        return training_step(subject, lambda: F.mse_loss(forward(), x))
    x.requires_grad_()
    gradient = torch.randn_like(forward())
    return lambda: torch.autograd.grad(forward(), x, gradient)


def _flops(attention: str, model: InvertedModel, setting: Setting, variates: int) -> int | None:
    flops = attention_flops(attention, variates, DIM, HEADS)
    if flops is None:
        return None
    if setting.scope == "model":
        flops = DEPTH * flops + linear_flops(model, variates)
    return flops * (3 if setting.mode == "train" else 1)
