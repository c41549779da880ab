"""invert(): check the arguments and build the network."""

from inverter.adapt import Attention, make_blueprint
from inverter.model.architecture import Architecture, Order, check_arguments
from inverter.model.network import InvertedModel
from inverter.seeding import building_device, seeded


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
    order: Order = "auto",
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
        order: The order in which a third-party layer gets the variates. "given" keeps the input's, for a layer that
            uses it. "content" sorts them, so that permuting them only permutes the forecast. "auto" is "content"
            for tensors, and the table's order under `fit`.

    The new weights follow `torch.manual_seed`, and the random state is left as it was found.
    """
    check_arguments(lookback, horizon, depth, dropout, order, dim=dim, heads=heads, ff_dim=ff_dim, patch=patch)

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
            order=order,
        )
        return InvertedModel(blueprint, architecture).to(device=blueprint.device, dtype=blueprint.dtype)
