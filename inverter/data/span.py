"""Which rows a model has learned from, so that it is never judged on them by accident."""

import math
from dataclasses import dataclass, replace

import pandas as pd
import torch
from torch import Tensor

from inverter.data.split import ChosenSplit, Split
from inverter.data.windows import Windows
from inverter.errors import InverterError, log, option

FEWEST_HELD_OUT = 2  # rows in a part


@dataclass(frozen=True)
class Times:
    """Seconds on the wall clock, over all of a model's fits."""

    first: int
    last_trained: int
    last_validated: int  # without a validation part, the same as last_trained

    def rows_learned(self, clock: Tensor) -> tuple[int, int]:
        """How many of a table's first rows may have been trained on, and how many trained or validated on."""
        if clock[-1] < self.first:
            return 0, 0
        return int((clock <= self.last_trained).sum()), int((clock <= self.last_validated).sum())


@dataclass(frozen=True)
class Span:
    """The table of the last fit, by its rows and its split, and the times learned from if the data had any."""

    rows: int
    split: Split
    times: Times | None
    fingerprint: float | None = None  # of the rows of a refit, by which to know that table again

    @classmethod
    def of(cls, windows: Windows, split: Split, earlier: "Span | None" = None) -> "Span":
        """What a model has learned from once it is fitted on `windows`, after the `earlier` fits."""
        times = None if earlier is None else earlier.times
        if windows.clock is not None:
            first, trained, validated = windows.clock[[0, split.train - 1, split.learned - 1]].tolist()
            if times is not None:
                first = min(first, times.first)
                trained = max(trained, times.last_trained)
                validated = max(validated, times.last_validated)
            times = Times(first, trained, validated)
        return cls(windows.rows, split, times)

    def refitted(self, windows: Windows) -> "Span":
        """Once the held-out rows of `windows` are learned from too."""
        whole = ChosenSplit(sum(self.split), 0, 0)
        return replace(Span.of(windows, whole, self), fingerprint=_fingerprint(windows, whole.train))

    def starts(self, windows: Windows) -> bool:
        """Whether `windows` start with the very rows that the model was refitted on."""
        if self.fingerprint is None or windows.rows < self.split.train:
            return False
        return math.isclose(_fingerprint(windows, self.split.train), self.fingerprint, rel_tol=1e-9, abs_tol=1e-6)

    def rows_known(self, windows: Windows) -> int | None:
        """How many of the first rows the model may have learned from. None if there is no telling."""
        if windows.clock is not None and self.times is not None:
            return self.times.rows_learned(windows.clock[: windows.rows])[1]
        return self.split.train if self.starts(windows) else None

    def held_out(self, windows: Windows) -> Split:
        """A split of `windows` whose test part the model hasn't learned from."""
        learned = self.rows_known(windows)
        if learned is None:
            return self._held_out_by_count(windows.rows)
        is_same_table = (windows.rows, learned) == (self.rows, self.split.learned)
        if is_same_table and self.split.test:
            return self.split
        if learned == windows.rows:
            last = f"row {learned}" if self.times is None else pd.Timestamp(self.times.last_validated, unit="s")
            raise InverterError(
                f"The model learned from times up to {last}, and the data has none later. "
                f"To score these rows all the same, give {option('split', '0,0,1')}."
            )
        return type(self.split)(learned, 0, windows.rows - learned)

    def _held_out_by_count(self, rows: int) -> Split:
        if rows == self.rows and self.split.test:
            return self.split
        test = rows * (self.rows - self.split.learned) // self.rows if self.fingerprint is None else 0
        reason = "Without times, the training rows can't be told from others"
        remedy = f"If all rows are new, give {option('split', '0,0,1')}."
        if not test:
            raise InverterError(f"{reason}, and the model learned from its whole table. {remedy}")
        log.warning(f"{reason}, so only the last {test} are scored. {remedy}")
        return type(self.split)(rows - test, 0, test)

    def split_for_training_on(self, windows: Windows, split: Split) -> Split:
        """`split`, unless it would validate on rows that were trained on, or test on rows that were learned from.

        Then those rows all go to training, and only the later ones are shared out in the split's proportions.
        """
        trained, learned = self._rows_learned(windows)
        validation_is_new = not split.validation or split.train >= trained
        test_is_new = not split.test or split.learned >= learned
        if validation_is_new and test_is_new:
            return split

        rows = sum(split)
        later = max(rows - learned, 0)
        if isinstance(split, ChosenSplit):  # the refit learns from all of them in the end, so most may be held out
            validation = test = min(split.test, later // 3) if later >= 3 * FEWEST_HELD_OUT else 0
        else:
            shares = (later * part // rows for part in (split.validation, split.test))
            validation, test = (part if part >= windows.horizon else 0 for part in shares)
        moved = type(split)(rows - validation - test, validation, test)
        log.warning(
            f"The first {min(learned, rows):,} rows are no later than those that the model has learned from, so they "
            "can't judge it. "
            f"This leaves {moved.train:,} training, {validation:,} validation and {test:,} test rows."
        )
        return moved

    def _rows_learned(self, windows: Windows) -> tuple[int, int]:
        if windows.clock is not None and self.times is not None:
            return self.times.rows_learned(windows.clock[: windows.rows])
        if self.starts(windows):
            return self.split.train, self.split.train
        if windows.rows >= self.rows:
            log.warning("Without times, this table is taken to be that of the last fit, with any new rows at its end.")
            return self.split.train, self.split.learned
        log.warning("Without times, the model's earlier rows can't be told from others. These are taken to be new.")
        return 0, 0


def _fingerprint(windows: Windows, rows: int) -> float:
    """A sum in which each cell has its own weight. Unlike a hash, it survives the rounding of a trip through a CSV."""
    by_column = windows.ids.double().sin()  # zero for unseen columns
    by_row = torch.arange(rows, dtype=torch.float64).square().cos()
    return float(by_column @ windows.series[:, :rows].nan_to_num() @ by_row)
