"""The command line. Results go to standard output; progress, notices and errors go to standard error."""

import logging
import os
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

from inverter.cli import commands
from inverter.cli.bench import bench
from inverter.cli.check import check
from inverter.cli.demo import demo
from inverter.cli.output import printable
from inverter.errors import InverterError, naming_flags
from inverter.training.processes import is_helper
from inverter.version import __version__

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
        # Looked up each time, because the progress bar swaps the stream to print above itself.
        print(printable(record.getMessage()), file=sys.stderr)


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


def main(arguments: Sequence[str] | None = None) -> None:
    log, notices = logging.getLogger("inverter"), Notices()
    level = log.level
    log.addHandler(notices)
    log.setLevel(logging.INFO)
    try:
        with naming_flags():
            app(_end_lists(sys.argv[1:] if arguments is None else arguments), exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except (InverterError, CycloptsError, ImportError) as error:  # the last names a missing extra
        log.error(f"Error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as in `inverter forecast ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    finally:
        log.removeHandler(notices)
        log.setLevel(level)
