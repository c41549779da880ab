"""Telling whether a loaded layer is the one that was trained. Two-head weights fit a four-head layer without error."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from inverter.adapt import Mixer
from inverter.adapt.copies import clone
from inverter.model import InvertedModel
from inverter.model.network import evaluating
from inverter_variants.precision import without_autocast

BUILT_IN_TOKENS = 64  # enough for probsparse to differ from full
KEPT_ROWS = 16
TOLERANCE = 2e-3  # of the outputs' spread: room for another machine's rounding


def record(model: InvertedModel, variates: int) -> dict[str, Tensor]:
    """An input and the attention's output for it. A third-party layer gets the count that it was trained at."""
    count = BUILT_IN_TOKENS if model.built_in else variates
    tokens = torch.randn(1, count, model.architecture.dim, generator=torch.Generator().manual_seed(0)).half()
    return {"input": tokens, "output": next(_outputs(model, tokens))}


def replays(model: InvertedModel, recorded: dict[str, Tensor]) -> bool:
    expected = recorded["output"]
    return any(
        output.shape == expected.shape and (output - expected).norm() <= TOLERANCE * expected.norm()
        for output in _outputs(model, recorded["input"])
    )


def _outputs(model: InvertedModel, tokens: Tensor) -> Iterator[Tensor]:
    """On the CPU in fp32, because each GPU draws other random numbers and rounds in its own way. Then as it is.

    The second serves a layer that runs only on a GPU, and a file that was recorded there.
    """
    # The layers themselves, because a forecast may depend on them too faintly to show a difference.
    mixers = nn.ModuleList(part for part in model.modules() if isinstance(part, Mixer))
    try:
        with _exact_products():
            portable = _output(clone(mixers).cpu().float(), tokens.float())
    except Exception:  # somebody else's layer can fail in any way, and a real fault fails again below
        pass
    else:
        yield portable
    yield _output(mixers, tokens.to(model.head.weight))


def _output(mixers: nn.ModuleList, tokens: Tensor) -> Tensor:
    with evaluating(mixers), without_autocast(tokens):
        outputs = [mixer(tokens)[0, :KEPT_ROWS] for mixer in mixers]
    return torch.cat(outputs).float().cpu() if outputs else torch.zeros(0)


@contextmanager
def _exact_products() -> Iterator[None]:
    """torch.set_float32_matmul_precision, which people call for TF32, lets some CPUs round as well."""
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    usual, products.fp32_precision = products.fp32_precision, "ieee"
    try:
        yield
    finally:
        products.fp32_precision = usual
