"""What held-out rows settle: how much of the network's correction to use, and how wide the intervals are."""

import torch
from torch import Tensor

from inverter.data.windows import Batch, Windows
from inverter.forecast.blend import LONGEST_SHARED_ERROR, Candidates, choose_shares, measure_reach
from inverter.forecast.column_model import ColumnModel
from inverter.forecast.intervals import HeldOut, Intervals, calibrate_intervals, stale_steps
from inverter.model.network import evaluating
from inverter.prior.outlook import Outlook

CELLS = 4_000_000  # the most errors to calibrate on
TOKENS_WITH_PRIOR = 2**14  # the prior is slower than the network, and neighbouring windows tell little more


def calibrate_forecasts(
    network: ColumnModel, part: Windows, earlier: Intervals | None
) -> tuple[ColumnModel, Intervals]:
    """The network with the shares that suit `part`, as a copy if it has any, and the intervals of its forecasts."""
    tokens = CELLS // part.horizon
    if network.correction is not None:
        tokens = min(tokens // 2, TOKENS_WITH_PRIOR)
    origins = part.sample(part.origins, tokens)

    forecasts, targets, ages, begun = [], [], [], []
    with evaluating(network):
        for batch in network.batches(part, origins):
            forecasts.append(_forecasts(network, batch))
            targets.append(batch.target.masked_fill(~batch.scored_cells(), torch.nan).float().cpu())
            ages.append(stale_steps(network, batch).cpu())
            begun.append(network.begun(batch).cpu())
    parts, target = torch.cat(forecasts, dim=1), torch.cat(targets)
    floor, samples = part.floor.float(), _independent_samples(target, part)

    outlook = Outlook(*parts[:4])
    if network.correction is not None:
        candidates = Candidates(outlook, parts[4], Outlook(*parts[5:]))
        is_scored = ~target.isnan().all(dim=1, keepdim=True)
        reach = measure_reach(candidates, is_scored)
        candidates = candidates.faded(torch.cat(begun), reach)
        shares = choose_shares(candidates, target, floor, samples, part.ids, network.correction.shares.cpu())
        network, outlook = network.with_shares(shares, reach), candidates.blend(shares[part.ids])
    clock = None if part.clock is None else part.clock[origins[:, None] + torch.arange(part.horizon)]
    held_out = HeldOut(outlook, target, torch.cat(ages), clock, samples, from_prior=network.correction is not None)
    return network, calibrate_intervals(held_out, part, earlier)


def _forecasts(network: ColumnModel, batch: Batch) -> Tensor:
    """The parts of the network's outlook or, with a prior, those of each of its candidates."""
    if network.correction is None:
        return torch.stack(network.outlook(batch)).float().cpu()
    prior, own, corrected = network.candidates(batch)
    return torch.stack([*prior, own, *corrected]).float().cpu()


def _independent_samples(target: Tensor, part: Windows) -> Tensor:
    """Roughly, for each variate. The errors within a third of a horizon are much alike."""
    rows = min(len(part.origins) + part.horizon - 1, len(target) * part.horizon)
    scored_rows = rows * (~target.isnan()).float().mean(dim=(0, 1))
    return scored_rows / min(max(part.horizon / 3, 1), LONGEST_SHARED_ERROR)
