"""Any attention layer -> one interface."""

from inverter.adapt.blueprint import Attention, make_blueprint
from inverter.adapt.mixer import Blueprint, Mixer
from inverter.adapt.resolve import resolve_attention

__all__ = ["Attention", "Blueprint", "Mixer", "make_blueprint", "resolve_attention"]
