"""The settings of a fit, its stages, and the one record that they fill. `inverter.fit` runs the stages in turn.

>>> from inverter import Forecaster, invert
>>> from inverter.data import read_table
>>> from inverter.data.synthetic import two_groups
>>> model, table = invert(lookback=24, horizon=6, dim=16), read_table(two_groups(600))
>>> fitted, windows = prepare(model, table, Training(epochs=1, max_batches=2))
>>> for stage in (initialise, train, calibrate, score, refit):
...     fitted = stage(fitted, windows)
>>> Forecaster(fitted).forecast(table).shape
(6, 10)
"""

from inverter.training.fitted import Fitted
from inverter.training.preparation import prepare
from inverter.training.refitting import refit
from inverter.training.settings import Training
from inverter.training.stages import calibrate, initialise, score, train

__all__ = ["Fitted", "Training", "calibrate", "initialise", "prepare", "refit", "score", "train"]
