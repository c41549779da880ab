import numpy as np
import torch

from inverter.data import read_table
from inverter.data.schema import Schema
from inverter.data.split import Split
from inverter.data.windows import Windows
from tests.quick import waves


def windows_of(data, context=None, trained_on=None):
    table = read_table(data if trained_on is None else trained_on)
    schema = Schema.empty().with_columns(table, Split(len(table.values), 0, 0)).with_roles((), ["heat"])
    return Windows.of(read_table(data), schema, 8, 4, context)


def test_a_window_that_starts_before_the_first_row_is_padded_and_only_then_incomplete():
    windows = windows_of(waves(30), context=20)
    padded, whole = windows.batch(torch.tensor([5, 25])), windows.batch(torch.tensor([25]))
    assert (padded.complete, whole.complete) == (False, True)
    assert padded.history[0, :15].isnan().all()
    assert torch.equal(padded.history[0, 15:], windows.series[:, :5].T)
    assert torch.equal(padded.history[1], whole.history[0])
    assert torch.equal(padded.covariates[0, 15:, 0], windows.series[1, :9])
    assert (padded.clock.diff() == 3600).all()
    some = windows.batch(torch.tensor([5]), torch.tensor([0, 2]))
    assert torch.equal(some.history[0, 15:], windows.series[[0, 2], :5].T)


def test_the_last_rows_of_a_long_window_are_the_models_own_window():
    windows, origins = windows_of(waves(30), context=100), torch.tensor([3, 12, 30])
    long, short = windows.batch(origins), windows.shortened().batch(origins)
    assert long.history.shape == (3, 100, 3)
    for name in ("history", "clock", "covariates", "target", "floor"):
        torch.testing.assert_close(getattr(long.last(8), name), getattr(short, name), equal_nan=True)


def test_the_floor_is_zero_for_a_column_that_is_negative_neither_here_nor_in_training():
    data = waves(30).abs()
    windows = windows_of(data.assign(load=-data["load"]), trained_on=data.assign(heat=-data["heat"]))
    np.testing.assert_allclose(windows.in_units(windows.floor), [-np.inf, -np.inf, 0], atol=1e-12)
    assert torch.equal(windows.batch(torch.tensor([9]), torch.tensor([2])).floor, windows.floor[2:])
