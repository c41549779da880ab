import numpy as np
import pandas as pd
import pytest
import torch

from inverter import InverterError
from inverter.data import Table
from inverter.relations import cluster_order, clusters
from inverter.relations.maps import attention, overview, table
from inverter.relations.maps.overview import Overview


def test_rows_are_named_shares_in_the_order_of_the_data(forecaster, fresh):
    relations = forecaster.relations(fresh)
    backwards = forecaster.relations(fresh[fresh.columns[::-1]])
    assert list(backwards.index) == list(backwards.columns) == list(fresh.columns[::-1])
    pd.testing.assert_frame_equal(backwards.iloc[::-1, ::-1], relations)
    np.testing.assert_allclose(relations.sum(axis=1), 1, rtol=1e-5)
    assert relations.attrs["kind"] == "exact"


@pytest.mark.parametrize(("block", "place"), [(0, 0), (1, 1), (None, 1)])
def test_a_chosen_time_gives_the_map_of_the_window_that_ends_there(quick_fit, fresh, block, place):
    plain = quick_fit(fresh[:300], identities=False, calendar=False)
    expected = plain.model.attention_maps(torch.tensor(fresh[85:101].to_numpy())[None])[0, place]
    np.testing.assert_allclose(plain.relations(fresh, at=str(fresh.index[100]), block=block), expected, atol=1e-5)
    np.testing.assert_allclose(
        plain.relations(fresh.reset_index(drop=True), at="100", block=block), expected, atol=1e-5
    )


def test_the_default_is_the_mean_over_windows(forecaster, fresh):
    each = [forecaster.relations(fresh[:19], at=time) for time in fresh.index[15:19]]
    np.testing.assert_allclose(forecaster.relations(fresh[:19]), sum(each) / 4, atol=1e-6)


def test_top_partners_are_the_heaviest_other_variates_however_rows_are_chunked(forecaster, fresh, monkeypatch):
    fresh = fresh[fresh.columns[::-1]]
    square = forecaster.relations(fresh)
    monkeypatch.setattr(attention, "ROWS_AT_ONCE", 3)
    partners = forecaster.relations(fresh, top=2)
    assert list(partners.index.unique()) == list(fresh.columns)
    for name, row in square.iterrows():
        heaviest = row.drop(name).nlargest(2)
        assert list(partners.loc[name, "partner"]) == list(heaviest.index)
        np.testing.assert_allclose(partners.loc[name, "weight"], heaviest, rtol=1e-5)


def test_wide_data_gets_partners_without_asking(forecaster, fresh, monkeypatch):
    monkeypatch.setattr(table, "MOST_SQUARE", 9)
    assert list(forecaster.relations(fresh).columns) == ["rank", "partner", "weight"]


def test_influence_is_labelled_and_bounded(quick_fit, fresh, monkeypatch):
    squashed = quick_fit(fresh[:300], lambda q, k, v: ((q @ k.mT).softmax(dim=-1) @ v).tanh())
    assert squashed.relations(fresh[:40]).attrs["kind"] == "influence"
    assert squashed.detect(fresh[:100])["score"].iloc[16:].gt(0).all()
    monkeypatch.setattr(attention, "MOST_INFLUENCE_VARIATES", 9)
    with pytest.raises(InverterError, match="fewer columns"):
        squashed.relations(fresh)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"at": "teatime"}, "at must be an ISO 8601 time from"),
        ({"at": ""}, "at must be an ISO 8601 time from"),
        ({"at": "1999-01-01"}, "looks back 16 rows"),
        ({"at": "2099-01-01"}, "at must be an ISO 8601 time from"),
        ({"block": 2}, "from 0 to 1"),
        ({"top": 0}, "at least 1"),
    ],
)
def test_bad_arguments_are_explained(forecaster, fresh, arguments, message):
    with pytest.raises(InverterError, match=message):
        forecaster.relations(fresh, **arguments)


def test_a_window_without_values_is_refused(forecaster, fresh):
    with pytest.raises(InverterError, match="no values"):
        forecaster.relations(fresh.drop(fresh.index[100:150]), at=fresh.index[140])
    with pytest.raises(InverterError, match="no values"):
        forecaster.relations(Table(np.full((50, 2), np.nan), ("a1", "a2")))


def test_clustering_finds_interleaved_groups():
    names = list("axbycz")
    weights = np.where(np.add.outer(range(6), range(6)) % 2, 0.05, 0.85 / 3)
    relations = pd.DataFrame(weights, names, names)
    assert clusters(relations, 2) == [["a", "b", "c"], ["x", "y", "z"]]
    assert set(cluster_order(relations)[:3]) in ({"a", "b", "c"}, {"x", "y", "z"})


@pytest.mark.parametrize("most_shown", [10, 4])
def test_the_picture_shows_the_table_beside_pearson_correlation(forecaster, fresh, monkeypatch, most_shown):
    monkeypatch.setattr(overview, "MOST_SHOWN", most_shown)
    at = fresh.index[100]
    view = Overview.of(forecaster.fitted.network, forecaster.match(fresh), at, None)
    assert len(view.names) == most_shown
    np.testing.assert_allclose(view.attention, forecaster.relations(fresh, at=at).loc[view.names, view.names])
    np.testing.assert_allclose(view.lookback, fresh[85:101][view.names].corr(), atol=1e-9)
    np.testing.assert_allclose(view.future, fresh[101:105][view.names].corr(), atol=1e-9)
