import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from inverter import InverterError
from inverter.relations import take_labels
from inverter.relations.anomalies.labels import ranking_figures, z_score

LABELS = (np.arange(100) // 10 == 7).astype(int)


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_the_figures_match_scikit_learn_with_and_without_ties(decimals):
    random = np.random.default_rng(0)
    truth = random.random(500) < 0.2
    score = (truth + random.normal(size=500)).round(decimals)
    expected = roc_auc_score(truth, score), average_precision_score(truth, score)
    assert ranking_figures(truth, score) == pytest.approx(expected)


def test_the_baseline_is_a_smoothed_z_score_on_the_training_scale(forecaster, frame, fresh):
    training = frame[:4200]
    expected = (((fresh - training.mean()) / training.std(ddof=0)) ** 2).mean(axis=1).rolling(10).mean()
    np.testing.assert_allclose(z_score(forecaster.match(fresh))[9:], expected[9:])


def test_a_label_column_is_taken_out_and_follows_the_input_rows(forecaster, fresh):
    table, truth = take_labels(forecaster.read(fresh[:100][::-1].assign(Fault=LABELS)), "fault")
    assert table.names == tuple(fresh.columns)
    np.testing.assert_array_equal(table.values, fresh[:100])
    np.testing.assert_array_equal(truth, LABELS)


@pytest.mark.parametrize("header", ["", "label\n"])
def test_labels_come_from_a_file(forecaster, fresh, tmp_path, header):
    (tmp_path / "labels.txt").write_text(header + "\n".join(map(str, LABELS)) + "\n")
    np.testing.assert_array_equal(take_labels(forecaster.read(fresh[:100]), str(tmp_path / "labels.txt"))[1], LABELS)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS[1:], "one a row"),
        (2 * LABELS, "got 2"),
        (0 * LABELS, "both a 0 and a 1"),
        (["no"] * 100, "0 for normal"),
        ("nowhere", "neither a file nor among"),
    ],
)
def test_bad_labels_are_explained(forecaster, fresh, labels, message):
    with pytest.raises(InverterError, match=message):
        take_labels(forecaster.read(fresh[:100]), labels)
