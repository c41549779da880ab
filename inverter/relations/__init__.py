"""Which variates draw on which, and an alarm for when that changes."""

from inverter.relations.blame import blamed_names
from inverter.relations.clustering import cluster_order, clusters
from inverter.relations.labels import compare_with_labels, take_labels
from inverter.relations.runs import events

__all__ = ["blamed_names", "cluster_order", "clusters", "compare_with_labels", "events", "take_labels"]
