"""The public data sets, their protocols, and the paper's figures (arXiv 2310.06625, lookback 96)."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from inverter.data import Reading, Table, read_table

LONG = (96, 192, 336, 720)
SPLIT, ETT_SPLIT = "0.7,0.1,0.2", "8640,2880,2880"
UNCHANGED = Reading(outliers="keep")  # the papers fit and score every cell as it stands


@dataclass(frozen=True)
class Dataset:
    stems: tuple[str, ...]  # file names, without their endings
    horizons: tuple[int, ...] = LONG
    paper: dict[int, tuple[float, float]] = field(default_factory=dict)  # horizon: MSE, MAE
    split: str = SPLIT
    seeds: int = 3
    time: str | None = None

    def find(self, folder: Path) -> Path | None:
        named = (path for path in sorted(folder.rglob("*.*")) if path.name.split(".")[0].lower() in self.stems)
        return next(named, None)

    def read(self, folder: Path) -> Table:
        path = self.find(folder)
        if path is None:
            raise SystemExit(f"There is no {' or '.join(self.stems)} file in {folder}.")
        return _read(path, self.time)


@cache
def _read(path: Path, time: str | None) -> Table:
    # A PEMS archive is (time, sensor, measure), and the papers forecast the first measure.
    return read_table(np.load(path)["data"][..., 0] if path.suffix == ".npz" else path, replace(UNCHANGED, time=time))


def _paper(*figures: tuple[float, float]) -> dict[int, tuple[float, float]]:
    return dict(zip(LONG, figures, strict=True))


DATASETS = {
    "ETTh1": Dataset(
        ("etth1",), paper=_paper((0.386, 0.405), (0.441, 0.436), (0.487, 0.458), (0.503, 0.491)), split=ETT_SPLIT
    ),
    "ETTh2": Dataset(
        ("etth2",), paper=_paper((0.297, 0.349), (0.380, 0.400), (0.428, 0.432), (0.427, 0.445)), split=ETT_SPLIT
    ),
    "Exchange": Dataset(
        ("exchange_rate",), paper=_paper((0.086, 0.206), (0.177, 0.299), (0.331, 0.417), (0.847, 0.691)), time="none"
    ),
    "Weather": Dataset(
        ("weather",), paper=_paper((0.174, 0.214), (0.221, 0.254), (0.278, 0.296), (0.358, 0.349)), seeds=1, time="none"
    ),
    "los_speed": Dataset(("los_speed",), (12,)),
    "nyc_taxi": Dataset(("nyc_taxi",), (24,)),
    "beijing_air": Dataset(("beijing_air",), (24,), seeds=1),
    "ECL": Dataset(
        ("electricity", "ecl"), paper=_paper((0.148, 0.240), (0.162, 0.253), (0.178, 0.269), (0.225, 0.317))
    ),
    "Traffic": Dataset(("traffic",), paper=_paper((0.395, 0.268), (0.417, 0.276), (0.433, 0.283), (0.467, 0.302))),
    "Solar": Dataset(("solar_al", "solar")),
    **{
        name: Dataset((name.lower(),), (12, 24, 48, 96), split="0.6,0.2,0.2")
        for name in ("PEMS03", "PEMS04", "PEMS07", "PEMS08")
    },
}
