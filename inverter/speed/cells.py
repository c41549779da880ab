"""A cell is one back end at one variate count, in one setting. Here it is built, checked and timed."""

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import psutil
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inverter.adapt import BuiltIn, Mixer
from inverter.devices import CPU, DTYPES, autocast, choose_device, choose_precision
from inverter.errors import InverterError
from inverter.model import InvertedModel
from inverter.speed.flops import attention_flops, linear_flops
from inverter.speed.measure import Work, hardware, matmul, peak_bytes, repeat, seconds, training_step
from inverter.speed.models import build_models, label
from inverter.speed.settings import DEPTH, STEPS, Setting, Sweep
from inverter_variants.memory_efficient import NO_KERNEL

MATMUL = "matmul"
CHECKED_UP_TO = {"cpu": 4096, "cuda": 65_536}
TOLERANCE = {"fp32": 2e-3, "bf16": 5e-2, "fp16": 1e-2}
MOST_HOST_BYTES = 6 * 2**30

Runner = Callable[[Tensor], Tensor]


class CurveEnded(Exception):
    """A back end can't go on, for the reason in the message."""


class Kernel(nn.Module):
    """A built-in attention without projections, on stacked (batch, tokens, 3, heads, head size) q, k and v."""

    def __init__(self, layer: BuiltIn) -> None:
        super().__init__()
        self.variant, self.kernel = layer.variant, layer.kernel

    def forward(self, qkv: Tensor) -> Tensor:
        return self.kernel(*(x.transpose(1, 2) for x in qkv.unbind(2)))


class Cells:
    """Holds each back end's model, and its step at the current variate count, so that they can take turns."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.device = sweep, _device(sweep.accelerator)
        self.step_seconds = sweep.limits().step_seconds
        self.models: dict[str, InvertedModel] = {}
        self.subjects: dict[str, tuple[nn.Module, Runner]] = {}
        self.steps: dict[str, Work] = {}
        self.errors: dict[tuple[str, int, Setting], float | None] = {}
        self.setting: Setting | None = None
        self.matmul_flops = 0

    def describe(self, names: Sequence[str]) -> dict[str, Any]:
        """Build the models, and say what the run will be on and at which size."""
        self.models, size = build_models(names, self.sweep)
        # CUDA reports running out of memory. An operating system may kill the process instead, so stay well clear.
        memory = min(psutil.virtual_memory().available / 2, MOST_HOST_BYTES)
        if self.device.type == "cuda":
            memory = torch.cuda.get_device_properties(self.device).total_memory
        return {
            "device": str(self.device),
            "hardware": hardware(self.device),
            "precision": choose_precision("auto", self.device),
            "memory_bytes": memory,
            "size": size._asdict(),
            "labels": {name: label(name, model, size) for name, model in self.models.items()},
        }

    def begin(self, setting: Setting, threads: int) -> int:
        """Let go of the last count's steps. Gives the operations in the step named MATMUL."""
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        if setting != self.setting:
            self.setting, self.subjects = setting, {}
            self.steps[MATMUL], self.matmul_flops = matmul(setting.precision, self.device)
            if setting.compiled:
                torch.compiler.reset()
                torch._dynamo.config.recompile_limit = 256  # all back ends share one forward, and so its limit
        self.steps = {MATMUL: self.steps[MATMUL]}
        torch.cuda.empty_cache()
        return self.matmul_flops

    def prepare(self, name: str, variates: int, batch: int) -> dict[str, Any]:
        """Check a back end's output, warm its step up, and give all of its cell but the times."""
        setting = self.setting
        assert setting is not None
        if name not in self.subjects:
            self.subjects[name] = self._subject(name, setting)
        subject, runner = self.subjects[name]
        x = self._input(self.models[name], subject, setting, batch, variates)
        case = (name, variates, setting._replace(mode=""))  # training and inference are checked alike
        if case not in self.errors:
            self.errors[case] = _check(subject, runner, x, setting, variates <= CHECKED_UP_TO[self.device.type])
        step = _step(subject, runner, x, setting)
        step()  # warms up and compiles
        times: list[float] = []
        peak = peak_bytes(lambda: times.append(seconds(step, self.device)), self.device)
        if times[0] > 2 * self.step_seconds:
            raise CurveEnded(f"a step took over {self.step_seconds:g} s")
        flops = _flops(name, self.models[name], setting, variates)
        self.steps[name] = step
        return {
            "variates": variates,
            "batch": batch,
            "error": self.errors[case],
            "peak_bytes": peak,
            "flops": flops and batch * flops,
        }

    def time(self, name: str, span: float) -> list[float]:
        return repeat(self.steps[name], self.device, span)

    def _subject(self, name: str, setting: Setting) -> tuple[nn.Module, Runner]:
        if name == "xformers":
            if self.device.type != "cuda":
                raise CurveEnded("xformers has no CPU kernel")
            warnings.filterwarnings("error", NO_KERNEL)  # or `full` would be timed under its name
        if name not in self.models:  # in a process that took over from a lost one
            self.models |= build_models([name], self.sweep)[0]
        model = copy.deepcopy(self.models[name]).to(self.device)
        subject: nn.Module = model
        if setting.scope == "attention":
            mixer = next((part for part in model.modules() if isinstance(part, Mixer)), None)
            if mixer is None:
                raise CurveEnded("it has no attention to time")
            subject = Kernel(mixer) if isinstance(mixer, BuiltIn) else mixer
        return subject, torch.compile(subject, dynamic=True, fullgraph=model.built_in) if setting.compiled else subject

    def _input(self, model: InvertedModel, subject: nn.Module, setting: Setting, batch: int, variates: int) -> Tensor:
        sizes = model.architecture
        if isinstance(subject, Kernel):
            shape = (batch, variates, 3, sizes.heads, sizes.dim // sizes.heads)
            return torch.randn(shape, device=self.device, dtype=DTYPES[setting.precision])
        window = (sizes.lookback, variates) if setting.scope == "model" else (variates, sizes.dim)
        return torch.randn(batch, *window, device=self.device, dtype=model.head.weight.dtype)


def _device(accelerator: str) -> torch.device:
    device = choose_device(accelerator)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # events and memory counts go by the current one
        return device
    if device.type != "cpu" and accelerator != "auto":
        raise InverterError(f"Peak memory can be measured only on cpu and cuda, got the accelerator {accelerator!r}.")
    return CPU


@torch.no_grad()
def _check(subject: nn.Module, runner: Runner, x: Tensor, setting: Setting, compare: bool) -> float | None:
    """The relative error against eager fp32, in which a built-in is its explicit matrix times the values."""
    subject.eval()
    with autocast(x.device, setting.precision):
        got = runner(x)[:1].float()
    if not got.isfinite().all():
        raise CurveEnded("its output isn't finite")
    if not compare:
        return None
    reference = copy.deepcopy(subject)
    for part in reference.modules():
        if isinstance(part, BuiltIn | Kernel):
            _make_explicit(part)
    expected = reference(x[:1].float() if isinstance(subject, Kernel) else x[:1]).float()
    error = float((got - expected).norm() / expected.norm())
    if not error <= TOLERANCE[setting.precision]:
        raise CurveEnded(f"its output is {error:.1e} off the reference")
    return error


def _make_explicit(part: BuiltIn | Kernel) -> None:
    weights = part.variant.weights

    def explicit(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return torch.cat([weights(q, k, slice(row, row + 512)) @ v for row in range(0, q.shape[-2], 512)], dim=-2)

    part.kernel, part.variant = explicit, replace(part.variant, folded=None)


def _step(subject: nn.Module, runner: Runner, x: Tensor, setting: Setting) -> Work:
    def forward() -> Tensor:
        with autocast(x.device, setting.precision):
            return runner(x)

    subject.train(setting.mode == "train")
    if setting.mode == "infer":
        return torch.no_grad()(forward)
    if setting.scope == "model":
        target = torch.randn(len(x), STEPS, x.shape[2], device=x.device, dtype=x.dtype)
        return training_step(subject, lambda: F.mse_loss(forward(), target))
    x.requires_grad_()
    gradient = torch.randn_like(forward())
    return lambda: torch.autograd.grad(forward(), x, gradient)


def _flops(name: str, model: InvertedModel, setting: Setting, variates: int) -> int | None:
    flops = attention_flops(name, variates, model.architecture.dim, model.architecture.heads)
    if flops is None:
        return None
    if setting.scope == "model":
        flops = DEPTH * flops + linear_flops(model, variates)
    return flops * (3 if setting.mode == "train" else 1)
