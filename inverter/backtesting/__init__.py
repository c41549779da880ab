"""Loops over fits: `backtest` over past cut-offs, and `compare` over attentions and seeds."""

from inverter.backtesting.accuracy import Backtest
from inverter.backtesting.comparing import compare
from inverter.backtesting.ranking import Comparison
from inverter.backtesting.rolling import backtest

__all__ = ["Backtest", "Comparison", "backtest", "compare"]
