"""Holding back Ctrl-C and SIGTERM, so that training can stop between two steps and keep its best model."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from inverter.errors import log

DEFAULT_HANDLERS: dict[signal.Signals, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}
ECHO_SECONDS = 0.25  # `timeout` and launchers pass on a signal that the whole process group got anyway


class Interrupt:
    """The signal handler. It only takes note: a collective called from here would hang while another process lags."""

    def __init__(self) -> None:
        self.asked = False
        self._asked_at = 0.0

    def __call__(self, number: int, frame: object) -> None:
        if not self.asked:
            self.asked, self._asked_at = True, time.monotonic()
            with suppress(RuntimeError):  # the signal may have come in the middle of a write to the same stream
                log.warning("Finishing, to keep the best model so far. Ctrl-C again stops at once.")
        elif number == signal.SIGINT and time.monotonic() - self._asked_at > ECHO_SECONDS:
            raise KeyboardInterrupt


class Stopped(BaseException):
    """Unlike KeyboardInterrupt, no fit takes this as a sign to finish early and return a half-trained model."""


@contextmanager
def holding_interrupts() -> Iterator[Interrupt]:
    """Inside, it takes a second Ctrl-C to stop."""
    interrupt = Interrupt()
    with _handled_by(interrupt):
        yield interrupt


@contextmanager
def keeping_what_is_done() -> Iterator[Interrupt]:
    """For a run of many fits. Ctrl-C or SIGTERM drops the one at hand, and the program goes on after the block."""
    interrupt = Interrupt()

    def stop(number: int, frame: object) -> None:
        if not interrupt.asked:
            interrupt.asked = True
            raise Stopped

    with _handled_by(stop), suppress(Stopped):
        yield interrupt


@contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """A handler that the program has set itself stays in place."""
    taken = []
    if threading.current_thread() is threading.main_thread():
        taken = [number for number, default in DEFAULT_HANDLERS.items() if signal.getsignal(number) is default]
    try:
        for number in taken:
            signal.signal(number, handler)
        yield
    finally:
        for number in taken:
            signal.signal(number, DEFAULT_HANDLERS[number])
