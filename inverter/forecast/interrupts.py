"""Keeping a trained model from being lost to a Ctrl-C that comes just after training."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("inverter")


@contextmanager
def finishing() -> Iterator[None]:
    """Inside, it takes a second Ctrl-C to stop."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or usual is not signal.default_int_handler:
        yield
        return

    def ask_again(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        log.warning("Training is over, and the model is being calibrated and scored. Ctrl-C again discards it.")

    signal.signal(signal.SIGINT, ask_again)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
