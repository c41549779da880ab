"""The scaling sweep as a command."""

from collections.abc import Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from inverter.adapt.blueprint import NAMES
from inverter.cli.console import printable
from inverter.cli.output import make_folder
from inverter.errors import InverterError, log
from inverter.files import require_writable
from inverter.speed import report
from inverter.speed.settings import Sweep
from inverter.speed.sweep import Run

SweepFlags = Annotated[Sweep, Parameter(name="*", consume_multiple=True, negative=(), show_default=False)]
USUAL_SWEEP = Sweep()


def bench(
    *attentions: Annotated[
        str, Parameter(help="Built-in names, or module:factory. With no name, every built-in runs.")
    ],
    out: Annotated[Path, Parameter(help="The folder for the JSON file and the plots.")] = Path("inverter-bench"),
    sweep: SweepFlags = USUAL_SWEEP,
) -> None:
    """Time attention back ends, and measure their memory, as the variate count grows."""
    built_in = () if any(name in NAMES for name in attentions) else NAMES
    run_sweep([*built_in, *attentions], sweep, out / "scaling.json")


def run_sweep(names: Sequence[str], sweep: Sweep, out: Path) -> None:
    """Save the cells as they come. Then, after Ctrl-C too, print the tables and draw the plots beside `out`."""
    make_folder(out.parent)
    require_writable(out)
    run = Run(list(dict.fromkeys(names)), sweep)
    try:
        with closing(run.measure()) as progress:
            for _ in progress:
                if run.measured:
                    report.write_json(out, run.record())
    finally:
        if run.comparisons:
            _show(run, out)
    if not run.measured:
        raise InverterError("Nothing could be measured. The table's notes say why.")


def _show(run: Run, out: Path) -> None:
    heading = report.title(run.record())
    print(printable("\n\n".join([f"# {heading}", *map(report.tables, run.comparisons)])), flush=True)
    measured = [each for each in run.comparisons if any(curve.cells for curve in each.curves)]
    written = [out] if measured else []
    for name, group in groupby(measured, lambda each: f"{each.setting.precision}-{each.setting.execution}"):
        written.append(out.with_name(f"{out.stem}-{name}.png"))
        report.plot(list(group), heading, written[-1])
    for path in written:
        log.info(f"Wrote {path}.")
