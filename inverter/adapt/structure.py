"""Whether a layer already has the residual and the FFN that a block would give it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from inverter.adapt.copies import clone
from inverter.adapt.probe import Probe

ACTIVATIONS = frozenset({"relu", "relu6", "leaky_relu", "prelu", "gelu", "silu", "mish", "hardswish", "glu", "tanh"})
FAINT = 1e-3


class _ActivationWatch(TorchFunctionMode):
    seen = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        # With an axis for heads, it is an attention's feature map.
        if getattr(func, "__name__", "").rstrip("_") in ACTIVATIONS and isinstance(result, Tensor) and result.ndim < 4:
            self.seen = True
        return result


def find_structure(probe: Probe) -> tuple[bool, bool]:
    """(has a residual, has an FFN too). With its matrices all but zero, only a residual lets the input through."""
    faded = clone(probe.adapter)
    matrices = [weight for weight in faded.parameters() if weight.squeeze().ndim > 1]
    if not matrices or faded.convention.is_kernel:
        return False, False
    for weight in matrices:
        weight.copy_(FAINT * torch.randn_like(weight) * weight.shape[-1] ** -0.5)
    tokens = probe.tokens()
    with _ActivationWatch() as watch:
        output = faded(tokens)
    given, passed = ((x - x.mean(dim=1)).flatten().float() for x in (tokens, output))
    has_residual = bool(F.cosine_similarity(given, passed, dim=0) > 0.6 and passed.norm() > 0.05 * given.norm())
    return has_residual, has_residual and watch.seen
