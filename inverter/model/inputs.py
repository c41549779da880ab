"""What the bare model takes: a window, and beside it the variates' identities and extra series."""

from torch import Tensor

from inverter.errors import InverterError


def check_window(x: Tensor, lookback: int) -> None:
    _require_floats(x, "a floating-point tensor")
    if x.ndim != 3 or x.shape[1] != lookback or x.shape[0] == 0 or x.shape[2] == 0:
        raise InverterError(f"Expected a shape (batch, {lookback}, variates), none empty, got {tuple(x.shape)}.")


def check_identities(identities: Tensor, x: Tensor, dim: int) -> None:
    _require_floats(identities, "identities as a floating-point tensor, such as the rows of an nn.Embedding")
    batch, _, variates = x.shape
    fits_batch = identities.ndim == 2 or (identities.ndim == 3 and identities.shape[0] in (1, batch))
    if not fits_batch or identities.shape[-2:] != (variates, dim):
        raise InverterError(
            f"Expected identities of shape ({variates}, {dim}) or ({batch}, {variates}, {dim}): one vector of the "
            f"model's width for each variate of x. Got {tuple(identities.shape)}."
        )


def check_extra(extra: Tensor, x: Tensor) -> None:
    _require_floats(extra, "extra as a floating-point tensor")
    batch, lookback, _ = x.shape
    if extra.ndim != 3 or extra.shape[:2] != (batch, lookback):
        raise InverterError(
            f"Expected extra of shape ({batch}, {lookback}, series): the windows and the steps of x. "
            f"Got {tuple(extra.shape)}."
        )


def _require_floats(given: object, expected: str) -> None:
    if not isinstance(given, Tensor) or not given.is_floating_point():
        got = given.dtype if isinstance(given, Tensor) else type(given).__name__
        raise InverterError(f"Expected {expected}, got {got}.")
