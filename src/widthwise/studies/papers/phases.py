"""Where depth helps, and where overfitting is benign (Hanin and Zlokapa, Figures 2 and 3, 6.5).

The paper's exponents are relative to the number of rows P: the targets lie along direction
P^`alignment`, and the noise is P^(1 - `coldness`), since its B = P / noise is P^delta.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.bayes.large_depth.posterior import LargeDepth
from widthwise.bayes.problem import as_problem
from widthwise.core.arrays import Floats, root_mean_square
from widthwise.core.checks import as_count, as_number, as_targets
from widthwise.core.errors import InvalidInput
from widthwise.networks.mlp import ShapedMLP
from widthwise.studies.papers.depth import gain_on_features
from widthwise.studies.papers.geometry import features_of
from widthwise.studies.papers.power_law import power_law_data


class PhaseDiagram(NamedTuple):
    """The gain from depth on power-law data, shaped (alignments, exponents).

    Attributes:
        gain: d log Z / d(L / N), computed from the evidence.
        rising, falling: By Corollary 6.10 the gain is P^rising - c P^falling, up to constants.
            Where k^alpha > B, the loss is B^3 k^(-2 alpha) and not B, as the paper has it.
    """

    gain: Annotated[Floats, "alignments exponents"]
    rising: Annotated[Floats, "alignments exponents"]
    falling: Annotated[Floats, "alignments exponents"]


class NoiseSweep(NamedTuple):
    """For each noise, the log evidence and the posterior's mean squared error on the test rows."""

    log_evidence: Annotated[Floats, "noises"]
    error: Annotated[Floats, "noises"]


def phase_diagram(
    net: ShapedMLP,
    exponents: Annotated[ArrayLike, "exponents"],
    alignments: Annotated[ArrayLike, "alignments"],
    *,
    rows: int = 200,
    coldness: float = math.inf,
    seed: int = 0,
) -> PhaseDiagram:
    """Figure 2, or with a finite `coldness` Figure 3, on one draw of the data's directions.

    As in the paper the features are drawn, whether or not a negative psi could produce them.
    """
    rows = as_count(rows, "rows", at_least=2)
    coldness = as_number(coldness, "coldness", at_least=0, infinite=True)
    exponent, alignment = np.meshgrid(
        _as_list(exponents, "exponents"), _as_list(alignments, "alignments")
    )
    if alignment.min() < 0 or alignment.max() > 1 or exponent.min() <= 0:
        raise InvalidInput("alignments must lie between 0 and 1, and exponents above 0.")
    gain, noise = np.empty(exponent.shape), rows ** (1 - coldness)
    for column in range(gain.shape[1]):
        # The features are the eigenvectors, scaled. Those past the first `rows` are zero.
        x = power_law_data(rows, exponent.item(0, column), seed=seed).x
        features = features_of(x, None)[:, :rows]
        for row, direction in enumerate(np.rint(rows ** alignment[:, 0]).astype(int)):
            along = features[:, [direction - 1]]
            gain[row, column] = gain_on_features(
                net, features, along / root_mean_square(along), noise
            ).total

    # Noise below the last eigenvalue does nothing, so every colder case is that of B = P^alpha.
    coldest = np.minimum(coldness, exponent)
    # Past k^alpha = B the fit shrinks by B / k^alpha, and both alpha.f and the loss by its square.
    shrinkage = 2 * np.minimum(coldest - exponent * alignment, 0.0)
    rising = 2 * np.maximum(coldest / exponent, exponent * alignment + shrinkage)
    return PhaseDiagram(gain, rising, coldest + shrinkage)


def noise_sweep(
    net: ShapedMLP,
    x: Annotated[ArrayLike, "rows features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    x_test: Annotated[ArrayLike, "test_rows features"],
    y_test: Annotated[ArrayLike, "test_rows *outputs"],
    noises: Annotated[ArrayLike, "noises"],
) -> NoiseSweep:
    """Evidence and error at large depth (6.8 to 6.10). If no noise is best, overfitting is benign.

    The error is that of one draw from the posterior: the squared bias plus the variance.
    """
    figures = []
    for noise in _as_list(noises, "noises"):
        fit = LargeDepth(as_problem(net, x, y, noise))
        prediction = fit.predict(x_test)
        truth = as_targets(y_test, len(prediction.mean), "y_test")
        if truth.shape != prediction.mean.shape:
            raise InvalidInput(f"y_test must have the shape {prediction.mean.shape}, like y.")
        error = np.mean((prediction.mean - truth) ** 2 + prediction.variance)
        figures.append((fit.log_evidence, error))
    return NoiseSweep(*np.array(figures).T)


def _as_list(values: ArrayLike, name: str) -> Floats:
    listed = np.ravel(values)
    return as_targets(listed, len(listed), name)
