"""The rules for whatever the user leaves open: the lookback, the attention, the prior, the epochs and their pace."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from inverter.adapt import Attention
from inverter.data import Table
from inverter.data.split import ChosenSplit, Split
from inverter.data.windows import Windows
from inverter.errors import InverterError, option, require_count
from inverter.forecast.column_model import ColumnModel
from inverter.model import InvertedModel, invert
from inverter.model.architecture import Architecture
from inverter.seeding import building_device, seeded
from inverter.training.fitted import Fitted
from inverter.training.initialisation import is_trained
from inverter.training.sampler import MAX_RATE
from inverter.training.settings import Training

AUTO = "auto"
WIDE = 2048  # variates, above which exact attention is most of a fit's time
SHORTEST_LOOKBACK, LONGEST_LOOKBACK = 96, 336
FEWEST_WINDOWS = 100  # over all targets; fewer would only be learned by heart
FEWEST_EPOCHS, MOST_EPOCHS, ORIGINS_TO_SEE = 10, 30, 40_000
PATIENCE = 3  # epochs without a new best
PATIENT_STEPS = 60  # at the least, with the prior, whose good start hides a short epoch's progress


@dataclass(frozen=True)
class Outline:
    """A model that is still to be built, once the table shows what suits it."""

    attention: Attention
    horizon: int
    lookback: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # more arguments for invert()

    def __post_init__(self) -> None:
        require_count(option("horizon"), self.horizon)
        if self.lookback is not None:
            require_count(option("lookback"), self.lookback)

    @property
    def chooses_attention(self) -> bool:
        return isinstance(self.attention, str) and self.attention == AUTO

    def build(self, table: Table, split: Split, seasons: tuple[float, ...], seed: int) -> InvertedModel:
        attention = choose_attention(len(table.names)) if self.chooses_attention else self.attention
        lookback = self.lookback or choose_lookback(split, self.horizon, seasons)
        with seeded(building_device(), seed):
            return invert(attention, lookback=lookback, horizon=self.horizon, **self.options)


def starting_point(model: object, horizon: int | None, lookback: int | None) -> InvertedModel | Outline | Fitted:
    """What `fit` makes of its arguments. An attention becomes the outline of a model around it."""
    if isinstance(model, Outline):
        return model
    if isinstance(model, InvertedModel | Fitted):
        shape = (model.network.model if isinstance(model, Fitted) else model).architecture
        if horizon not in (None, shape.horizon) or lookback not in (None, shape.lookback):
            raise InverterError(
                f"This model has its own lookback of {shape.lookback} and horizon of {shape.horizon}. Leave those "
                'out, or fit "auto" or an attention in its place.'
            )
        return model
    is_other_model = isinstance(getattr(model, "architecture", None), Architecture)  # as from load_official
    if is_other_model or not (isinstance(model, str) or callable(model)):
        raise InverterError(
            f'fit takes "auto", an attention, a model from invert() or a Forecaster, got {type(model).__name__}.'
        )
    if horizon is None:
        raise InverterError('Say how many steps to forecast, as in fit("auto", data, horizon=12).')
    return Outline(model, horizon, lookback)


def choose_attention(variates: int) -> str:
    return "latent" if variates > WIDE else "full"


def choose_lookback(split: Split, horizon: int, seasons: tuple[float, ...]) -> int:
    """Two horizons, and each season that isn't too long, as far as that leaves most rows to be forecast in training."""
    lengths = [math.ceil(season) for season in seasons if season <= LONGEST_LOOKBACK]
    wanted = min(max(SHORTEST_LOOKBACK, 2 * horizon, *lengths), LONGEST_LOOKBACK)
    # On short data, a whole season is worth more than a few more windows.
    room = max([split.train // 3, *(length for length in lengths if length <= split.train // 2)])
    if not isinstance(split, ChosenSplit):  # its windows are whole
        room = min(room, split.train - horizon)
    return max(min(wanted, room), 1)


def choose_prior(start: InvertedModel | Outline, training: Training) -> bool:
    """Whoever sets both the lookback and the split is measuring a network, and a finished one is to stay as it is."""
    if isinstance(start, Outline):
        return start.lookback is None or training.split is None
    return training.split is None and not (is_trained(start) and training.epochs == 0)


def choose_epochs(windows: Windows, split: Split) -> int:
    """The most epochs. Short data gets more of them, since each is only a few steps."""
    if not isinstance(split, ChosenSplit):  # the published protocol's recipe
        return FEWEST_EPOCHS
    origins = len(windows.part(split, "train").origins)
    if origins * int(windows.is_target.sum()) < FEWEST_WINDOWS:
        return 0
    if not split.validation:  # nothing would stop a long run in time
        return FEWEST_EPOCHS
    return min(max(ORIGINS_TO_SEE // origins, FEWEST_EPOCHS), MOST_EPOCHS)


def choose_patience(network: ColumnModel, steps_per_epoch: int) -> int:
    """How many epochs in a row may fail to be the best."""
    return PATIENCE if network.correction is None else max(PATIENCE, PATIENT_STEPS // steps_per_epoch)


def choose_rate(network: ColumnModel, training: Training, usual: float) -> float:
    """With a leader, the highest learning rate: at a lower one, the attention may not find it in time."""
    has_leader = network.starter is not None and bool(network.starter.leaders.links)
    return MAX_RATE if has_leader and training.learning_rate is None else usual
