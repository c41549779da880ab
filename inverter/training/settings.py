"""The training settings. The command line takes its flags from here."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

from inverter.data.names import as_strings
from inverter.data.split import SplitSpec, parse_split
from inverter.devices import parse_device
from inverter.errors import LARGEST_SIZE, InverterError, option, require_count

Loss = Literal["mixed", "mse", "mae"]
Precision = Literal["auto", "fp32", "bf16"]
MOST_DEVICES = 64  # on one machine; each is a process


@dataclass(frozen=True, kw_only=True)
class Training:
    """How `fit` trains. One recipe serves every data set, so most fits need none of these.

    >>> Training(target="load", known="price", split="0.9,0.1,0").known
    ('price',)
    """

    split: SplitSpec | None = None
    """Training, validation and test parts: three fractions, or row counts from the top. The last two may be 0.
    By default they are chosen, and once it is scored the model is refitted on all rows."""
    target: tuple[str, ...] = ()
    """A column to forecast; the others are then inputs only. By default, every column."""
    known: tuple[str, ...] = ()
    """A column whose future is known in advance, such as a holiday flag or a planned price."""
    epochs: int | None = None
    """The most rounds of training; the best on validation is kept. With 0, the prior and a linear model are mixed.
    By default, chosen from the amount of data."""
    max_batches: int = 150
    """The most batches in an epoch. Neighbouring windows nearly coincide, so long data needs no full pass."""
    batch_size: int | None = None
    """Windows in a batch, over all devices. By default, fewer the wider the data is."""
    learning_rate: float | None = None
    """Adam's peak rate, which decays along a cosine. By default, it rises with the size of a batch."""
    loss: Loss = "mixed"
    """'mixed' averages the squared, absolute and spectral errors; 'mse' is the paper's."""
    variate_share: float | None = None
    """Train on a fresh random share of the variates in each batch. By default up to 512; all if order matters."""
    identities: bool = True
    """Learn one vector for each column name."""
    calendar: bool = True
    """Learn a daily, weekly or yearly cycle for each column, and the effects of dates, where held-out rows agree."""
    prior: bool | None = None
    """Start from the pretrained prior, which the network then corrects. Without it, the network forecasts alone.
    By default it is used, unless both the lookback and the split are given, as in the papers' protocol."""
    seed: int = 0
    """Fixes the batches, the dropout and, unless you built the model yourself, the first weights."""
    accelerator: str = "auto"
    """Where to train: cpu, cuda, cuda:N or mps. 'auto' takes a GPU if one starts."""
    devices: int = 1
    """GPUs or CPU processes to train on. Under torchrun, its count is used."""
    precision: Precision = "auto"
    """'auto' is bf16 autocast on a GPU that has it, and fp32 elsewhere. Scores are always computed in fp32."""
    compile: bool = False
    """Run the network through torch.compile, which needs a C++ compiler."""
    progress: bool = True
    """Show a progress bar on standard error."""

    def __post_init__(self) -> None:
        if self.split is not None:
            parse_split(self.split)
        for name in ("target", "known"):
            object.__setattr__(self, name, as_strings(getattr(self, name)))
        self._check_numbers()
        if self.accelerator != "auto":
            parse_device(self.accelerator)
        for name, choices in (("loss", get_args(Loss)), ("precision", get_args(Precision))):
            if getattr(self, name) not in choices:
                raise InverterError(f"{option(name)} must be one of {', '.join(choices)}, got {getattr(self, name)!r}.")

    def _check_numbers(self) -> None:
        for name, minimum in (("epochs", 0), ("max_batches", 1), ("devices", 1), ("seed", 0)):
            if name == "epochs" and self.epochs is None:
                continue
            require_count(option(name), getattr(self, name), minimum)
            object.__setattr__(self, name, int(getattr(self, name)))  # torch takes no numpy integer as a seed
        if self.seed >= 2**63:
            raise InverterError(f"{option('seed')} must be below 2**63, got {self.seed}.")
        if self.batch_size is not None:
            require_count(option("batch_size"), self.batch_size, maximum=LARGEST_SIZE)
        require_count(option("devices"), self.devices, maximum=MOST_DEVICES)
        rate, share = self.learning_rate, self.variate_share
        if rate is not None and not (isinstance(rate, Real) and 0 < rate < math.inf):
            raise InverterError(f"{option('learning_rate')} must be above 0, got {rate!r}.")
        if share is not None and not (isinstance(share, Real) and 0 < share <= 1):
            raise InverterError(f"{option('variate_share')} must be above 0 and at most 1, got {share!r}.")
