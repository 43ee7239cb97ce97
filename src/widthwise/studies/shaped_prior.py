"""The results on the prior of shaped networks, gathered for `widthwise.studies`."""

from widthwise.prior.graph import graph_process
from widthwise.prior.graph_loops import self_loop_statistics
from widthwise.prior.shaped import feature_map
from widthwise.prior.shaped_moments import prior_characteristic, prior_moment

__all__ = [
    "feature_map",
    "graph_process",
    "prior_characteristic",
    "prior_moment",
    "self_loop_statistics",
]
