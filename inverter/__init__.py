"""Turn any PyTorch attention layer into a multivariate time-series forecaster."""

from importlib import import_module
from typing import TYPE_CHECKING

from inverter import variants
from inverter.errors import InverterError
from inverter.model import invert
from inverter.version import __version__

if TYPE_CHECKING:
    from inverter import testing
    from inverter.data import Reading
    from inverter.forecaster import Forecaster, fit, load
    from inverter.storage.official import load_official
    from inverter.training import Training
else:
    # invert() needs none of these, and most bring in pandas.
    _LAZY = {
        "Forecaster": "forecaster",
        "fit": "forecaster",
        "load": "forecaster",
        "load_official": "storage.official",
        "Reading": "data",
        "Training": "training",
    }

    def __getattr__(name: str) -> object:
        if name == "testing":
            return import_module("inverter.testing")
        if name not in _LAZY:
            raise AttributeError(f"module 'inverter' has no attribute {name!r}")
        return getattr(import_module(f"inverter.{_LAZY[name]}"), name)


__all__ = [
    "Forecaster",
    "InverterError",
    "Reading",
    "Training",
    "__version__",
    "fit",
    "invert",
    "load",
    "load_official",
    "testing",
    "variants",
]
