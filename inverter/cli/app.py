"""The commands as one program, and the messages that its failures end in."""

import errno
import re
import sys
from collections.abc import Callable, Sequence

import torch
from cyclopts import App, CycloptsError, Parameter

from inverter.cli import commands
from inverter.cli.bench import bench
from inverter.cli.check import check
from inverter.cli.console import showing_notices, showing_results
from inverter.cli.demo import demo
from inverter.errors import InverterError, cause, log, naming_flags
from inverter.version import __version__

NO_MEMORY = "(?i)can(no|')t allocate memory|not enough memory|out of memory|bad_alloc"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = App(
    name="inverter",
    help="Turn any PyTorch attention layer into a multivariate time-series forecaster.",
    version=__version__,
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    result_action="return_value",
)
COMMANDS: tuple[Callable[..., None], ...] = (demo, *commands.ALL, check, bench)
LIST_FLAGS = ("--level", "--quantile")
for order, command in enumerate(COMMANDS):
    app.command(command, sort_key=order)


def _end_lists(arguments: Sequence[str]) -> list[str]:
    """`--level 80 95` would swallow the file names after it, so such a flag moves to the end with its numbers."""
    if "--" in arguments:  # which ends a list by itself
        return list(arguments)
    others: list[str] = []
    lists: list[str] = []
    in_list = False
    for word in arguments:
        is_first_value = in_list and lists[-1] in LIST_FLAGS
        is_number = word.replace(".", "", 1).isdecimal()
        in_list = word.partition("=")[0] in LIST_FLAGS or is_first_value or (in_list and is_number)
        (lists if in_list else others).append(word)
    return others + lists


def run(arguments: Sequence[str]) -> None:
    """Run one command. A failure that is no bug ends in one message."""
    with showing_notices():
        try:
            with showing_results(), naming_flags():
                app(_end_lists(arguments), exit_on_error=False, print_error=False)
        except BrokenPipeError:  # as in `inverter forecast ... | head`
            sys.exit(141)
        except Exception as error:
            if _was_interrupted(error):
                raise KeyboardInterrupt from None
            if (message := _explained(error)) is None:
                raise
            log.error(f"Error: {message}")
            sys.exit(2)


def _was_interrupted(error: BaseException | None) -> bool:
    """A library that is imported late, such as matplotlib, may turn Ctrl-C into another error."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _was_interrupted(error.__context__))


def _explained(error: Exception) -> str | None:
    """None for a bug, whose traceback is worth having."""
    if isinstance(error, InverterError | CycloptsError | ImportError):  # the last names a missing extra
        return str(error)
    # On the CPU, torch has no error class of its own for this.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or re.search(NO_MEMORY, str(error)):
        return f"Out of memory ({cause(error)}). Give smaller sizes, or fewer columns or rows."
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return f"Can't write {error.filename or 'the output'}: {error.strerror}. Make room, or write it elsewhere."
    return None
