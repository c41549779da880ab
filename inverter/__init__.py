"""Turn any PyTorch attention layer into a multivariate time-series forecaster."""

from inverter.errors import InverterError
from inverter.model import invert

__all__ = ["InverterError", "invert"]
