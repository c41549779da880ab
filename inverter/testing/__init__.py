"""Tests for the author of an attention layer.

`check_attention` reports how a layer behaves and what invert() does about it, and `assert_attention` is that report as
a test. `assert_equivariant` searches for an input on which the layer goes wrong. It and the `strategies` that it draws
from need hypothesis.
"""

from importlib import import_module

from inverter.testing.attention import assert_attention, check_attention
from inverter.testing.cases import Case
from inverter.testing.equivariance import assert_equivariant
from inverter.testing.report import Finding, Report

__all__ = ["Case", "Finding", "Report", "assert_attention", "assert_equivariant", "check_attention"]


def __getattr__(name: str) -> object:
    if name == "strategies":  # only on demand, since hypothesis is an extra
        return import_module("inverter.testing.strategies")
    raise AttributeError(f"module 'inverter.testing' has no attribute {name!r}")
