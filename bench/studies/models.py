"""Models that exist only for a study. Each replaces the network between standardising a window and restoring it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from inverter.adapt import BuiltIn, make_blueprint
from inverter.model import InvertedModel, Standardised
from inverter.model.block import Residual, feedforward
from inverter_variants import ATTENTIONS


class Rewired(InvertedModel):
    """Runs `body`, (batch, variates, lookback) -> (batch, variates, horizon), on the library's training loop."""

    def __init__(self, like: InvertedModel, body: nn.Module) -> None:
        super().__init__(make_blueprint("none", like.architecture.dim, None), like.architecture)
        self.blocks = nn.ModuleList()
        self.body = body

    def predict(self, window: Standardised, offset: Tensor | None = None) -> Tensor:
        return self.body(window.series.float())


class TimeTokens(nn.Module):
    """The ordinary arrangement, from the same blocks: one token a time step, holding every variate."""

    def __init__(self, like: InvertedModel, variates: int) -> None:
        super().__init__()
        shape = like.architecture
        self.embed = nn.Sequential(nn.Linear(variates, shape.dim), like.dropout)
        self.position = nn.Parameter(0.02 * torch.randn(shape.lookback, shape.dim))
        self.blocks, self.norm = like.blocks, like.norm
        self.to_variates = nn.Linear(shape.dim, variates)
        self.to_horizon = nn.Linear(shape.lookback, shape.horizon)

    def forward(self, series: Tensor) -> Tensor:
        tokens = (self.embed(series.mT) + self.position)[:, None]
        for block in self.blocks:
            tokens = block(tokens)
        return self.to_horizon(self.to_variates(self.norm(tokens[:, 0])).mT)


class Transposed(nn.Module):
    """Runs a layer of width `dim` along the other axis of (batch, variates, dim) tokens."""

    def __init__(self, layer: nn.Module, variates: int, dim: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(variates, dim), layer, nn.Linear(dim, variates))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(tokens.mT).mT


def arrangement(like: InvertedModel, variates: int, across: str, along: str) -> nn.Module:
    """Variate tokens with "attention", "FFN" or "none" across the variates, and again along each token's time axis."""
    shape = like.architecture
    dim, dropout = shape.dim, shape.dropout

    def attention() -> nn.Module:
        return BuiltIn(ATTENTIONS["full"], dim, shape.heads)

    def turned(layer: nn.Module) -> nn.Module:
        return Residual(Transposed(layer, variates, dim), dim, dropout)

    across_layers: dict[str, Callable[[], nn.Module]] = {
        "attention": lambda: Residual(attention(), dim, dropout),
        "FFN": lambda: turned(nn.GELU()),
        "none": nn.Identity,
    }
    along_layers: dict[str, Callable[[], nn.Module]] = {
        "attention": lambda: turned(attention()),
        "FFN": lambda: feedforward(dim, shape.ff_dim, dropout),
        "none": nn.Identity,
    }
    blocks = (nn.Sequential(across_layers[across](), along_layers[along]()) for _ in range(shape.depth))
    return nn.Sequential(like.tokens.values, like.dropout, *blocks, like.norm, like.head)


class NeuralForecast(nn.Module):
    """One of NeuralForecast's models, at the study's width and depth where it has them."""

    def __init__(self, name: str, like: InvertedModel, variates: int) -> None:
        from neuralforecast import models

        super().__init__()
        shape = like.architecture
        transformer = {"hidden_size": shape.dim, "n_heads": shape.heads, "dropout": shape.dropout}
        options = {
            "DLinear": {},
            "PatchTST": transformer | {"encoder_layers": shape.depth, "linear_hidden_size": shape.ff_dim},
            "iTransformer": transformer | {"e_layers": shape.depth, "d_ff": shape.ff_dim, "n_series": variates},
        }
        self.model = getattr(models, name)(h=shape.horizon, input_size=shape.lookback, **options[name])

    def forward(self, series: Tensor) -> Tensor:
        if self.model.MULTIVARIATE:
            return self.model({"insample_y": series.mT.contiguous()}).mT
        return self.model({"insample_y": series.flatten(0, 1)[..., None]}).reshape(*series.shape[:2], -1)
