"""The layers that a `widthwise.Network` is made of. Activations are listed as they are."""

from widthwise.networks.layers import (
    Aggregate,
    Attention,
    AvgPool,
    Conv,
    Dense,
    Flatten,
    GlobalAvgPool,
    LayerNorm,
    Residual,
)

__all__ = [
    "Aggregate",
    "Attention",
    "AvgPool",
    "Conv",
    "Dense",
    "Flatten",
    "GlobalAvgPool",
    "LayerNorm",
    "Residual",
]
