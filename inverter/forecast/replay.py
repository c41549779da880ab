"""Telling whether a loaded layer is the one that was trained. Two-head weights fit a four-head layer without error."""

import torch
from torch import Tensor

from inverter.adapt import Mixer
from inverter.model import InvertedModel
from inverter.model.network import evaluating

BUILT_IN_TOKENS = 64  # enough for probsparse to differ from full
KEPT_ROWS = 16
TOLERANCE = 2e-3  # of the outputs' spread: room for another device's rounding


def record(model: InvertedModel, variates: int) -> dict[str, Tensor]:
    """An input and the attention's output for it. A third-party layer gets the count that it was trained at."""
    count = BUILT_IN_TOKENS if model.built_in else variates
    tokens = torch.randn(1, count, model.architecture.dim, generator=torch.Generator().manual_seed(0)).half()
    output = _output(model, tokens)
    return {"input": tokens, "output": output}


def replays(model: InvertedModel, recorded: dict[str, Tensor]) -> bool:
    output, expected = _output(model, recorded["input"]), recorded["output"]
    return output.shape == expected.shape and bool((output - expected).norm() <= TOLERANCE * expected.norm())


def _output(model: InvertedModel, tokens: Tensor) -> Tensor:
    # The layers themselves, because a forecast may depend on them too faintly to show a difference.
    mixers = [part for part in model.modules() if isinstance(part, Mixer)]
    with evaluating(model):
        outputs = [mixer(tokens.to(model.head.weight))[0, :KEPT_ROWS] for mixer in mixers]
    return torch.cat(outputs).float().cpu() if outputs else torch.zeros(0)
