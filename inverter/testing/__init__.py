"""Checks for the author of an attention layer: how the layer behaves alone, and what invert() does about it."""

from inverter.testing.attention import assert_attention, check_attention
from inverter.testing.report import Finding, Report

__all__ = ["Finding", "Report", "assert_attention", "check_attention"]
