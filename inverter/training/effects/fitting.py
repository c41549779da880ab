"""The effects of a table's covariates and dates, and dropping the covariates that have none."""

import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from inverter.data.names import quoted
from inverter.data.schema import Schema
from inverter.data.windows import Windows
from inverter.errors import log
from inverter.forecast.effects import COVARIATES, DATES, Effects
from inverter.training.effects.covariates import CovariateSearch, Response
from inverter.training.effects.dates import DateResponse, date_response, has_dates
from inverter.training.effects.selection import LEAST_GAIN
from inverter.training.effects.smoothing import Smoother

FEW_COLUMNS = 8  # of a wide table, up to which each chooses its covariates by itself
FEWEST_SEASONS = 3  # with fewer, filtering one season leaves the mirror image of another, and folds share their noise
MOST_ROWS = 40_000  # the newest, for covariates
SHORTEST_REACH = 4
FEWEST_VALUES = 8  # to call a column constant
FAR_FROM_ZERO = 100  # standard deviations, beyond which a proportional effect is as good as an additive one
ADDITIVE, PROPORTIONAL = False, True


def fit_effects(
    windows: Windows, rows: int, seasons: tuple[float, ...], dates: bool = True, earlier: Effects | None = None
) -> Effects:
    """The effects on the targets that held-out stretches of the first `rows` bear out. No later row is looked at.

    Args:
        windows: The data, on the CPU.
        rows: How many rows to learn from.
        seasons: The periods of the data, in steps.
        dates: Look for patterns of dates too.
        earlier: Effects to keep, for this schema or one that it grew from. Only what they miss is added.
    """
    effects = Effects(windows.schema) if earlier is None else with_new_series(earlier, windows.schema)
    targets = _moving_targets(windows, rows)
    if len(targets) and len(windows.known):
        responses = _covariate_responses(effects.removed_from(windows), targets, rows, seasons, effects)
        effects = _with_responses(effects, windows, responses)
    if len(targets) and dates and has_dates(windows, rows):
        _, may_scale = _modes(effects, windows, targets, DATES)
        if response := date_response(effects.removed_from(windows), targets, rows, may_scale):
            effects = _with_dates(effects, windows, response)
    return effects


def with_effects(
    windows: Windows, rows: int, seasons: tuple[float, ...], dates: bool = True, earlier: Effects | None = None
) -> tuple[Windows, Effects]:
    """`fit_effects`, and the windows on a schema without the new covariates that turn out not to help."""
    effects, schema = fit_effects(windows, rows, seasons, dates, earlier), windows.schema
    _report(effects, earlier)
    # A column that the model has learned from must keep its id.
    learned = [name for name in schema.known if earlier and schema.ids[name] < len(earlier.bias)]
    numbers = {role: number for number, role in enumerate(schema.roles)}
    kept = sorted({*(numbers[schema.role_of(name)] for name in learned), *(each.role for each in effects.features)})
    useless = [role for number, role in enumerate(schema.roles) if number not in kept]
    if not useless:
        return windows, effects
    log.warning(
        f"Left out, for not lowering the error on held-out rows: {quoted([role.name for role in useless], 20)}. "
        "A forecast doesn't need their values."
    )
    smaller = schema.without(useless)
    ids = [0, *(schema.ids[name] for name in smaller.names)]
    features = tuple(feature._replace(role=kept.index(feature.role)) for feature in effects.features)
    effects = Effects(smaller, features, effects.patterns).learn(
        {name: table[ids] for name, table in effects.tables().items()}
    )
    return Windows.of(windows.table, smaller, windows.model_lookback, windows.horizon, windows.lookback), effects


def with_new_series(earlier: Effects, schema: Schema) -> Effects:
    """`earlier` on a schema that has grown. A new series gets the mean effects of the others that measure the same."""
    effects, known = earlier.extended(schema), len(earlier.bias)
    alike = defaultdict(list)
    for name, key in schema.keys.items():
        alike[key.measure].append(schema.ids[name])
    for ids in map(torch.tensor, alike.values()):
        old, new = ids[ids < known], ids[ids >= known]
        if not len(old) or not len(new):
            continue
        modes = effects.is_proportional[old].float().mean(dim=0) > 0.5
        old = old[(effects.is_proportional[old] == modes).all(dim=1)]
        if len(old):
            for table in effects.tables().values():
                table[new] = modes if table.dtype == torch.bool else table[old].mean(dim=0)
    return effects


def _moving_targets(windows: Windows, rows: int) -> Tensor:
    """A constant stays one. A column with next to no values yet gets what the others share."""
    targets = windows.is_target.nonzero().flatten()
    series = windows.series[:, :rows].numpy()
    moves = torch.from_numpy(np.fmax.reduce(series, axis=1) > np.fmin.reduce(series, axis=1))
    is_new = torch.from_numpy((~np.isnan(series)).sum(axis=1) < FEWEST_VALUES)
    return targets[(moves | is_new)[targets]]


def _modes(effects: Effects, windows: Windows, targets: Tensor, source: int) -> tuple[Tensor, Tensor]:
    """Whether each target can take an additive effect, and a proportional one. One that has some keeps their kind."""
    ids = windows.ids[targets]
    has_some = (effects.weights if source == COVARIATES else effects.date_weights + effects.days_off)[ids].any(dim=1)
    is_proportional = effects.is_proportional[ids, source]
    may_scale = torch.where(has_some, is_proportional, windows.floor[targets] > -FAR_FROM_ZERO)
    return ~(has_some & is_proportional), may_scale


def _covariate_responses(
    windows: Windows, targets: Tensor, rows: int, seasons: tuple[float, ...], earlier: Effects
) -> list[Response]:
    """The series of one measure are fitted together, and so are the columns of a wide table that has many."""
    schema, groups = windows.schema, defaultdict(list)
    may_add, may_scale = (flags.tolist() for flags in _modes(earlier, windows, targets, COVARIATES))
    for variate, id, adds, scales in zip(
        targets.tolist(), windows.ids[targets].tolist(), may_add, may_scale, strict=True
    ):
        key = schema.key(schema.names[id - 1])
        measure = key.measure if key.series or len(targets) <= FEW_COLUMNS else None
        groups[measure, (ADDITIVE,) * adds + (PROPORTIONAL,) * scales].append(variate)
    # Each group is one more chance for a useless covariate to stay.
    least_gain = LEAST_GAIN + 2 * math.log(len(groups))
    newest = slice(max(rows - MOST_ROWS, 0), rows)
    search = CovariateSearch(windows, newest, _smoother(min(rows, MOST_ROWS), windows.horizon, seasons), least_gain)
    return [each for (_, modes), group in groups.items() for each in search.responses(torch.tensor(group), modes)]


def _smoother(rows: int, horizon: int, seasons: tuple[float, ...]) -> Smoother:
    """A forecast knows the level no better than from a horizon away, so slower changes are what is filtered out."""
    periods = [round(period) for period in seasons if FEWEST_SEASONS * period <= rows]
    # A week holds its days, but a year doesn't hold its weeks.
    period = max((period for period in periods if period % periods[0] == 0), default=1)
    return Smoother(max(min(horizon, rows // 8), SHORTEST_REACH), period)


def _with_responses(effects: Effects, windows: Windows, responses: list[Response]) -> Effects:
    effects = effects.extended(windows.schema, features=tuple(f for each in responses for f in each.features))
    columns = {feature: column for column, feature in enumerate(effects.features)}
    tables = effects.tables()
    for response in responses:
        ids = windows.ids[response.variates]
        tables["weights"][ids[:, None], [columns[each] for each in response.features]] += response.weights.float()
        tables["bias"][ids] += response.bias.float()
        tables["is_proportional"][ids, COVARIATES] = response.is_proportional
    return effects.learn(tables)


def _with_dates(effects: Effects, windows: Windows, response: DateResponse) -> Effects:
    effects = effects.extended(windows.schema, patterns=tuple(each.pattern for each in response.found))
    ids, tables = windows.ids[response.variates], effects.tables()
    has_gaps = tables["days_off"][ids].any(dim=1, keepdim=True)
    tables["weekday_gaps"][ids] = torch.where(has_gaps, tables["weekday_gaps"][ids], response.gaps.float())
    for number, (pattern, is_day_off) in enumerate(response.found):
        column = effects.patterns.index(pattern)
        tables["date_weights"][ids, column] += response.weights[:, number].float()
        tables["days_off"][ids[response.applies[:, number] & is_day_off], column] = 1
    affected = response.applies.any(dim=1)
    tables["is_proportional"][ids[affected], DATES] = response.is_proportional[affected]
    return effects.learn(tables)


def _report(effects: Effects, earlier: Effects | None) -> None:
    if new := [str(pattern) for pattern in effects.patterns[len(earlier.patterns) if earlier else 0 :]]:
        more = f" and {len(new) - 6} more" if len(new) > 6 else ""
        log.info(f"Using the effects of these dates: {', '.join(new[:6])}{more}.")
