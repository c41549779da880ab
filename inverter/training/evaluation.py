"""Scoring a fitted model on a table, and never silently on rows that it has learned from."""

from inverter.data.split import ChosenSplit, Split, SplitSpec, split_rows
from inverter.data.windows import Windows
from inverter.errors import InverterError, log, option
from inverter.forecast.intervals import band
from inverter.forecast.scores import DEFAULT_LEVEL, Scores, score_windows
from inverter.training.fitted import Fitted

USUAL_LEVELS = (50, 60, 70, 75, 80, 90, 95, 98, 99)


def held_out_scores(fitted: Fitted, windows: Windows, spec: SplitSpec | None, level: float) -> Scores:
    """What `Forecaster.evaluate` returns."""
    span = fitted.span
    if spec is not None:
        split = split_rows(spec, windows.rows)
        if (known := min(span.rows_known(windows) or 0, sum(split)) - split.learned) > 0:
            log.warning(f"The model has learned from {known:,} of these test rows, so the scores flatter it.")
        return score_split(fitted, windows, split, level)
    if fitted.scores is not None and span.starts(windows):
        later = windows.series[windows.is_target, span.split.train :]
        if later.isnan().all():
            return _scores_of_fit(fitted.scores, level)
    return score_split(fitted, windows, span.held_out(windows), level)


def score_split(fitted: Fitted, windows: Windows, split: Split, level: float = DEFAULT_LEVEL) -> Scores:
    """The scores on the test part of any split."""
    baselines = fitted.require_baselines()
    windows = windows.part(split, "test")
    if not windows.origins:
        raise InverterError(
            f"Scoring needs {windows.horizon} test rows with {windows.model_lookback} rows before them, and the data "
            f"has {split.test} test rows among {windows.rows}. Add rows, or give another split."
        )
    is_chosen = isinstance(split, ChosenSplit)  # a given one is scored exactly as papers do
    # After a refit, the coverage at another level can no longer be measured on these rows.
    others = USUAL_LEVELS if is_chosen and split.validation else ()
    return score_windows(
        fitted.network, fitted.intervals, baselines, windows, windows.origins, level, others, is_chosen
    )


def _scores_of_fit(scores: Scores, level: float) -> Scores:
    band(level)
    if scores.coverages and level not in scores.coverages:
        raise InverterError(
            "The model was refitted on all rows of this table, and the coverage was measured before that only at the "
            f"levels {', '.join(f'{each:g}' for each in sorted(scores.coverages))}. For {level:g}, evaluate it on "
            f"later rows, or fit with {option('Training.split', '0.7,0.1,0.2')}."
        )
    log.warning("The model was refitted on all rows of this table, so these are the held-out scores from before that.")
    return scores.at_level(level)
