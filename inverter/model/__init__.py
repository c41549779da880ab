"""Tensors only: invert() and the network that it builds."""

from inverter.model.invert import invert
from inverter.model.network import Architecture, InvertedModel
from inverter.model.window import Window

__all__ = ["Architecture", "InvertedModel", "Window", "invert"]
