"""Turn any PyTorch attention layer into a multivariate time-series forecaster."""

from importlib import import_module
from typing import TYPE_CHECKING

from inverter.errors import InverterError
from inverter.version import __version__

if TYPE_CHECKING:
    from inverter import testing, variants
    from inverter.backtesting import backtest, compare
    from inverter.data import Reading
    from inverter.forecaster import Forecaster, fit, load
    from inverter.model import invert
    from inverter.storage.official import load_official
    from inverter.training import Training
else:
    # invert() needs no pandas, and the command line must be able to catch Ctrl-C before torch is imported.
    _LAZY = {
        "backtest": "backtesting",
        "compare": "backtesting",
        "Forecaster": "forecaster",
        "fit": "forecaster",
        "invert": "model",
        "load": "forecaster",
        "load_official": "storage.official",
        "Reading": "data",
        "Training": "training",
    }

    def __getattr__(name: str) -> object:
        if name in ("testing", "variants"):
            return import_module(f"inverter.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'inverter' has no attribute {name!r}")
        return getattr(import_module(f"inverter.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Forecaster",
    "InverterError",
    "Reading",
    "Training",
    "__version__",
    "backtest",
    "compare",
    "fit",
    "invert",
    "load",
    "load_official",
    "testing",
    "variants",
]
