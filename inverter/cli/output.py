"""Where a command's results go, checked before any work starts."""

import json
import logging
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from inverter.data.write import write_csv
from inverter.errors import InverterError
from inverter.files import require_writable, write_atomically
from inverter.forecast.scores import Scores

log = logging.getLogger("inverter")

MAX_COLUMNS_SHOWN = 30
MAX_EVENTS_SHOWN = 5


def check_outputs(inputs: Iterable[Path | None], *outputs: Path | None, plot: Path | None = None) -> None:
    taken = [path.expanduser() for path in inputs if path is not None]
    for path in filter(None, (*outputs, plot)):
        require_writable(path)
        if any(_same_file(path, other) for other in taken):
            raise InverterError(f"{path} is also an input or another output, and would be overwritten. Choose another.")
        taken.append(path)
    if plot is not None:
        from inverter.plots.canvas import picture_format

        picture_format(plot)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InverterError(f"Can't use the folder {folder}: {error.strerror}. Choose another --out.") from error


def unused_name(stem: str, suffix: str) -> Path:
    """In the current folder. A name that the user didn't choose must not replace a file."""
    path, number = Path(stem + suffix), 1
    while os.path.lexists(path):
        number += 1
        path = Path(f"{stem}-{number}{suffix}")
    return path


def emit_table(frame: pd.DataFrame, out: Path | None) -> None:
    text = write_csv(frame)
    if out is None:
        sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    else:
        write_atomically(out, text.encode())
        log.info(f"Wrote {out}.")


def emit_scores(scores: Scores | None, as_json: bool) -> None:
    if scores is None:
        log.info("There is no test part, so there are no scores.")
        if as_json:
            print("{}")
        return
    if as_json:
        print(json.dumps(scores.to_dict()))
        log.info(scores.verdict)
        return
    print(scores)
    if len(scores.columns) <= MAX_COLUMNS_SHOWN:
        print(f"\n{'RMSE':>11}{'MAE':>11}  in the data's units")
        for name, errors in scores.columns.items():
            print(f"{errors.mse**0.5:11.5g}{errors.mae:11.5g}  {printable(name)}")


def report_events(detections: pd.DataFrame, events: pd.DataFrame) -> None:
    log.info(f"Flagged {detections['anomaly'].sum():,} of {len(detections):,} rows, in {len(events):,} events.")
    for event in events.nlargest(MAX_EVENTS_SHOWN, "peak").to_dict("records"):
        log.info("  {start} to {end}, peak score {peak:.3g}, blame {blame}".format_map(event))


def printable(text: str) -> str:
    """Spell out control characters, so that a column's name can't drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\u3000\xa0" else repr(c)[1:-1] for c in text)


def _same_file(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()
