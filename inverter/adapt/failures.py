"""What went wrong with each way of calling a layer, and the refusal that says so."""

import re
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from torch.overrides import TorchFunctionMode

from inverter.adapt.adapters import TokenCountError
from inverter.adapt.convention import EMBEDS, Convention, parameters_of
from inverter.adapt.masks import Mask
from inverter.adapt.probe import Probe, probing
from inverter.errors import InverterError, cause, option

MOST_SHOWN = 8
ROTARY = re.compile(r"rotary|rope|freqs|position_embeddings|^cos$")


class Failure(NamedTuple):
    operations: int  # that ran before it, to tell how far the call got
    detail: str


class Failures:
    """One failure for each call and each line of code at which it fails."""

    def __init__(self) -> None:
        self._seen: dict[object, dict[object, Failure]] = {}  # by call, whatever its mask, and then by origin
        self.mask: Mask | None = None  # one that the layer took, but that could not be shown to be open
        self.token_count: TokenCountError | None = None  # the first call that changed the number of tokens

    def note(self, convention: Convention, dim: int, count: int, error: Exception, probe: Probe | None) -> None:
        if isinstance(error, TokenCountError):
            self.token_count = self.token_count or error
        seen = self._seen.setdefault((convention.keyword, convention.inputs, convention.takes, convention.gives), {})
        if _origin(error) not in seen:
            detail = f"{convention}: with {count} tokens of width {dim}, {cause(error)}"
            seen[_origin(error)] = Failure(_operations(probe), detail)

    def refusal(self, name: str, layer: Callable[..., Any], called: bool) -> InverterError:
        """Shows for each call the failure that came latest in it: the earlier ones are about a count or a width."""
        if self.token_count is not None:
            return changes_the_count(name, self.token_count)
        furthest = [max(seen.values(), key=lambda failure: failure.operations) for seen in self._seen.values()]
        tried = "".join(f"\n  {failure.detail}" for failure in furthest[:MOST_SHOWN])
        problem = f"The call that was given fails on {name}" if called else f"Can't work out how to call {name}"
        return InverterError(
            f"{problem}. Tried:{tried or ' nothing, as no convention fits its signature.'}\n"
            f"{self._hint(layer)}Give {option('invert.call')} a function call(layer, x) that maps (batch, tokens, "
            "width) to the same shape, as docs/layers.md shows. If only the width is wrong, pass "
            f"{option('invert.dim')}. If it runs only on a GPU, move it there first."
        )

    def _hint(self, layer: Callable[..., Any]) -> str:
        names = [parameter.name for parameter in parameters_of(layer) or []]
        if self.mask is not None:
            return f"It runs with a mask as {self.mask.names[0]}, but no value was seen to open or close that mask. "
        if EMBEDS in names:
            return "Of a model with a head or a decoder, pass the encoder alone. "
        if rotary := next(filter(ROTARY.search, names), None):
            return f'It may need rotary angles as {rotary}: see "Rotary angles" in docs/layers.md. '
        return ""


def _origin(error: Exception) -> tuple[type, tuple[int, ...]]:
    """Where an error came from. Its message would differ with every size."""
    return type(error), tuple(line for _, line in traceback.walk_tb(error.__traceback__))[-3:]


def changes_the_count(name: str, error: TokenCountError) -> InverterError:
    return InverterError(
        f"{name} returns {error.returned} tokens for {error.given}, but each token is a variate and must come back. "
        f"Build it without pooling or distilling, or give {option('invert.call')} a function call(layer, x) that "
        "returns one token for each: for a Perceiver, with x as its queries."
    )


def _operations(probe: Probe | None) -> int:
    if probe is None:
        return 0
    with probing(probe.device), _Counter() as counter, suppress(Exception):
        probe.adapter(probe.tokens())
    return counter.calls


class _Counter(TorchFunctionMode):
    calls = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.calls += 1
        return func(*args, **(kwargs or {}))
