"""What a long run shows while it goes on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from inverter.errors import log

_heading = ContextVar("heading", default="")


def progress_bar(is_wanted: bool) -> Progress:
    """It shows in a terminal, and in a notebook that has widgets."""
    console = Console(stderr=True)
    can_show = find_spec("ipywidgets") is not None if console.is_jupyter else console.is_terminal
    label = TextColumn(_heading.get().replace("{", "{{").replace("}", "}}") + "{task.description}", markup=False)
    columns = label, BarColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, disable=not (is_wanted and can_show))


class Steps:
    """The many fits of one run. Each gets one line in place of its own, and a warning is given only once."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    @contextmanager
    def step(self, heading: str) -> Iterator[None]:
        log.info(f"{heading}.")
        token = _heading.set(f"{heading}. ")
        try:
            with self.quietly():
                yield
        finally:
            _heading.reset(token)

    @contextmanager
    def quietly(self, level: int = logging.WARNING) -> Iterator[None]:
        """Inside, nothing below `level` is logged."""

        def is_news(record: logging.LogRecord) -> bool:
            if record.levelno < level or record.getMessage() in self._given:
                return False
            self._given.add(record.getMessage())
            return True

        log.addFilter(is_news)
        try:
            yield
        finally:
            log.removeFilter(is_news)
