"""The results on the prior of shaped networks, gathered for `widthwise.studies`."""

from widthwise.prior.shaped.features import feature_map
from widthwise.prior.shaped.graph import graph_process
from widthwise.prior.shaped.loops import self_loop_statistics
from widthwise.prior.shaped.moments import prior_characteristic, prior_moment

__all__ = [
    "feature_map",
    "graph_process",
    "prior_characteristic",
    "prior_moment",
    "self_loop_statistics",
]
