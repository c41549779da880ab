"""invert(): check the arguments and build the network."""

from inverter.adapt import Attention, Blueprint, Call, make_blueprint
from inverter.errors import InverterError, option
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
    call: Call | None = None,
    residual: bool | None = None,
    feedforward: bool | None = None,
) -> InvertedModel:
    """Build a forecaster that makes each variate one token and runs `attention` across the variates.

    >>> import torch
    >>> model = invert("full", lookback=96, horizon=24)
    >>> model(torch.randn(2, 96, 7)).shape
    torch.Size([2, 24, 7])

    Args:
        attention: "full", "naive", "probsparse", "flow", "latent", "xformers" or "none"; a module, from one layer to
            a whole encoder; a factory that returns a module; or a kernel function `f(q, k, v)`.
        lookback: Time steps in.
        horizon: Time steps out.
        dim: The token width. By default a module's own width, and otherwise 128.
        heads: Heads of a built-in attention, a kernel or a factory that takes them: 4 by default, and 8 for "latent".
            A module has its own.
        depth: Blocks.
        ff_dim: The FFN's hidden width; `dim` by default. Not for a layer that has an FFN of its own.
        dropout: The rate on tokens and in the FFN. Attention weights get none, and a module keeps its own rates.
        patch: Cut each variate into patches of this many steps, and attend along time as well.
        normalize: Standardise each variate's window, and undo that on the forecast.
        linear_path: Add a linear map from lookback to horizon. Without it, this is the paper's architecture.
        order: The order in which a third-party layer gets the variates. "given" keeps the input's, for a layer that
            uses it. "content" sorts them, so that permuting them only permutes the forecast. "auto" is "content"
            for tensors, and the table's order under `fit`.
        call: How to call a layer of your own, if that can't be worked out: a function `call(layer, x)` that maps
            (batch, tokens, width) to the same shape, such as `lambda layer, x: layer(x, x, x)[0]`.
        residual: Whether your layer adds its input to its output itself. If not, it is run as norm(x + layer(x)).
            By default, this is measured.
        feedforward: Whether your layer has an FFN of its own. If not, one follows it. By default, this is measured.

    The new weights follow `torch.manual_seed`, and the random state is left as it was found.
    """
    check_arguments(lookback, horizon, depth, dropout, order, dim=dim, heads=heads, ff_dim=ff_dim, patch=patch)
    for name, stated in {"residual": residual, "feedforward": feedforward}.items():
        if stated is not None and not isinstance(stated, bool):
            raise InverterError(f"{name} says whether the layer has its own: True, False or None, got {stated!r}.")

    with seeded(building_device(), seed=None):
        blueprint = make_blueprint(attention, dim, heads, call=call, residual=residual, feedforward=feedforward)
        _require_effect(blueprint, heads if patch is None else None, ff_dim)  # attention along time takes any heads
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
            residual=blueprint.has_residual,
            feedforward=blueprint.has_feedforward,
        )
        return build_network(blueprint, architecture)


def build_network(blueprint: Blueprint, architecture: Architecture) -> InvertedModel:
    """A new network, on the device and in the precision that its layer needs."""
    return InvertedModel(blueprint, architecture).to(device=blueprint.device, dtype=blueprint.dtype)


def _require_effect(blueprint: Blueprint, heads: int | None, ff_dim: int | None) -> None:
    """Refuse a size that the layer would overrule."""
    if ff_dim is not None and blueprint.has_feedforward:
        raise InverterError(
            f"{blueprint.name} has an FFN of its own, so {option('ff_dim', ff_dim)} would do nothing. Leave it out and "
            f"build the layer with that width. If it has no FFN, pass {option('feedforward', False)}."
        )
    if heads is not None and blueprint.own_heads and heads not in blueprint.own_heads:
        raise InverterError(
            f"{blueprint.name} has {blueprint.own_heads[0]} heads of its own, so {option('heads', heads)} would do "
            "nothing. Leave it out and build the layer with that many."
        )
