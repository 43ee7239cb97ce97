"""The surface onto which a deep shaped network maps its inputs (Hanin and Zlokapa, Figure 1)."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_inputs
from widthwise.core.errors import OutOfRange
from widthwise.networks.mlp import ShapedMLP
from widthwise.prior.shaped.features import as_shaped, feature_map, psi_hat, refusing_overflow


def curvature(net: ShapedMLP) -> float:
    """Positive on a sphere (psi < 0), 0 on a plane, and negative on a hyperboloid (psi > 0)."""
    return -2 * psi_hat(as_shaped(net)) * math.exp(-2 * net.eta) / net.output_scale**2


@refusing_overflow()
def lift(
    net: ShapedMLP, x: Annotated[ArrayLike, "rows features"]
) -> Annotated[Floats, "rows features+1"]:
    """Rows (height, x_hat) on the surface height^2 + curvature |x_hat|^2 = 1.

    Each is where the ray from the origin through (1, x / sqrt(N_0)) meets the surface, once x is
    multiplied by the network's gain e^eta `output_scale`. Dropping the height gives `feature_map`.
    """
    features, x = feature_map(net, x), as_inputs(x)
    height = (1 - 2 * psi_hat(net) * np.mean(x**2, axis=1)) ** -0.5
    return np.column_stack([height, features])


@refusing_overflow()
def inverse_feature_map(
    net: ShapedMLP, features: Annotated[ArrayLike, "rows features"]
) -> Annotated[Floats, "rows features"]:
    """The inputs whose `feature_map` is `features`.

    Raises:
        OutOfRange: A row lies beyond the sphere's rim, where no input arrives.
    """
    features = as_inputs(features, "features")
    reach = curvature(net) * np.sum(features**2, axis=1, keepdims=True)
    if reach.max() >= 1:
        raise OutOfRange(
            f"No input has the features of row {reach.argmax()}: with a negative psi they are "
            f"shorter than {curvature(net) ** -0.5:.3g}. Use a psi above "
            f"{net.psi / reach.max():.3g}."
        )
    gain = net.output_scale * math.exp(net.eta)
    return features * np.sqrt(features.shape[1] / (1 - reach)) / gain


def features_of(x: ArrayLike, net: ShapedMLP | None) -> Floats:
    """The `feature_map` of `net`; without one, that of a linear network, x / sqrt(N_0)."""
    return feature_map(ShapedMLP(1) if net is None else net, x)
