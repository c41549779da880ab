"""Standard output and standard error, which may lack a character, be closed, or lie on a full disk."""

import codecs
import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from inverter.errors import log
from inverter.training.processes import is_helper


class Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.ERROR and is_helper():
            return
        if record.levelno == logging.WARNING:  # a command that fits and then forecasts meets the same data twice
            if record.getMessage() in self.warnings:
                return
            self.warnings.add(record.getMessage())
        try:
            # Looked up each time, because the progress bar swaps the stream to print above itself.
            print(printable(record.getMessage()), file=sys.stderr)
        except OSError:  # a lost notice is no reason to lose the result
            _discard(sys.stderr)


@contextmanager
def showing_notices() -> Iterator[None]:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by `2>&-`; print() would then put the notices among the results
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: PTH123, SIM115
    notices, level = Notices(), log.level
    log.addHandler(notices)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(notices)
        log.setLevel(level)


@contextmanager
def showing_results() -> Iterator[None]:
    """Inside, standard output escapes what its encoding lacks, as standard error always does. It ends up flushed."""
    escaped = False

    def escape(error: UnicodeError) -> tuple[str | bytes, int]:
        nonlocal escaped
        escaped = True
        return codecs.backslashreplace_errors(error)

    stdout, errors = sys.stdout, sys.stdout.errors
    if isinstance(stdout, io.TextIOWrapper):
        codecs.register_error("inverter-escape", escape)
        stdout.reconfigure(errors="inverter-escape")
    try:
        yield
    finally:
        try:
            stdout.flush()
        except OSError:
            _discard(stdout)
            raise
        if isinstance(stdout, io.TextIOWrapper):
            stdout.reconfigure(errors=errors)
    if escaped:
        log.warning(
            f"Standard output is in {stdout.encoding}, so some characters are shown as escapes. "
            "A file from --out keeps the names, and so does setting PYTHONIOENCODING=utf-8."
        )


def printable(text: str) -> str:
    """Spell out control characters, so that a column's name can't drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\u3000\xa0" else repr(c)[1:-1] for c in text)


def _discard(stream: TextIO) -> None:
    """Python flushes the stream once more as it exits, and would report the same failure there."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
