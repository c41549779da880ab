"""Tensors only: invert() and the network that it builds."""

from inverter.model.architecture import Architecture
from inverter.model.invert import invert
from inverter.model.network import InvertedModel
from inverter.model.standardise import Standardised

__all__ = ["Architecture", "InvertedModel", "Standardised", "invert"]
