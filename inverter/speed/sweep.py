"""Which cell is measured when, so that the back ends take turns and the run keeps to its time budget."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from inverter.adapt import NAMES
from inverter.errors import InverterError, log
from inverter.speed.cells import MATMUL, CurveEnded
from inverter.speed.curves import Cell, Comparison, Curve, median_seconds, memory
from inverter.speed.measure import Load, summary
from inverter.speed.settings import DEPTH, STEPS, Setting, Sweep
from inverter.speed.worker import Worker

TOKENS = {"cpu": 512, "cuda": 32_768}
SHARES = {"train": 2, "infer": 1}  # of the budget
PATIENCE = 0.25  # of the budget, for one answer
PLOT_SECONDS, EXIT_SECONDS = 1.0, 1.0
OUT_OF_TIME = "the --budget ran out"


class Run:
    def __init__(self, names: Sequence[str], sweep: Sweep) -> None:
        self.names, self.sweep, self.limits = names, sweep, sweep.limits()
        self.deadline = time.monotonic() + self.limits.budget
        self.worker = Worker(sweep)
        self.comparisons: list[Comparison] = []
        self.facts: dict[str, Any] = {}
        self.hopeless: dict[str, str | None] = {}  # those that cost a process before their first cell, and how

    def measure(self) -> Generator[None, None, None]:
        """Fills `comparisons`, and pauses whenever they hold something new."""
        try:
            self._start()
            settings = self.sweep.settings(self.facts["precision"])
            self.deadline -= EXIT_SECONDS + PLOT_SECONDS * len(
                {(setting.precision, setting.compiled) for setting in settings}
            )
            for place, setting in enumerate(settings):
                # What one setting leaves unused goes to those after it.
                share = SHARES[setting.mode] / sum(SHARES[later.mode] for later in settings[place:])
                yield from self._compare(setting, until=time.monotonic() + share * self._left())
        except KeyboardInterrupt:
            for curve in self.comparisons[-1].curves if self.comparisons else []:
                curve.ended = curve.ended or "the run was interrupted"
            raise
        finally:
            self.worker.stop(EXIT_SECONDS)

    @property
    def measured(self) -> set[str]:
        """The back ends that have a cell."""
        return {curve.attention for comparison in self.comparisons for curve in comparison.curves if curve.cells}

    def record(self) -> dict[str, Any]:
        facts, rates = self.facts, dict[str, float]()
        for comparison in self.comparisons:
            precision = comparison.setting.precision
            rates[precision] = max(rates.get(precision, 0), comparison.matmul_rate)
        return {
            "hardware": facts["hardware"],
            "model": {"lookback": self.sweep.lookback, "horizon": STEPS, "depth": DEPTH} | facts["size"],
            "limits": self.limits._asdict() | {"memory_bytes": facts["memory_bytes"]},
            "matmul_flops": rates,
            "noisy": any(comparison.noise() for comparison in self.comparisons),
            "curves": [curve for comparison in self.comparisons for curve in comparison.records()],
        }

    def _start(self) -> None:
        load = Load()
        try:
            self.facts = self.worker.call(self._left(), "describe", self.names)
        except CurveEnded as error:
            why = f"{error}. Try each layer with `inverter check`" if self._left() > 0 else f"{OUT_OF_TIME}. Raise it"
            raise InverterError(f"Can't build the models: {why}.") from error
        self.worker.sweep = replace(self.sweep, accelerator=self.facts["device"], **self.facts["size"])  # for a restart
        self.kind = self.facts["device"].partition(":")[0]
        threads = self.facts["hardware"]["threads"]
        self.cores = threads if self.kind == "cpu" else 1
        # Threads that spin while they wait for a core can be a hundred times slower, and then nothing gets measured.
        self.facts["hardware"]["threads"] = max(threads - round(load.taken_from(threads)), 1)

    def _compare(self, setting: Setting, until: float) -> Iterator[None]:
        curves = [Curve(name, self.facts["labels"][name], ended=self.hopeless.get(name)) for name in self.names]
        comparison = Comparison(setting, curves, on_cpu=self.kind == "cpu")
        self.comparisons.append(comparison)
        for variates in self.limits.counts():
            batch = self.sweep.batch or max(TOKENS[self.kind] // variates, 1)
            while admitted := self._admit(curves, variates, batch, until - time.monotonic()):
                log.info(f"{setting}: {variates:,} variates")
                load = Load()
                try:
                    self._measure_count(comparison, admitted, variates, batch)
                    break
                except CurveEnded:
                    continue
                finally:
                    comparison.contested_cores.append(load.taken_from(self.cores))
            yield

    def _admit(self, curves: list[Curve], variates: int, batch: int, seconds: float) -> list[Curve]:
        """Those whose next cell fits. If time is short, the user's layers come first, and then the quickest."""

        def cost(curve: Curve) -> float:
            if not curve.cells:
                return 0
            step = curve.expected(median_seconds, variates, batch)
            preparing = curve.preparing * step / median_seconds(curve.cells[-1])
            return preparing + max(self.limits.turns * step, self.limits.cell_seconds)

        admitted = []
        for curve in sorted(curves, key=lambda curve: (curve.attention in NAMES, cost(curve))):
            if curve.ended is not None:
                continue
            if curve.expected(median_seconds, variates, batch) > self.limits.step_seconds:
                curve.ended = f"a step would take over {self.limits.step_seconds:g} s"
            elif curve.expected(memory, variates, batch) > self.facts["memory_bytes"]:
                curve.ended = f"a step would take over {self.facts['memory_bytes'] / 2**30:.1f} GiB"
            elif cost(curve) >= seconds:
                curve.ended = OUT_OF_TIME
            else:
                seconds -= cost(curve)
                admitted.append(curve)
        return admitted

    def _measure_count(self, comparison: Comparison, curves: list[Curve], variates: int, batch: int) -> None:
        """Raises CurveEnded if it has to be done again, without the curves that it has ended."""
        with self._blaming(curves):
            # This may have to start the process anew, so it gets all the time there is.
            operations = self.worker.call(self._left(), "begin", comparison.setting, self.facts["hardware"]["threads"])
        ready: list[tuple[Curve, Cell]] = []
        for curve in curves:
            begun = time.monotonic()
            try:
                with self._blaming([curve]):
                    ready.append((curve, self._ask("prepare", curve.attention, variates, batch)))
                if not comparison.setting.compiled:  # compiling is no guide to what the next count will cost
                    curve.preparing = time.monotonic() - begun
            except InverterError as refusal:  # it may take a later count, such as a multiple of its block size
                curve.refused[variates] = str(refusal)
            except CurveEnded:
                if self.worker.pid is None:
                    if curve.attention not in self.measured:
                        self.hopeless[curve.attention] = curve.ended
                    raise
        if ready:
            self._take_turns(comparison, ready, operations)

    def _take_turns(self, comparison: Comparison, ready: list[tuple[Curve, Cell]], operations: int) -> None:
        curves = [curve for curve, _ in ready]
        turns = {MATMUL: curves} | {curve.attention: [curve] for curve in curves}
        times: dict[str, list[float]] = {name: [] for name in turns}
        for _ in range(self.limits.turns):
            for name, blamed in turns.items():
                with self._blaming(blamed):
                    times[name] += self._ask("time", name, self.limits.cell_seconds / self.limits.turns)
        comparison.matmul_rates.append(operations / summary(times[MATMUL])["median"])
        for curve, cell in ready:
            timing = summary(times[curve.attention])
            rate = cell["batch"] * cell["variates"] / timing["median"]
            curve.cells.append(cell | {"seconds": timing, "variates_per_second": rate})

    @contextmanager
    def _blaming(self, curves: list[Curve]) -> Iterator[None]:
        try:
            yield
        except CurveEnded as reason:
            for curve in curves:
                curve.ended = str(reason) if self._left() > 0 else OUT_OF_TIME
            raise

    def _ask(self, method: str, *arguments: object) -> Any:
        patience = self._left()
        if not self.comparisons[-1].setting.compiled:  # compiling takes as long as it takes
            patience = min(patience, PATIENCE * self.limits.budget)
        return self.worker.call(patience, method, *arguments)

    def _left(self) -> float:
        return self.deadline - time.monotonic()
