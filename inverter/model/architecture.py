"""The settings of a network: what invert() accepts, and the record of them that a model keeps."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

from inverter.errors import InverterError, require_count

MAX_STEPS = 8192

Order = Literal["auto", "content", "given"]


@dataclass(frozen=True)
class Architecture:
    """invert()'s arguments, apart from the attention and its call, with every default filled in."""

    lookback: int
    horizon: int
    dim: int
    heads: int
    depth: int
    ff_dim: int
    dropout: float
    patch: int | None
    normalize: bool
    linear_path: bool
    order: Order
    residual: bool
    feedforward: bool


def check_arguments(
    lookback: int, horizon: int, depth: int, dropout: float, order: str, **optional_sizes: int | None
) -> None:
    """Refuse what no network can be built from, before any time goes into the layer."""
    sizes = {"lookback": lookback, "horizon": horizon, "depth": depth}
    sizes |= {name: size for name, size in optional_sizes.items() if size is not None}
    for name, size in sizes.items():
        require_count(name, size)
    if max(lookback, horizon) > MAX_STEPS:
        raise InverterError(
            f"lookback and horizon are at most {MAX_STEPS}, got {lookback} and {horizon}. Resample to a coarser step."
        )
    if sizes.get("patch", 0) > lookback:
        raise InverterError(f"patch must be at most the lookback, got patch={sizes['patch']} and lookback={lookback}.")
    if not isinstance(dropout, Real) or not 0 <= dropout < 1:
        raise InverterError(f"dropout must be at least 0 and below 1, got {dropout!r}.")
    if order not in get_args(Order):
        raise InverterError(f"order must be one of {', '.join(get_args(Order))}, got {order!r}.")
