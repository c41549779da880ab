"""The tables, and the windows on which every model forecasts them."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

# The shortest calendar cycle of each step.
SEASONS = {"5min": 288, "10min": 144, "hour": 24, "day": 7, "month": 12, "quarter": 4}
STEPS = {
    "air_passengers": "month",
    "car_sales": "month",
    "carparts": "month",
    "tourism_regions": "quarter",
    "fred_md": "month",
    "madrid_transport": "day",
    "nn5_daily": "day",
    "m4_hourly": "hour",
    "nyc_taxi": "hour",
    "los_speed": "5min",
    "exchange_rate": "day",
    "AirQualityUCI": "hour",
    "beijing_air": "hour",
    "weather": "10min",
    "PEMS08": "5min",
    "bike_hourly": "hour",
    "pollution": "hour",
}
TARGETS = {"bike_hourly": ("users",), "pollution": ("pm2.5",)}
KNOWN = {"bike_hourly": ("holiday", "workingday")}  # its weather was measured, not forecast
PRICES = ("price_actual", "price_regular", "discount")

GENERAL = tuple(STEPS)
STALLION = ("stallion", "stallion_no_prices")
FEV = ("hospital", "epf_be", "epf_de", "epf_fr", "epf_np", "epf_pjm", "ETT_1H", "ETT_15T")
TASKS = GENERAL + STALLION + FEV


@dataclass(frozen=True)
class Task:
    """A table and its windows. Columns that are neither targets nor known are inputs up to the cutoff."""

    frame: pd.DataFrame  # steps by columns, with NaN where a value is missing
    horizon: int
    season: int
    cutoffs: tuple[int, ...]  # the first row of each window
    targets: tuple[str, ...]
    known: tuple[str, ...] = ()
    items: tuple[tuple[str, ...], ...] = ()  # each series' columns, where the source has several side by side
    long: bool = False  # the source is a long table, and columns here are named "ID COLUMN"

    def given(self, cutoff: int) -> pd.DataFrame:
        """All that a model may see: the rows before the cutoff, and then the known columns over the horizon."""
        past = self.frame.iloc[:cutoff]
        if not self.known:
            return past
        return pd.concat([past, self.frame.iloc[cutoff : cutoff + self.horizon][list(self.known)]])

    def without_known(self) -> "Task":
        items = tuple(tuple(name for name in item if name not in self.known) for item in self.items)
        return replace(self, frame=self.frame.drop(columns=list(self.known)), known=(), items=items)

    def validation(self) -> "Task":
        """Without the test rows, and with as many windows before them as leave half of the rest as history."""
        rows = self.cutoffs[0]
        windows = min(len(self.cutoffs), rows // 2 // self.horizon)
        return replace(self, frame=self.frame.iloc[:rows], cutoffs=last_windows(rows, self.horizon, windows))


def load_task(name: str, folder: Path, validation: bool = False) -> Task:
    """One of TASKS. Raises FileNotFoundError if the folder lacks its file."""
    if name in GENERAL:
        task = general_task(_read(name, folder), SEASONS[STEPS[name]], TARGETS.get(name, ()), KNOWN.get(name, ()))
    elif name in STALLION:
        task = _stallion(folder) if name == "stallion" else _stallion(folder).without_known()
    else:
        task = _fev(name, folder)
    return task.validation() if validation else task


def general_task(frame: pd.DataFrame, season: int, targets: tuple[str, ...] = (), known: tuple[str, ...] = ()) -> Task:
    """The horizon, the columns and the windows, all by rule. Without `targets`, every column is one."""
    horizon = min(season * math.ceil(8 / season), 48)  # the fewest whole seasons that span 8 steps, up to 48 steps
    if not targets:
        # The peers' time grows with rows times columns, so long tables keep fewer columns.
        most = 12 if len(frame) > 5000 else 24 if len(frame) > 200 else 256
        frame = frame.iloc[:, np.linspace(0, frame.shape[1] - 1, min(most, frame.shape[1])).round().astype(int)]
        targets = tuple(frame.columns)
    # Narrow tables need more windows for a steady figure. Short ones must leave rows for validation windows too.
    wanted = min(max(math.ceil(72 / len(targets)), 6), 16)
    windows = min(wanted, len(frame) // 3 // horizon)
    return Task(frame, horizon, season, last_windows(len(frame), horizon, windows), targets, known)


def last_windows(rows: int, horizon: int, count: int) -> tuple[int, ...]:
    return tuple(range(rows - count * horizon, rows, horizon))


def find(stem: str, folder: Path) -> Path:
    for path in sorted(folder.rglob(f"{stem}.*")):
        return path
    raise FileNotFoundError(f"no {stem} file in {folder}")


def _fev(name: str, folder: Path) -> Task:
    if name == "hospital":
        frame = _read(name, folder)
        items = tuple((column,) for column in frame.columns)
        return Task(frame, 12, 12, last_windows(len(frame), 12, 4), tuple(frame.columns), items=items)
    if name.startswith("epf"):
        frame = _read(name, folder)
        return Task(frame, 24, 24, last_windows(len(frame), 24, 20), ("price",), tuple(frame.columns.drop("price")))
    stem, horizon, season = ("ETTh", 168, 24) if name == "ETT_1H" else ("ETTm", 96, 96)
    stations = [_read(f"{stem}{number}", folder).add_suffix(f"_{number}") for number in (1, 2)]
    frame = pd.concat(stations, axis=1, sort=True)
    cutoffs = last_windows(len(frame), horizon, 20)
    return Task(frame, horizon, season, cutoffs, tuple(frame.columns), items=tuple(tuple(s.columns) for s in stations))


def _stallion(folder: Path) -> Task:
    rows = pd.read_parquet(find("stallion", folder))
    series = [
        group.set_index("date")[["volume", *PRICES]].add_prefix(f"{agency} {sku} ")
        for (agency, sku), group in rows.groupby(["agency", "sku"], observed=True)
    ]
    frame = pd.concat(series, axis=1, sort=True)
    items = tuple(tuple(one.columns) for one in series)
    targets, known = tuple(item[0] for item in items), tuple(name for item in items for name in item[1:])
    return Task(frame, 6, 12, last_windows(len(frame), 6, 1), targets, known, items, long=True)


def _read(name: str, folder: Path) -> pd.DataFrame:
    """With pandas, not our reader: all models get the same clean table, and it stays the same as the reader changes."""
    path = find(name, folder)
    if name == "exchange_rate":
        return pd.read_csv(path, header=None).add_prefix("rate_")
    if name in ("m4_hourly", "nyc_taxi", "los_speed"):
        return pd.read_csv(path)
    if name == "AirQualityUCI":
        frame = pd.read_csv(path, sep=";", decimal=",").dropna(how="all").dropna(how="all", axis=1)
        times = pd.to_datetime(frame.pop("Date") + " " + frame.pop("Time"), format="%d/%m/%Y %H.%M.%S")
        return frame.set_index(times.rename("date")).replace(-200, np.nan)
    if name == "pollution":
        frame, parts = pd.read_csv(path), ["year", "month", "day", "hour"]
        return frame.set_index(pd.to_datetime(frame[parts]).rename("date")).drop(columns=["No", *parts])
    frame = pd.read_csv(path, index_col=0, parse_dates=True)
    if name == "weather":
        return frame[~frame.index.duplicated()].asfreq("10min").replace(-9999, np.nan)
    return frame
