"""The error by which epochs are ranked."""

import torch
from torch import Tensor

from inverter.data.windows import Windows
from inverter.forecast.column_model import ColumnModel
from inverter.model.network import evaluating
from inverter.prior.outlook import Outlook
from inverter.training.by_step import stepped_starts
from inverter.training.fitted import Validation
from inverter.training.processes import Processes

# Past so many variate windows, a fixed sample ranks the epochs as well. The prior's forecasts cost more, and are kept.
TOKENS, TOKENS_WITH_PRIOR = 2**18, 2**13


class Validator:
    """Measures any network with the prior, the effects and the `by_step` of `network`, on one sample of `part`.

    With a prior, it is the mean of the errors of the two forecasts that are trained: the own and the corrected one.
    """

    def __init__(self, network: ColumnModel, part: Windows, processes: Processes, tokens: int | None = None) -> None:
        tokens = tokens or (TOKENS if network.correction is None else TOKENS_WITH_PRIOR)
        self.part, self.processes = part.to(network.device), processes
        self.origins = part.sample(part.origins, tokens)[processes.rank :: processes.count]
        self.starts = None
        if network.correction is not None:
            starts = packed_starts(network, self.part, self.origins)
            self.starts = stepped_starts(network, self.part, self.origins, starts)

    def __call__(self, network: ColumnModel) -> Validation:
        sums, done = self.part.series.new_zeros(3), 0
        with evaluating(network):
            for batch in network.batches(self.part.shortened(), self.origins):
                scored = batch.scored_cells()
                if self.starts is None:
                    forecasts = network(batch)[None]
                else:
                    start = Outlook.unpack(self.starts[done : done + len(scored)])
                    own, corrected = network.correct(batch, start)
                    forecasts = torch.stack([own, corrected.mean])
                done += len(scored)
                sums[0] += torch.where(scored, forecasts - batch.target, 0).square().sum() / len(forecasts)
                sums[1] += scored.sum()
                sums[2] += len(scored)
        squares, cells, count = self.processes.total(sums)
        return Validation(squares / max(cells, 1), int(count))


@torch.no_grad()
def packed_starts(network: ColumnModel, windows: Windows, origins: Tensor) -> Tensor:
    """The prior is frozen, so what it says of a window holds for the whole of a training run."""
    starts = [network.start(batch).packed() for batch in network.batches(windows, origins)]
    return torch.cat(starts) if starts else torch.empty(0)
