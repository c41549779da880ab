"""Any attention that `invert` takes, as a model of NeuralForecast."""

from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from inverter.adapt import Attention
from inverter.model import invert

try:
    from neuralforecast.common._base_model import BaseModel
    from neuralforecast.core import MODEL_FILENAME_DICT
    from neuralforecast.losses.pytorch import MAE
except ModuleNotFoundError as error:
    raise ImportError('This needs NeuralForecast: pip install "inverter-torch[neuralforecast]"') from error

DEFAULTS = {
    "valid_loss": None,
    "learning_rate": 1e-3,
    "max_steps": 1000,
    "val_check_steps": 100,
    "batch_size": 32,
    "valid_batch_size": None,
    "windows_batch_size": 32,
    "inference_windows_batch_size": 32,
    "start_padding_enabled": False,
    "scaler_type": "standard",  # so that large series don't decide the loss, and covariates need no scaling
}


class Inverter(BaseModel):
    """The network of `invert`, trained by NeuralForecast with any of its losses. It has no prior.

    >>> from neuralforecast.losses.pytorch import MQLoss
    >>> model = Inverter(h=12, input_size=48, n_series=7, attention=nn.MultiheadAttention, loss=MQLoss(level=[80]))

    Args:
        h: Time steps to forecast.
        input_size: Time steps of history.
        n_series: How many series the data has. Each is one token.
        attention: Whatever `invert` takes.
        options: More arguments for `invert`, such as `dim` and `depth`.
        loss: A point, quantile or distribution loss of NeuralForecast. By default, MAE.
        settings: The arguments that all of NeuralForecast's models take, such as `max_steps` and `futr_exog_list`.
    """

    MULTIVARIATE = True

    def __init__(
        self,
        h: int,
        input_size: int,
        n_series: int,
        attention: Attention = "full",
        options: dict[str, Any] | None = None,
        loss: nn.Module | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(h=h, input_size=input_size, n_series=n_series, loss=loss or MAE(), **(DEFAULTS | settings))
        # The series always come in one order. A distribution's parameters aren't in the data's units.
        usual: dict[str, Any] = {"order": "given", "normalize": not self.loss.is_distribution_output}
        outputs = h * self.loss.outputsize_multiplier
        self.model = invert(attention, lookback=self.input_size, horizon=outputs, **usual | (options or {}))
        features = (self.input_size + h) * self.futr_exog_size + self.input_size * self.hist_exog_size
        features += self.stat_exog_size
        self.covariates = nn.Linear(features, self.model.architecture.dim) if features else None

    def forward(self, windows_batch: dict[str, Tensor]) -> Tensor:
        history = windows_batch["insample_y"].masked_fill(windows_batch["insample_mask"] == 0, torch.nan)
        offsets = None
        if self.covariates is not None:  # each series' own go into its token
            by_time = [windows_batch[key] for key in ("futr_exog", "hist_exog") if windows_batch[key] is not None]
            parts = [rearrange(part, "batch feature time series -> batch series (feature time)") for part in by_time]
            if self.stat_exog_size:
                parts.append(windows_batch["stat_exog"].expand(len(history), -1, -1))
            offsets = self.covariates(torch.cat(parts, dim=-1))
        forecast = self.model(history, identities=offsets)
        forecast = forecast.masked_fill(history.isnan().all(dim=1, keepdim=True), 0)  # a series that hasn't begun
        # DistributionLoss splits the last axis by parameter, and the other losses by series.
        by_parameter = self.loss.domain_map == getattr(self.loss, "_domain_map", None)
        last_axis = "(output series)" if by_parameter else "(series output)"
        return rearrange(forecast, f"batch (step output) series -> batch step {last_axis}", step=self.h)


MODEL_FILENAME_DICT["inverter"] = Inverter  # NeuralForecast saves and loads only the models in this list
