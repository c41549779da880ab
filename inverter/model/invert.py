"""invert(): check the arguments and build the network."""

from numbers import Real

from inverter.adapt import Attention, make_blueprint
from inverter.errors import InverterError, require_count
from inverter.model.network import Architecture, InvertedModel
from inverter.seeding import building_device, seeded

MAX_STEPS = 8192


def invert(
    attention: Attention = "full",
    *,
    lookback: int,
    horizon: int,
    dim: int | None = None,
    heads: int | None = None,
    depth: int = 2,
    ff_dim: int | None = None,
    dropout: float = 0.0,
    patch: int | None = None,
    normalize: bool = True,
    linear_path: bool = True,
) -> InvertedModel:
    """Build a forecaster that makes each variate one token and runs `attention` across the variates.

    >>> import torch
    >>> model = invert("full", lookback=96, horizon=24)
    >>> model(torch.randn(2, 96, 7)).shape
    torch.Size([2, 24, 7])

    Args:
        attention: "full", "naive", "probsparse", "flow", "latent", "xformers" or "none"; a module; a factory that
            returns a module; or a kernel function `f(q, k, v)`.
        lookback: Time steps in.
        horizon: Time steps out.
        dim: The token width. By default a module's own width, and otherwise 128.
        heads: Heads of a built-in attention or a kernel: 4 by default, and 8 for "latent".
        depth: Blocks.
        ff_dim: The FFN's hidden width; `dim` by default.
        dropout: The rate on tokens and in the FFN. Attention weights get none.
        patch: Cut each variate into patches of this many steps, and attend along time as well.
        normalize: Standardise each variate's window, and undo that on the forecast.
        linear_path: Add a linear map from lookback to horizon. Without it, this is the paper's architecture.

    The new weights follow `torch.manual_seed`, and the random state is left as it was found.
    """
    sizes = {"lookback": lookback, "horizon": horizon, "depth": depth}
    optional = {"dim": dim, "heads": heads, "ff_dim": ff_dim, "patch": patch}
    for name, size in (sizes | {name: size for name, size in optional.items() if size is not None}).items():
        require_count(name, size)
    if max(lookback, horizon) > MAX_STEPS:
        raise InverterError(
            f"lookback and horizon are at most {MAX_STEPS}, got {lookback} and {horizon}. Resample to a coarser step."
        )
    if patch is not None and patch > lookback:
        raise InverterError(f"patch must be at most the lookback, got patch={patch} and lookback={lookback}.")
    if not isinstance(dropout, Real) or not 0 <= dropout < 1:
        raise InverterError(f"dropout must be at least 0 and below 1, got {dropout!r}.")

    with seeded(building_device(), seed=None):
        blueprint = make_blueprint(attention, dim, heads)
        architecture = Architecture(
            lookback=int(lookback),
            horizon=int(horizon),
            dim=int(blueprint.dim),
            heads=int(blueprint.heads),
            depth=int(depth),
            ff_dim=int(ff_dim or blueprint.dim),
            dropout=float(dropout),
            patch=None if patch is None else int(patch),
            normalize=bool(normalize),
            linear_path=bool(linear_path),
        )
        return InvertedModel(blueprint, architecture).to(device=blueprint.device, dtype=blueprint.dtype)
