"""Which variates draw on which (`maps`), and an alarm for when that changes (`anomalies`)."""

from inverter.relations.anomalies.events import blamed_names, events
from inverter.relations.anomalies.labels import compare_with_labels, take_labels
from inverter.relations.maps.clustering import cluster_order, clusters

__all__ = ["blamed_names", "cluster_order", "clusters", "compare_with_labels", "events", "take_labels"]
