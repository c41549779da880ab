"""Tables and fits that take a moment."""

import numpy as np
import pandas as pd
import torch

from inverter import Training, fit, invert

LOOKBACK, HORIZON = 24, 6
PUBLISHED = "0.7,0.1,0.2"
# The prior takes longer than all the rest, so the tests that concern it ask for it.
QUICK = {"split": PUBLISHED, "epochs": 2, "max_batches": 6, "accelerator": "cpu", "prior": False}
# Enough to learn `sawteeth()`.
LEARNING = {"epochs": 4, "max_batches": 50, "batch_size": 16, "learning_rate": 1e-2}


def waves(rows=600, seed=0):
    """Three hourly columns in quite different units."""
    hours, noise = np.arange(rows), np.random.default_rng(seed).normal(size=(3, rows))
    columns = {
        "load": 500 + 100 * np.sin(2 * np.pi * hours / 24) + 10 * noise[0],
        "heat": 20 + 5 * np.cos(2 * np.pi * hours / 12) + noise[1],
        "drift": 0.01 * noise[2].cumsum(),
    }
    return pd.DataFrame(columns, pd.date_range("2025-01-01", periods=rows, freq="h", name="time"))


def sawteeth(rows=1200):
    """Four ramps of different periods, whose drops one shared linear model can't foresee."""
    return np.arange(rows)[:, None] / [9.3, 13.7, 17.1, 21.9] % 1


def shops(names=("north", "south", "east"), end="2023-06-30"):
    """Long and daily. Sales fall with the square of their own price, rise by half at a fair, and stop at Christmas."""
    days, frames = pd.date_range("2020-11-01", end), []
    for number, name in enumerate(names):
        random = np.random.default_rng(number)
        price = random.uniform(0.85, 1.15, len(days))
        event = random.choice(["", "Fair"], len(days), p=[0.9, 0.1])
        sales = 100 * 3**number * (1 + 0.3 * (days.day_of_week == 5)) * np.linspace(1, 2, len(days))
        sales *= np.where(event == "Fair", 1.5, 1) / price**2 * random.normal(1, 0.03, len(days))
        sales[(days.month == 12) & (days.day == 25)] = 0
        columns = {"day": days, "shop": name, "sales": sales, "price": price * 10 * (1 + number), "event": event}
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def commuters(days=120):
    """Hourly. A holiday takes away the two rush hours, and leaves the day's total as it is."""
    hours, random = pd.date_range("2024-01-01", periods=24 * days, freq="h"), np.random.default_rng(1)
    is_holiday = (random.random(days) < 0.1).repeat(24)
    trips = 100 + (60 * np.isin(hours.hour, [8, 17]) - 5) * ~is_holiday + random.normal(size=len(hours))
    return pd.DataFrame({"trips": trips, "holiday": is_holiday.astype(float)}, hours)


def quick_fit(data, attention="full", *, model=None, reading=None, **training):
    torch.manual_seed(0)
    shape = {"lookback": LOOKBACK, "horizon": HORIZON, "dim": 16, "heads": 2, "depth": 1} | (model or {})
    settings = Training(**(QUICK | training))
    return fit(invert(attention, **shape), data, training=settings, reading=reading)


def wind_farms(rows=2400):
    """The wind lowers the price five times as much in the last half as in the first. The draught's share stays."""
    random = np.random.default_rng(0)
    wind, load = random.normal(size=(2, rows))
    price = 40 - np.where(np.arange(rows) < rows / 2, 1, 5) * wind + 2 * load + 0.3 * random.normal(size=rows)
    columns = {"price": price, "draught": 3 * wind + 0.1 * random.normal(size=rows), "wind": wind, "load": load}
    return pd.DataFrame(columns, pd.date_range("2025-01-01", periods=rows, freq="h"))
