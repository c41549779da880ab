"""The command line. Results go to standard output; progress, notices and errors go to standard error.

This module imports nothing slow, so that Ctrl-C is caught from the start.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        with _leaving_at_once():
            from inverter.cli.app import run
        run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


@contextmanager
def _leaving_at_once() -> Iterator[None]:
    """Inside, Ctrl-C ends the process. As an exception, an import may swallow it, print it or crash on it."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, lambda number, frame: os._exit(INTERRUPTED))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
