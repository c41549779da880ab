"""The cells run in a process of their own, so that a layer which hangs or crashes costs only its own curve."""

import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch

from inverter.errors import InverterError, cause
from inverter.speed.cells import Cells, CurveEnded
from inverter.speed.settings import Sweep

if TYPE_CHECKING:
    from multiprocessing.connection import Connection


class Worker:
    """Calls the methods of a `Cells` in another process. The first call, and the first after a loss, starts it."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self._process: multiprocessing.process.BaseProcess | None = None

    @property
    def pid(self) -> int | None:
        """None once the process is gone, and with it every prepared cell."""
        return None if self._process is None else self._process.pid

    def call(self, seconds: float, method: str, *arguments: object) -> Any:
        if self._process is None:
            context = multiprocessing.get_context("spawn")  # CUDA can't be forked
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, self.sweep))
            usual = signal.signal(signal.SIGINT, signal.SIG_IGN)  # inherited, where it can be, for its imports
            try:
                self._process.start()
            finally:
                signal.signal(signal.SIGINT, usual)
            theirs.close()
        try:
            self._pipe.send((method, arguments))
            if not self._pipe.poll(max(seconds, 0)):
                self.stop()
                raise CurveEnded(f"it hangs or is too slow for the --budget: no answer within {max(seconds, 0):.1f} s")
            answer = self._pipe.recv()
        except (EOFError, OSError) as error:
            self.stop()
            raise CurveEnded("its process died, as when memory runs out") from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def stop(self, seconds: float = 0) -> None:
        """Give it `seconds` to clean up after itself."""
        if self._process is not None:
            self._pipe.close()
            self._process.join(seconds)
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(pipe: "Connection", sweep: Sweep) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports, and then ends this process
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a layer prints is no part of the table
    cells = None
    with suppress(EOFError, ConnectionError):
        while True:
            method, arguments = pipe.recv()
            try:
                cells = cells or Cells(sweep)
                answer = getattr(cells, method)(*arguments)
            except (InverterError, CurveEnded) as error:
                answer = type(error)(str(error))  # without the traceback, which holds tensors
            except Exception as error:  # no memory, kernel or compiler, or a fault in somebody's layer
                answer = CurveEnded(cause(error))
                if cells is not None and cells.device.type == "cuda":
                    torch.cuda.synchronize()  # after a fault that spoils the device, this ends the process
            pipe.send(answer)
