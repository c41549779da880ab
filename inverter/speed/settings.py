"""What a sweep measures, and within which limits. The command line takes its flags from here."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

from inverter.errors import LARGEST_SIZE, InverterError, require_count
from inverter.model.architecture import require_room

DIM, HEADS, DEPTH, STEPS = 256, 8, 2, 96
FEWEST_VARIATES, MOST_VARIATES = 8, 2**24


class Setting(NamedTuple):
    """The conditions under which back ends are compared."""

    scope: str
    mode: str
    precision: str
    compiled: bool

    def __str__(self) -> str:
        return f"{self.scope}, {self.mode}, {self.precision}, {self.execution}"

    @property
    def execution(self) -> str:
        return "compiled" if self.compiled else "eager"


class Limits(NamedTuple):
    max_variates: int = 131_072
    factor: int = 2
    step_seconds: float = 3
    budget: float = 300
    cell_seconds: float = 0.3  # how long a fast step is repeated
    turns: int = 5  # how often each back end is timed at one count

    def counts(self) -> list[int]:
        counts = [FEWEST_VARIATES]
        while counts[-1] < self.max_variates:
            counts.append(counts[-1] * self.factor)
        return [*counts[:-1], self.max_variates]


QUICK = Limits(max_variates=2048, factor=4, step_seconds=1, budget=40, cell_seconds=0.1, turns=3)


@dataclass(frozen=True, kw_only=True)
class Sweep:
    quick: bool = False
    """Up to 2,048 variates, in under a minute."""
    budget: float | None = None
    """Seconds for the whole run: 300, or 40 with --quick. The slowest curves end early to keep to it."""
    dim: int | None = None
    """The token width. By default 256, or your layer's if it has a width of its own."""
    heads: int | None = None
    """Attention heads. By default 8, or your layer's if it has a number of its own."""
    lookback: int = STEPS
    """Time steps in. By default 96. The horizon is always 96."""
    batch: int | None = None
    """Windows in a step. By default enough for 512 tokens, or for 32,768 on a GPU."""
    max_variates: int | None = None
    """Where the sweep ends. By default 131,072."""
    factor: int | None = None
    """The ratio between one variate count and the next: 2, or 4 with --quick."""
    step_seconds: float | None = None
    """A curve ends where one step would take longer: 3, or 1 with --quick."""
    scope: tuple[Literal["model", "attention"], ...] = ()
    """The whole model, which is the default, or the attention alone."""
    mode: tuple[Literal["train", "infer"], ...] = ()
    """A training step, or inference. By default both."""
    precision: tuple[Literal["fp32", "bf16", "fp16"], ...] = ()
    """fp32, or autocast to bf16 or fp16. By default the one that `fit` would take."""
    execution: tuple[Literal["eager", "compiled"], ...] = ()
    """Eager, which is the default, or through torch.compile."""
    accelerator: str = "auto"
    """Where to run: cpu, cuda or cuda:N. 'auto' takes CUDA if it starts."""

    def __post_init__(self) -> None:
        for name in ("dim", "heads", "lookback", "batch", "max_variates", "factor"):
            if (count := getattr(self, name)) is not None:
                require_count(name, count, minimum=2 if name == "factor" else 1)
        require_room(dim=self.dim, heads=self.heads, lookback=self.lookback)
        require_count("batch", self.batch or 1, maximum=LARGEST_SIZE)
        for name in ("budget", "step_seconds"):
            if (span := getattr(self, name)) is not None and not 0 < span < math.inf:
                raise InverterError(f"{name} must be a number of seconds above 0, got {span!r}.")
        if self.max_variates is not None and self.max_variates > MOST_VARIATES:
            raise InverterError(f"max_variates must be at most {MOST_VARIATES}, got {self.max_variates}.")

    def limits(self) -> Limits:
        given = {name: value for name in Limits._fields if (value := getattr(self, name, None)) is not None}
        return (QUICK if self.quick else Limits())._replace(**given)

    def settings(self, usual_precision: str) -> list[Setting]:
        compiled = [name == "compiled" for name in self.execution] or [False]
        choices = (
            compiled,
            self.precision or [usual_precision],
            self.scope or ["model"],
            self.mode or ["train", "infer"],
        )
        return list(dict.fromkeys(Setting(scope, mode, number, how) for how, number, scope, mode in product(*choices)))

    def in_every_setting(self) -> "Sweep":
        """What was left unset is swept too, with an hour for it."""
        return replace(
            self,
            scope=self.scope or ("model", "attention"),
            precision=self.precision or ("fp32", "bf16", "fp16"),
            execution=self.execution or ("eager", "compiled"),
            budget=self.budget or 3600,
        )
