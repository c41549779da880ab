"""The keys of a model file that hold the detector. See keys.py."""

import torch
from torch import Tensor

from inverter.relations.anomalies.calibration import Detector
from inverter.relations.anomalies.evidence import AttentionTerm, ErrorTerm, NormalState, RelationTerm
from inverter.relations.anomalies.gaussian import Gaussian


def write_detector(detector: Detector) -> dict[str, Tensor]:
    error, relation = detector.normal.error, detector.normal.relation
    arrays = {
        "constant": detector.constant,
        "judged": detector.judged,
        "thresholds": detector.thresholds,
        "error.mean": error.gaussian.mean,
        "error.scale": error.gaussian.scale,
        "error.loadings": error.gaussian.loadings,
        "error.variance": error.variance,
        "relation.mean": relation.gaussian.mean,
        "relation.scale": relation.gaussian.scale,
        "relation.loadings": relation.gaussian.loadings,
        "relation.variance": relation.variance,
        "relation.recent_share": relation.recent_share,
        "relation.level_scale": relation.level_scale,
        "relation.distance_weight": relation.distance_weight,
        "relation.sum_weight": relation.sum_weight,
        "attention.scale": detector.normal.attention.scale,
    }
    return {f"detector.{key}": torch.tensor(array) for key, array in arrays.items()}


def read_detector(saved: dict[str, Tensor], rows: int) -> Detector:
    arrays = {key: tensor.numpy() for key, tensor in saved.items()}

    def gaussian(term: str) -> Gaussian:
        return Gaussian(mean=arrays[f"{term}.mean"], scale=arrays[f"{term}.scale"], loadings=arrays[f"{term}.loadings"])

    relation = RelationTerm(
        gaussian=gaussian("relation"),
        variance=arrays["relation.variance"],
        recent_share=arrays["relation.recent_share"],
        level_scale=arrays["relation.level_scale"],
        distance_weight=arrays["relation.distance_weight"],
        sum_weight=arrays["relation.sum_weight"],
    )
    error = ErrorTerm(gaussian=gaussian("error"), variance=arrays["error.variance"])
    return Detector(
        normal=NormalState(error, relation, AttentionTerm(scale=arrays["attention.scale"])),
        constant=arrays["constant"],
        judged=arrays["judged"],
        thresholds=arrays["thresholds"],
        rows=rows,
    )
