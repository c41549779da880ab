"""Tensors only: invert() and the network that it builds."""

from inverter.model.invert import invert
from inverter.model.network import Architecture, InvertedModel
from inverter.model.standardise import Standardised

__all__ = ["Architecture", "InvertedModel", "Standardised", "invert"]
