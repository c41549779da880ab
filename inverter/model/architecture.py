"""The settings of a network: what invert() accepts, and the record of them that a model keeps."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

import psutil

from inverter.errors import LARGEST_SIZE, InverterError, option, require_count

MAX_STEPS = 8192
MAX_DEPTH = MAX_HEADS = 1024
USUAL_DIM = 128
BYTES_PER_WEIGHT = 24  # in training: itself, its gradient, Adam's two moments, its average and its best value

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
    require_room(**sizes)
    if sizes.get("patch", 0) > lookback:
        raise InverterError(f"patch must be at most the lookback, got patch={sizes['patch']} and lookback={lookback}.")
    if not isinstance(dropout, Real) or not 0 <= dropout < 1:
        raise InverterError(f"dropout must be at least 0 and below 1, got {dropout!r}.")
    if order not in get_args(Order):
        raise InverterError(f"order must be one of {', '.join(get_args(Order))}, got {order!r}.")


def require_room(**sizes: int | None) -> None:
    """Refuse sizes, by invert()'s names, whose network would use up the machine's memory."""
    given = {name: size for name, size in sizes.items() if size is not None}
    for name, size in given.items():
        most = {"depth": MAX_DEPTH, "heads": max(MAX_HEADS, given.get("dim", 1))}.get(name, LARGEST_SIZE)
        require_count(option(name), size, maximum=most)
    depth, lookback, horizon = (int(given.get(name, 1)) for name in ("depth", "lookback", "horizon"))
    dim = int(given.get("dim", USUAL_DIM))  # a layer's own width isn't known yet
    patches = lookback // int(given.get("patch", lookback))
    weights = depth * dim * (4 * dim + 2 * int(given.get("ff_dim", dim))) + dim * (lookback + patches * horizon)
    needed, memory = weights * BYTES_PER_WEIGHT, psutil.virtual_memory().total
    if needed > memory:
        raise InverterError(
            f"A network of {weights:,} weights takes {needed / 1e9:,.0f} GB to train, and this machine has "
            f"{memory / 1e9:,.0f} GB. Give a smaller {option('dim')}, {option('ff_dim')} or {option('depth')}."
        )
