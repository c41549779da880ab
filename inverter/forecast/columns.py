"""The columns that a model was trained on, and matching another table's columns to them by name."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch

from inverter.data import Table
from inverter.data.names import match_names, name_key, quoted, require_names
from inverter.data.scaling import column_statistics
from inverter.data.split import Split
from inverter.data.windows import Windows
from inverter.errors import InverterError
from inverter.forecast.calendar import wall_clock

log = logging.getLogger("inverter")


@dataclass(frozen=True)
class Matched:
    """A table lined up with a model. Everything but `table` is in the windows' order, which follows the names."""

    table: Table
    windows: Windows
    names: list[str]
    mean: np.ndarray
    scale: np.ndarray

    @property
    def targets(self) -> list[str]:
        """The columns to forecast, in the table's order."""
        wanted = {name for name, target in zip(self.names, self.windows.is_target.tolist(), strict=True) if target}
        return [name for name in self.table.names if name in wanted]


@dataclass(frozen=True)
class Columns:
    """A column's id is its place in `names` plus one. Id 0 stands for any other name."""

    names: list[str]
    mean: np.ndarray
    scale: np.ndarray
    targets: list[str]  # empty: every column that isn't known in advance
    known: list[str]

    @classmethod
    def of(cls, table: Table, split: Split, targets: Sequence[str], known: Sequence[str]) -> "Columns":
        targets, known = _spelt_as(table.names, targets, "--target"), _spelt_as(table.names, known, "--known")
        if both := set(targets) & set(known):
            raise InverterError(f"{quoted(sorted(both))} can't be both a target and known in advance.")
        if len(known) == len(table.names):
            raise InverterError("Every column is known in advance, so there is nothing to forecast.")
        mean, scale = column_statistics(table.values, *accumulate(split))
        return cls(list(table.names), mean, scale, targets, known)

    @cached_property
    def ids(self) -> dict[str, int]:
        """Numbered in the order of the names, so that the order of the columns changes nothing."""
        return {name: place for place, name in enumerate(sorted(self.names), start=1)}

    def is_target(self, name: str | None) -> bool:
        return name in self.targets if self.targets else name not in self.known

    def match(self, table: Table, lookback: int, horizon: int, zone: str | None = None) -> Matched:
        own = [None if place is None else self.names[place] for place in match_names(table.names, self.names)]
        self._report(table, own)
        id_of, place_of = self.ids, {name: place for place, name in enumerate(self.names)}
        order = sorted(range(len(own)), key=lambda column: (id_of.get(own[column] or "", 0), table.names[column]))
        seen = [own[column] for column in order]

        values = table.values[:, order]
        mean, scale = np.empty(len(order)), np.empty(len(order))
        unseen = np.array([name is None for name in seen])
        places = [place_of[name] for name in seen if name is not None]
        mean[~unseen], scale[~unseen] = self.mean[places], self.scale[places]
        mean[unseen], scale[unseen] = column_statistics(values[:, unseen], len(values))
        values -= mean
        values /= scale
        series = torch.full((len(order), len(values) + horizon), torch.nan, dtype=torch.float64)
        series[:, : len(values)] = torch.from_numpy(values.T)

        windows = Windows(
            series=series,
            ids=torch.tensor([id_of.get(name or "", 0) for name in seen]),
            is_target=torch.tensor([self.is_target(name) for name in seen]),
            known=torch.tensor([seen.index(name) for name in self.known], dtype=torch.int64),
            clock=None if table.times is None else wall_clock(table.index(0, len(values) + horizon), zone),
            lookback=lookback,
            horizon=horizon,
            complete=bool(np.isfinite(values).all()),
        )
        if not windows.is_target.any():
            wanted = [name for name in self.names if self.is_target(name)]
            raise InverterError(f"The model forecasts {quoted(wanted)}, and the data has only {quoted(table.names)}.")
        return Matched(table, windows, [table.names[column] for column in order], mean, scale)

    def _report(self, table: Table, own: list[str | None]) -> None:
        present = set(own)
        if lacking := [name for name in self.known if name not in present]:
            raise InverterError(f"The model needs the known covariate {quoted(lacking)}, which the data lacks.")
        if unseen := [name for name, match in zip(table.names, own, strict=True) if match is None]:
            log.warning(f"Unseen in training, so used without a learned identity: {quoted(unseen)}.")
        if absent := [name for name in self.names if name not in present]:
            log.warning(f"Trained on, but absent from this data: {quoted(absent)}.")
        if (unseen or absent) and table.names == tuple(map(str, range(len(own)))):
            log.warning("Columns without names are matched by position. Name them if the first ones have moved.")


def _spelt_as(names: Sequence[str], wanted: Sequence[str], flag: str) -> list[str]:
    found: set[str] = set()
    for entry in wanted:
        # A comma separates names, unless it is part of one.
        for part in [entry] if match_names([entry], names) != [None] else entry.split(","):
            # In a long table, `price` stands for `north price` and `south price`.
            alike = [name for name in names if name_key(name).endswith(f" {name_key(part)}")]
            is_group = len(alike) > 1 and match_names([part], names) == [None]
            found.update(alike if is_group else require_names([part], names, flag))
    return sorted(found)
