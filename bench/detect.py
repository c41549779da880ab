"""Relations and anomaly detection, on generated data and on server metrics."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import pandas as pd
import torch

from bench.datasets import SPLIT, UNCHANGED
from bench.store import RESULTS, Store
from inverter import Forecaster, Training, fit, invert
from inverter.data.synthetic import plant_break, two_groups
from inverter.display import markdown
from inverter.relations import blamed_names, clusters
from inverter.relations.anomalies.alarms import gather_evidence
from inverter.relations.anomalies.calibration import Detector
from inverter.relations.anomalies.events import blame, joint_blame
from inverter.relations.anomalies.evidence import anomaly_score
from inverter.relations.anomalies.labels import ranking_figures, z_score

Run = dict[str, Any]

TWO_GROUPS = [(24, 6, 0), (24, 6, 1), (24, 6, 2), (96, 96, 0)]  # lookback, horizon, seed
MACHINES = ["1-2", "1-5", "2-1", "2-4", "2-8", "3-5", "3-11"]
UNLABELLED = {"ETTh1": "ETTh1.csv.gz", "ETTh2": "ETTh2.csv.gz", "Exchange": "exchange_rate.txt.gz"}
SCORES = ["error only", "attention only", "relations only", "combined", "z-score"]
RATES = [0.05, 0.01, 0.001]
BREAK_ROWS = 300
CONTEXT = 1000


def two_group_run(lookback: int, horizon: int, seed: int) -> Run:
    torch.manual_seed(seed)
    frame = two_groups(seed=seed)
    forecaster = fit(
        invert(lookback=lookback, horizon=horizon), frame, training=Training(split=SPLIT, seed=seed, prior=False)
    )
    groups = [[name for name in frame.columns if name[0] == group] for group in "ab"]
    first, last = forecaster.relations(frame, block=0), forecaster.relations(frame)

    def inside(table: pd.DataFrame) -> float:
        return float(sum(table.loc[group, group].to_numpy().sum() for group in groups) / len(table))

    return {
        "inside": inside(last),
        "inside_first_block": inside(first),
        "recovered": clusters(last, 2) == groups,
        "false_alarms": flagged_shares(forecaster, two_groups(seed=1000 + seed), lookback),
    } | planted_breaks(forecaster, frame, seed)


def planted_breaks(forecaster: Forecaster, frame: pd.DataFrame, seed: int) -> Run:
    """Each variate in turn breaks once, in its own copy of the test part."""
    random = np.random.default_rng(seed)
    first = len(frame) - forecaster.fitted.span.split.test
    rows = np.arange(first, len(frame))
    truths, scores, hits = {}, {}, []
    for name in frame.columns:
        start, shift = int(random.integers(first, len(frame) - BREAK_ROWS)), int(random.integers(500, 5000))
        broken = plant_break(frame, name, start, BREAK_ROWS, shift).iloc[first - CONTEXT :]
        truths[name] = (start <= rows) & (rows < start + BREAK_ROWS)
        scores[name] = all_scores(forecaster, broken).iloc[CONTEXT:]
        hits.append(first_blamed(scores[name][truths[name]]) == name)

    def pooled(names: list[str]) -> Run:
        return figures(np.concatenate([truths[name] for name in names]), pd.concat([scores[name] for name in names]))

    noisy = [name for name in truths if name[1] in "45"]
    return {"breaks": pooled(list(truths)), "noisy_breaks": pooled(noisy), "hits": sum(hits), "events": len(hits)}


def machine_run(folder: Path, machine: str) -> Run:
    file = f"machine-{machine}.txt"
    train, test = (pd.read_csv(folder / part / f"{file}.xz", header=None) for part in ("train", "test"))
    train.columns = test.columns = [f"m{column + 1}" for column in range(train.shape[1])]
    forecaster = small_fit(train, "0.8,0.19,0.01")
    # The test file continues the training file, whose end fills the lookback.
    scores = all_scores(forecaster, pd.concat([train.iloc[-CONTEXT:], test], ignore_index=True)).iloc[CONTEXT:]
    truth = np.loadtxt(folder / "test_label" / file) == 1
    deviations = ((test - train.mean()) / train.std().where(train.std() > 1e-12, 1)) ** 2

    hits, z_hits, chance = [], [], []
    for line in (folder / "interpretation_label" / file).read_text().split():
        span, columns = line.split(":")
        event, guilty = slice(*map(int, span.split("-"))), {f"m{column}" for column in columns.split(",")}
        hits.append(first_blamed(scores.iloc[event]) in guilty)
        z_hits.append(deviations.iloc[event].sum().idxmax() in guilty)
        chance.append(len(guilty) / train.shape[1])
    flagged = scores["combined"] > detector_of(forecaster).threshold(0.01)
    return {
        "figures": figures(truth, scores),
        "events": len(hits),
        "hits": sum(hits),
        "z_hits": sum(z_hits),
        "chance_hits": sum(chance),
        "flagged_normal": float(flagged[~truth].mean()),
        "flagged_anomalous": float(flagged[truth].mean()),
    }


def unlabelled_run(path: Path) -> Run:
    forecaster = small_fit(path, SPLIT)
    split = forecaster.fitted.span.split
    return {"false_alarms": flagged_shares(forecaster, path, split.train + split.validation)}


def small_fit(data: pd.DataFrame | Path, split: str) -> Forecaster:
    torch.manual_seed(0)
    training = Training(split=split, epochs=2, max_batches=120, prior=False)
    return fit(invert(lookback=24, horizon=6, dim=64), data, training=training, reading=UNCHANGED)


def detector_of(forecaster: Forecaster) -> Detector:
    assert forecaster.fitted.detector is not None
    return forecaster.fitted.detector


def all_scores(forecaster: Forecaster, frame: pd.DataFrame) -> pd.DataFrame:
    data = forecaster.match(frame)
    evidence = gather_evidence(forecaster.fitted.network, detector_of(forecaster), data)
    terms = evidence.error, evidence.attention, evidence.relation + evidence.attention, evidence.total
    scores = pd.DataFrame(dict(zip(SCORES, [*map(anomaly_score, terms), z_score(data)], strict=True)))
    return scores.assign(blame=blame(evidence.total, data.names))


def first_blamed(event: pd.DataFrame) -> str:
    return blamed_names(joint_blame(event.rename(columns={"combined": "score"})))[0]


def figures(truth: np.ndarray, scores: pd.DataFrame) -> Run:
    return {name: ranking_figures(truth, scores[name].to_numpy()) for name in SCORES}


def flagged_shares(forecaster: Forecaster, data: pd.DataFrame | Path, first: int) -> list[float]:
    scores, detector = forecaster.detect(data)["score"].iloc[first:], detector_of(forecaster)
    return [float((scores > detector.threshold(rate)).mean()) for rate in RATES]


def tables(groups: dict[str, Run], machines: dict[str, Run], unlabelled: dict[str, Run]) -> dict[str, str]:
    def pairs(*runs: Run) -> list[str]:
        return ["{:.3f} / {:.3f}".format(*np.mean([run[name] for run in runs], axis=0)) for name in SCORES]

    def blamed(*runs: Run, key: str = "hits") -> str:
        return f"{sum(run[key] for run in runs):.0f} of {sum(run['events'] for run in runs)}"

    def faults(*runs: Run) -> list[str]:
        shares = [f"{np.mean([run[key] for run in runs]):.1%}" for key in ("flagged_normal", "flagged_anomalous")]
        return [*(blamed(*runs, key=key) for key in ("hits", "z_hits", "chance_hits")), *shares]

    by_machine = {name: [run] for name, run in machines.items()} | {"all seven": list(machines.values())}
    clean = {f"two groups, {name}": run for name, run in groups.items()} | unlabelled
    return {
        "Relations": markdown(
            ["model", "inside the group, last block", "first block", "clusters are the groups"],
            [[n, r["inside"], r["inside_first_block"], "yes" if r["recovered"] else "no"] for n, r in groups.items()],
        ),
        "Planted breaks": markdown(
            ["model", *SCORES, "blamed first"],
            [[name, *pairs(run["breaks"]), blamed(run)] for name, run in groups.items()]
            + [["noisy variates only, mean", *pairs(*(run["noisy_breaks"] for run in groups.values())), None]],
        ),
        "SMD": markdown(
            ["machine", *SCORES],
            [[name, *pairs(*(run["figures"] for run in runs))] for name, runs in by_machine.items()],
        ),
        "SMD blame and flags": markdown(
            ["machine", "blame hits", "z-score's hits", "by chance", "normal rows flagged", "anomalous rows flagged"],
            [[name, *faults(*runs)] for name, runs in by_machine.items()],
        ),
        "False alarms": markdown(
            ["data", *(f"asked {rate:.1%}" for rate in RATES)],
            [[name, *(f"{share:.2%}" for share in run["false_alarms"])] for name, run in clean.items()],
        ),
    }


def main(*, data: Path, out: Path = RESULTS / "detect.json") -> None:
    """Finished runs are kept, so a stopped benchmark resumes.

    Args:
        data: The folder with smd/, ETT and Exchange.
        out: The JSON file of finished runs.
    """
    logging.getLogger("inverter").setLevel(logging.ERROR)
    run = Store(out).run

    settings = {"{} -> {}, seed {}".format(*setting): setting for setting in TWO_GROUPS}
    groups = {name: run(f"two groups, {name}", partial(two_group_run, *setting)) for name, setting in settings.items()}
    machines = {name: run(f"smd {name}", partial(machine_run, data / "smd", name)) for name in MACHINES}
    unlabelled = {name: run(name, partial(unlabelled_run, data / file)) for name, file in UNLABELLED.items()}
    for title, table in tables(groups, machines, unlabelled).items():
        print(f"### {title}\n\n{table}\n")


if __name__ == "__main__":
    cyclopts.run(main)
