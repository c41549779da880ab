"""Other people's iTransformers, each set to the same width, depth and window."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

import torch
from torch import Tensor, nn

from inverter import invert
from inverter.speed.settings import DEPTH, DIM, HEADS, STEPS


@dataclass(frozen=True)
class Contestant:
    model: nn.Module
    forward: Callable[[Tensor], Tensor]
    work: str  # how its work differs from the paper's architecture


class Stock(nn.Module):
    """The paper's model from torch's own layers."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(DIM, HEADS, DIM, dropout, activation="gelu", batch_first=True)
        encoder = nn.TransformerEncoder(layer, DEPTH, nn.LayerNorm(DIM), enable_nested_tensor=False)
        self.layers = nn.Sequential(nn.Linear(STEPS, DIM), nn.Dropout(dropout), encoder, nn.Linear(DIM, STEPS))

    def forward(self, x: Tensor) -> Tensor:
        variance, mean = torch.var_mean(x, dim=1, keepdim=True, correction=0)
        scale = (variance + 1e-5).sqrt()
        return self.layers(((x - mean) / scale).mT).mT * scale + mean


def ours(attention: str, alike: bool) -> Contestant:
    if alike:
        model = invert(
            attention, lookback=STEPS, horizon=STEPS, dim=DIM, depth=DEPTH, heads=HEADS, dropout=0, linear_path=False
        )
    else:
        model = invert(attention, lookback=STEPS, horizon=STEPS, dim=DIM, depth=DEPTH)
    shape = model.architecture
    extra = ", a linear path" if shape.linear_path else ""
    return Contestant(
        model, model, f"{shape.heads} heads, dropout {shape.dropout:g} (none on attention weights){extra}"
    )


def stock(variates: int, alike: bool) -> Contestant:
    dropout = 0 if alike else 0.1
    model = Stock(dropout)
    return Contestant(model, model, f"{HEADS} heads, dropout {dropout:g} (also on attention weights)")


def neuralforecast(variates: int, alike: bool) -> Contestant:
    from neuralforecast.models import iTransformer

    dropout = 0 if alike else 0.1
    model = iTransformer(
        STEPS, STEPS, variates, hidden_size=DIM, n_heads=HEADS, e_layers=DEPTH, d_ff=DIM, dropout=dropout
    )
    work = f"version {version('neuralforecast')}, {HEADS} heads, dropout {dropout:g} (also on attention weights)"
    return Contestant(model, lambda x: model({"insample_y": x}), work)


def itransformer(variates: int, alike: bool) -> Contestant:
    from iTransformer import iTransformer

    model = iTransformer(
        num_variates=variates,
        lookback_len=STEPS,
        pred_length=STEPS,
        dim=DIM,
        depth=DEPTH,
        heads=HEADS,
        dim_head=DIM // HEADS,
        ff_mult=1,
        num_mem_tokens=0,
        num_residual_streams=1,
        use_reversible_instance_norm=True,
    )
    work = (
        f"version {version('iTransformer')}, {HEADS} heads, no dropout (its default), gated values and FFN; "
        "its memory tokens and extra residual streams are turned off"
    )
    return Contestant(model, model, work)


PEERS = {"nn.TransformerEncoder": stock, "neuralforecast": neuralforecast, "iTransformer": itransformer}
