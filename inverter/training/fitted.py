"""The one record of everything that a fit leaves behind."""

from dataclasses import dataclass
from typing import NamedTuple

from inverter.data import Reading
from inverter.data.schema import Schema
from inverter.data.span import Span
from inverter.errors import InverterError
from inverter.forecast.baselines import Baselines
from inverter.forecast.column_model import ColumnModel
from inverter.forecast.intervals import Intervals
from inverter.forecast.scores import Scores
from inverter.relations.anomalies.calibration import Detector
from inverter.training.settings import Training


class Validation(NamedTuple):
    """The error after one epoch, and how many windows it is the mean of."""

    mse: float
    windows: int


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """Plain data, which a model file holds whole. Each stage of a fit returns a new record with its part filled in.

    >>> fitted = forecaster.fitted
    >>> fitted.schema.names[:2], fitted.span.split, fitted.training.epochs
    (('a1', 'a2'), ChosenSplit(train=600, validation=0, test=0), 0)

    Attributes:
        network: The inverted model, with what is learned for each column.
        schema: The columns in their one order, with their scales and roles, and the step and the zone.
        span: The rows that the model has learned from. After `refit`, its split has only a training part.
        reading: The overrides that the data was read with.
        training: The settings of the last fit. None for a file of format 1, which doesn't hold them.
        release: The version of inverter that made the last fit.
        seasons: The table's periods in steps: none, one or two, the shorter first.
        context: How many rows of history the prior sees. At least the lookback.
        baselines: From `initialise`.
        history: From `train`: each epoch's validation error.
        intervals: From `calibrate`. None without a validation part.
        detector: From `calibrate`. None without a validation part, or with too few rows.
        scores: From `score`, and kept by `refit`. None without a test part, and for a file of format 1.
    """

    network: ColumnModel
    schema: Schema
    span: Span
    reading: Reading
    training: Training | None
    release: str
    seasons: tuple[float, ...]
    context: int
    baselines: Baselines | None = None
    history: tuple[Validation, ...] = ()
    intervals: Intervals | None = None
    detector: Detector | None = None
    scores: Scores | None = None

    @property
    def is_initialised(self) -> bool:
        """Whether `initialise` has run, in this fit or an earlier one, so that the record holds a usable model."""
        return self.baselines is not None

    def require_baselines(self) -> Baselines:
        """The baselines, which only a record that is initialised has. Any other is refused."""
        if self.baselines is None:
            raise InverterError("This record holds no fitted model yet. Run initialise first.")
        return self.baselines
