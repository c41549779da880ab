"""A copy of the layer under test, run so that two calls differ only by their input."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from inverter.adapt import Attention, clone, make_blueprint
from inverter.adapt.adapters import KernelAdapter
from inverter.adapt.blueprint import identify
from inverter.adapt.convention import Call
from inverter.adapt.factory import Make, choose_sizes
from inverter.adapt.guards import enter_training
from inverter.adapt.probe import Probe, gap
from inverter.adapt.recognise import Recognised
from inverter.errors import InverterError
from inverter.model import InvertedModel
from inverter.model.architecture import require_room
from inverter.seeding import seeded
from inverter.testing.cases import Case
from inverter_variants import ATTENTIONS

# Where these functions take their rate of dropout, by position and by keyword.
RATE_ARGUMENTS = {"dropout": (1, "p"), "dropout_": (1, "p"), "scaled_dot_product_attention": (4, "dropout_p")}
RATE_NAME = re.compile(r"drop(out)?(_p|_prob|_rate)?$")
SAME_FUNCTION = 0.2  # even bfloat16 is closer than this to float64


def require_attention(attention: Attention, dim: int | None, heads: int | None, call: Call | None) -> None:
    """Refuse what is the caller's mistake, as against a fault of the layer."""
    require_room(dim=dim, heads=heads)
    if not callable(attention):
        make_blueprint(attention, dim, heads, call=call)


def identify_bare(
    attention: Attention, dim: int | None, heads: int | None, call: Call | None
) -> tuple[str, Make, Recognised]:
    """`identify`, with a built-in's kernel treated as anybody else's."""
    require_attention(attention, dim, heads, call)
    if attention == "none":
        raise InverterError("'none' stands for no attention, so it has no kernel. Name another, such as 'naive'.")
    layer = attention if callable(attention) else ATTENTIONS[str(attention)].kernel
    return identify(layer, choose_sizes(dim, heads), call=call)


class Trial(NamedTuple):
    """The tensors of one call. Tokens lie along the last axis but one.

    In training, the gradients are those of `(output * direction).sum()`.
    """

    inputs: Tensor  # the tokens, or q, k and v stacked
    direction: Tensor
    training: bool
    seed: int = 0

    def permuted(self, order: Tensor) -> "Trial":
        return self._replace(inputs=self.inputs[..., order, :], direction=self.direction[..., order, :])


class Results(NamedTuple):
    """What a call gave, in float64 on the CPU. In eval the gradients are None."""

    output: Tensor
    to_inputs: Tensor | None = None
    to_weights: Tensor | None = None  # all in one vector

    def permuted(self, order: Tensor) -> "Results":
        to_inputs = None if self.to_inputs is None else self.to_inputs[..., order, :]
        return Results(self.output[..., order, :], to_inputs, self.to_weights)


@dataclass(frozen=True)
class Subject:
    """An adapted layer, a kernel without our projections, or a whole model, in one precision. Use under `probing`."""

    name: str
    module: Any  # a copy, in eval mode
    dim: int
    usual_count: int  # one that it is known to take
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def of(cls, name: str, probe: Probe) -> Self:
        return cls(name, probe.adapter, probe.adapter.dim, probe.count, probe.device, probe.dtype)

    @property
    def is_kernel(self) -> bool:
        return isinstance(self.module, KernelAdapter)

    @property
    def is_model(self) -> bool:
        return isinstance(self.module, InvertedModel)

    def trial(self, case: Case) -> Trial:
        inputs = self._values(case)
        direction = self._values(Case(case.count, case.batch, seed=case.seed + 1))
        if self.is_kernel:
            direction = direction[0]
        # Rounded here, so that a reference in another precision gets the same numbers.
        return Trial(inputs.to(self.dtype), direction.to(self.dtype), case.training)

    def _values(self, case: Case) -> Tensor:
        if self.is_kernel:
            return case.qkv(self.module.heads, self.dim // self.module.heads)
        return case.tokens(self.dim)

    def run(self, trial: Trial, gradients: bool = True) -> Results:
        inputs = trial.inputs.to(self.device, self.dtype, copy=True)
        with seeded(self.device, trial.seed):
            if not trial.training:
                return Results(_plain(self._call(self.module, inputs)))
            module = self._in_training()
            with torch.enable_grad():
                with _NoDropout():
                    output = self._call(module, inputs.requires_grad_(gradients))
                if not gradients:
                    return Results(_plain(output))
                return Results(_plain(output), *_gradients(output, trial.direction, inputs, module))

    def _call(self, module: Any, inputs: Tensor) -> Tensor:
        if self.is_kernel:
            return module.attend(*inputs.unbind())
        return module(inputs.mT).mT if self.is_model else module(inputs)

    def _in_training(self) -> nn.Module:
        """A new copy for each call, since a call in training may change a layer.

        Dropout is off. It falls on tokens by their place, so it would hide whatever else does.
        """
        module = clone(self.module).train()
        enter_training(module)
        for part in module.modules():
            for name in _dropout_rates(part):
                setattr(part, name, 0.0)
        return module

    def in_float64(self) -> "Subject | None":
        """The same function with next to no rounding. None if the layer or its device can't do that."""
        if self.dtype == torch.float64:
            return None
        trial = self.trial(Case(self.usual_count))
        with suppress(Exception):
            wide = replace(self, module=clone(self.module).double(), dtype=torch.float64)
            if gap(self.run(trial).output, wide.run(trial).output) < SAME_FUNCTION:
                return wide
        return None

    def dtypes_used(self, trial: Trial) -> set[torch.dtype]:
        """Those that it computes in. Many layers take their softmax in float32, whatever they are given."""
        with _DtypeWatch() as watch, suppress(Exception):  # compiled code may refuse to be watched
            self.run(trial, gradients=False)
        return {self.dtype, *watch.seen}

    def epsilon(self, trial: Trial) -> float:
        """The relative size of one rounding error."""
        used = self.dtypes_used(trial)
        if self.device.type == "cuda" and self.dtype == torch.float32:
            used.add(torch.float16)  # a kernel may multiply in TF32, which has as few digits
        return max(torch.finfo(dtype).eps for dtype in used)


def _dropout_rates(part: nn.Module) -> list[str]:
    """The attributes that hold one. A fused kernel may be handed it where `_NoDropout` doesn't see."""
    if "Dropout" in type(part).__name__ and hasattr(part, "p"):
        return ["p"]
    return [name for name, value in vars(part).items() if isinstance(value, float) and RATE_NAME.search(name)]


def _plain(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().double()


def _gradients(output: Tensor, direction: Tensor, inputs: Tensor, module: Any) -> tuple[Tensor, Tensor | None]:
    if not output.requires_grad:
        return _plain(torch.zeros_like(inputs)), None
    weights = [weight for weight in module.parameters() if weight.requires_grad and weight.is_floating_point()]
    to_inputs, *to_weights = torch.autograd.grad(output, [inputs, *weights], direction.to(output), allow_unused=True)
    if to_inputs is None:
        to_inputs = torch.zeros_like(inputs)
    reached = [_plain(gradient).flatten() for gradient in to_weights if gradient is not None]
    return _plain(to_inputs), torch.cat(reached) if reached else None


class _NoDropout(TorchFunctionMode):
    """For a rate that is written in the call, and is no attribute of the layer."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name in RATE_ARGUMENTS:
            position, keyword = RATE_ARGUMENTS[name]
            if len(args) > position:
                args = (*args[:position], 0.0, *args[position + 1 :])
            else:
                kwargs = kwargs | {keyword: 0.0}
        return func(*args, **kwargs)


class _DtypeWatch(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[torch.dtype] = set()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.is_floating_point():
            self.seen.add(result.dtype)
        return result
