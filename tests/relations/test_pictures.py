import numpy as np

from inverter.data.synthetic import plant_break
from inverter.plots.anomalies import plot_anomalies
from inverter.plots.relations import MOST_NODES, plot_relations, strongest_edges

HOSTILE = r"$\frac{1$"


def test_both_pictures_keep_names_as_text(quick_fit, fresh, tmp_path):
    data = fresh.rename(columns={"a2": HOSTILE}).tz_localize("UTC")
    forecaster = quick_fit(data)
    plot_relations(forecaster, data, tmp_path / "relations.svg", at=data.index[-1])
    drawn = (tmp_path / "relations.svg").read_text()
    assert HOSTILE in drawn and "past the end of the data" in drawn

    broken = forecaster.match(plant_break(data, HOSTILE, 1100))
    plot_anomalies(broken.table, forecaster.detect(broken), tmp_path / "anomalies.svg", np.arange(len(data)) > 1100)
    drawn = (tmp_path / "anomalies.svg").read_text()
    assert f"{HOSTILE}, shaded" in drawn and "labelled anomaly" in drawn


def test_one_still_variate_without_times_is_drawn(quick_fit, tmp_path):
    data = np.ones((200, 1))
    forecaster = quick_fit(data)
    plot_relations(forecaster, data, tmp_path / "relations.svg")
    plot_anomalies(forecaster.read(data), forecaster.detect(data), tmp_path / "anomalies.svg")
    assert "No variate gives another" in (tmp_path / "relations.svg").read_text()
    assert "0 of 200 steps flagged" in (tmp_path / "anomalies.svg").read_text()


def test_the_graph_keeps_the_heaviest_edges_among_few_nodes():
    weights = np.random.default_rng(0).dirichlet(np.ones(900), size=900)
    weights[7, 7], weights[3, 800] = 0.9, 0.5
    edges = strongest_edges(weights, 1 / 900)
    assert edges[0] == (3, 800)
    assert MOST_NODES - 2 < len({node for edge in edges for node in edge}) <= MOST_NODES
