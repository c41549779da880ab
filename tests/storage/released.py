"""The model files that stand for those which users hold, and what is asked of each.

Never regenerate a released file, its data or its results, and never change the layers below.
"""

from pathlib import Path

import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn

FIXTURES = Path(__file__).parent.parent / "forecast" / "fixtures"
HORIZON = 6


class Neighbours(nn.Module):
    """Each token attends to itself and the two beside it, so the order of the variates matters."""

    def __init__(self, dim=16):
        super().__init__()
        self.qkv, self.out = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)

    def forward(self, x):
        position = torch.arange(x.shape[1])
        near = (position[:, None] - position).abs() <= 1
        return self.out(F.scaled_dot_product_attention(*self.qkv(x).chunk(3, dim=-1), attn_mask=near))


class Gated(nn.Module):
    """A residual and a gate, but no FFN. Release 0.1.0 took it for a whole block, and added none."""

    def __init__(self, dim=16):
        super().__init__()
        self.qkv, self.gate, self.out = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim), nn.Linear(dim, dim)

    def forward(self, x):
        return x + self.out(F.silu(self.gate(x)) * F.scaled_dot_product_attention(*self.qkv(x).chunk(3, dim=-1)))


class Fourier(nn.Module):
    """A whole block. Release 0.1.0 added a second residual and FFN."""

    def __init__(self, dim=16):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(dim), nn.Linear(dim, dim), nn.Linear(dim, dim)

    def forward(self, x):
        x = self.norm(x + torch.fft.fft2(x).real)
        return x + self.down(F.gelu(self.up(x)))


LAYERS = {
    "calendar": None,
    "known": None,
    "patches": None,
    "neighbours": Neighbours,
    "gated": Gated,
    "fourier": Fourier,
}


def plant():
    """Hourly, with gaps, a weekly cycle and two planned columns. The columns are not in the order of their names."""
    return pd.read_csv(FIXTURES / "plant.csv", index_col=0, parse_dates=True).tz_convert("Europe/Berlin")


def results(forecaster, case):
    """Everything that a user can ask of the model, as tables."""
    data = plant()
    if case == "known":
        data.loc[data.index[-HORIZON:], ["steam", "load", "zinc", "flow"]] = None
    other = data.drop(columns="zinc").assign(Spare=2 * data["load"], extra=data["flow"] ** 2).iloc[:, ::-1]
    scores = forecaster.evaluate(plant())
    figures = {"mse": scores.mse, "coverage": scores.coverage, "windows": scores.windows}
    figures |= {name: errors.mse for name, errors in scores.baselines.items()}
    return {
        "forecast": forecaster.forecast(data, level=90),
        "forecast of other columns": forecaster.forecast(other, level=80),
        "scores": pd.DataFrame([figures]),
        "relations": forecaster.relations(data),
        "anomaly scores": forecaster.detect(data[-200:])[["score"]][-40:],
    }
