"""Where a command's results go, checked before any work starts."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from inverter.cli.console import printable
from inverter.data.write import TABLE_SUFFIXES, table_format, write_csv, write_table
from inverter.errors import InverterError, log
from inverter.files import PICTURE_FORMATS, is_stream, require_writable
from inverter.forecast.scores import MOST_COLUMNS_SHOWN, Scores

STANDARD_STREAM = Path("-")
MODEL_SUFFIXES = (".safetensors", ".onnx")
MAX_EVENTS_SHOWN = 5


def check_outputs(inputs: Iterable[Path | None], *tables: Path | None, plot: Path | None = None) -> None:
    """Refuse a table or a picture that has no format, can't be written, or would replace another file in use."""
    if tables.count(STANDARD_STREAM) + (tables[:1] == (None,)) > 1:  # the first goes there by default
        raise InverterError("Standard output can carry only one table. Name a file for the other.")
    files = [path for path in tables if path not in (None, STANDARD_STREAM)]
    _require_own_files(inputs, [*files, plot])
    for path in filter(None, files):
        table_format(path)
    if plot is not None:
        from inverter.plots.canvas import picture_format

        picture_format(plot)


def check_model_output(inputs: Iterable[Path | None], out: Path, suffix: str) -> None:
    """A model may have any name but one that promises another format."""
    _require_own_files(inputs, [out])
    others = tuple({*TABLE_SUFFIXES, *(f".{kind}" for kind in PICTURE_FORMATS), *MODEL_SUFFIXES} - {suffix})
    if out.name.lower().endswith(others):
        raise InverterError(f"{out} would hold a model, and its ending says otherwise. End the name in {suffix}.")


def _require_own_files(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    # Standard input may be redirected from the very file that is about to be replaced.
    taken = [Path("/dev/stdin") if path == STANDARD_STREAM else path.expanduser() for path in filter(None, inputs)]
    for path in filter(None, outputs):
        if path == STANDARD_STREAM:
            raise InverterError("Only a table can go to standard output, which '-' stands for. Name a file.")
        require_writable(path)
        if not is_stream(path) and any(_same_file(path, other) for other in taken):
            raise InverterError(f"{path} is also an input or another output, and would be overwritten. Choose another.")
        taken.append(path)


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


def may_be_standard_output(path: Path | None) -> bool:
    """Then whatever else a command prints must go to standard error."""
    return path is not None and (path == STANDARD_STREAM or is_stream(path))


def emit_table(frame: pd.DataFrame, out: Path | None, index: bool = True) -> None:
    frame = frame if index else frame.set_index(frame.columns[0])
    if out is None or out == STANDARD_STREAM:
        text = write_csv(frame)
        sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    else:
        write_table(frame, out)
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
    if len(scores.columns) <= MOST_COLUMNS_SHOWN:
        print(f"\n{'RMSE':>11}{'MAE':>11}  in the data's units")
        for name, errors in scores.columns.items():
            print(f"{errors.mse**0.5:11.5g}{errors.mae:11.5g}  {printable(name)}")


def report_events(detections: pd.DataFrame, events: pd.DataFrame) -> None:
    judged = detections["score"].count()
    log.info(f"Flagged {detections['anomaly'].sum():,} of {judged:,} rows, in {len(events):,} events.")
    for event in events.nlargest(MAX_EVENTS_SHOWN, "peak").to_dict("records"):
        log.info("  {start} to {end}, peak score {peak:.3g}, blame {blame}".format_map(event))


def _same_file(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()
