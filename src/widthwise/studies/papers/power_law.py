"""The power-law data model (Hanin and Zlokapa, Definition 6.3 and Appendix A), and its fit.

The features are X = sqrt(P) sum_j sqrt(lambda_j) v_j u_j^T, with lambda_j in proportion to
j^-`exponent` and summing to 1. The targets are sqrt(P) v_k, where k is `direction`, plus noise of
variance `label_noise`.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_count, as_number, as_targets
from widthwise.core.errors import InvalidInput, OutOfRange
from widthwise.core.limits import require_host_memory
from widthwise.networks.mlp import ShapedMLP
from widthwise.prior.shaped.features import refusing_overflow
from widthwise.studies.papers.geometry import features_of, inverse_feature_map

_MEDIAN_CHI_SQUARED = 0.4549364231


class PowerLawData(NamedTuple):
    """Training rows, and test rows with their noise-free targets."""

    x: Annotated[Floats, "rows features"]
    y: Annotated[Floats, "rows"]
    x_test: Annotated[Floats, "test_rows features"]
    y_test: Annotated[Floats, "test_rows"]


class PowerLawFit(NamedTuple):
    """The power-law model nearest to a data set.

    Attributes:
        exponent: alpha, the slope of the log eigenvalues against their log rank.
        r_squared: The share of their spread that this line explains.
        direction: k, the rank by which half of the targets' signal is accounted for.
        alignment: gamma = log k / log P: 0 for targets along the top direction, 1 along the last.
        label_noise: The variance of the targets that no direction stands out from.
    """

    exponent: float
    r_squared: float
    direction: int
    alignment: float
    label_noise: float

    @property
    def non_vanishing(self) -> bool:
        """Definition 6.5: alpha > 1 and k < P^(1 / alpha), so more rows keep the signal."""
        return self.exponent > 1 and self.alignment * self.exponent < 1

    @property
    def depth_helps(self) -> bool:
        """(2.18): where depth raises a nonlinear network's evidence, and first order holds."""
        return self.non_vanishing and self.exponent < 2


def power_law_data(
    rows: int,
    exponent: float,
    direction: int = 1,
    label_noise: float = 0.0,
    *,
    net: ShapedMLP | None = None,
    test_rows: int = 0,
    seed: int = 0,
) -> PowerLawData:
    """Draw inputs whose features under `net` (by default a linear network) follow the model.

    There are twice as many features as rows. Test rows are Gaussian, and their spectrum goes on
    into the half that the training rows do not span. With psi < 0 features are bounded, and a
    psi much below -0.05 cannot produce these.
    """
    spectrum, direction, label_noise = _checked(rows, exponent, direction, label_noise)
    test_rows = as_count(test_rows, "test_rows", at_least=0)
    require_host_memory("The data", rows, lambda rows: 8 * rows * (rows + test_rows))
    rng = np.random.default_rng(as_count(seed, "seed", at_least=0))
    basis, upper = np.linalg.qr(rng.normal(size=(rows, rows)))
    white = np.zeros((rows + test_rows, 2 * rows))
    white[:rows, :rows] = math.sqrt(rows) * basis * np.sign(np.diag(upper))  # uniformly random
    y = white[:rows, direction - 1] + math.sqrt(label_noise) * rng.normal(size=rows)
    white[rows:] = rng.normal(size=(test_rows, 2 * rows))
    x = inverse_feature_map(ShapedMLP(1) if net is None else net, white * np.sqrt(spectrum))
    return PowerLawData(x[:rows], y, x[rows:], white[rows:, direction - 1])


@refusing_overflow()
def fit_power_law(
    x: Annotated[ArrayLike, "rows features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    net: ShapedMLP | None = None,
) -> PowerLawFit:
    """Fit the model to the features of `x` under `net`, or to `x` itself. Nothing is centred."""
    features = features_of(x, net)
    rows = len(features)
    targets = as_targets(y, rows).reshape(rows, -1)
    directions, singular, _ = np.linalg.svd(features, full_matrices=False)
    rank = int(np.sum(singular > singular[0] * max(features.shape) * np.finfo(float).eps))
    if rank < 2:
        raise OutOfRange(f"A power law needs 2 independent features or more, and x has {rank}.")
    exponent, r_squared = _log_log_slope(singular[:rank] / singular[0])

    energy = np.mean((directions[:, :rank].T @ targets) ** 2, axis=1)
    if 2 * rank <= rows:
        label_noise = max(np.mean(targets**2) * rows - energy.sum(), 0.0) / (rows - rank)
    else:
        label_noise = np.median((directions[:, :rank].T @ targets) ** 2) / _MEDIAN_CHI_SQUARED
    signal = np.cumsum(energy - label_noise)
    # Without any signal above the noise, the targets are as badly aligned as can be.
    direction = 1 + int(np.argmax(signal >= signal.max() / 2)) if signal.max() > 0 else rank
    return PowerLawFit(
        exponent, r_squared, direction, math.log(direction, rows), float(label_noise)
    )


def reference_quantities(
    rows: int, exponent: float, direction: int = 1, label_noise: float = 0.0, *, noise: float
) -> dict[str, float]:
    """The two tables of Appendix A, exactly and in O(rows), averaged over the label noise.

    The keys are formulas in M = (K + noise I)^-1, G = M K, alpha = M y and f = K alpha. The paper's
    B is rows / noise, and "weak" are the directions whose eigenvalue of K is below the noise.
    """
    spectrum, direction, label_noise = _checked(rows, exponent, direction, label_noise)
    spectrum, noise = spectrum[:rows], as_number(noise, "noise", at_least=0)
    kernel = rows * spectrum
    precision = 1 / (kernel + noise)
    smoother, weak = kernel * precision, kernel < noise
    energy = np.full(rows, label_noise)
    energy[direction - 1] += rows
    terms: dict[str, np.ndarray] = {
        "weak directions": weak,
        "strong directions": ~weak,
        "tr Sigma, weak": spectrum * weak,
        "tr Sigma^2, weak": spectrum**2 * weak,
        "tr M": precision,
        "tr G": smoother,
        "tr(K G) / P": spectrum * smoother,
        "tr G^2": smoother**2,
        "tr log M": np.log(precision),
        "y.M y": energy * precision,
        "|alpha|^2": energy * precision**2,
        "alpha.f": energy * precision * smoother,
        "|f|^2 / P": energy * smoother**2 / rows,
        "f.M f": energy * precision * smoother**2,
    }
    return {name: float(values.sum()) for name, values in terms.items()}


def _checked(
    rows: int, exponent: float, direction: int, label_noise: float
) -> tuple[Floats, int, float]:
    """2 `rows` eigenvalues, of which the first `rows` sum to 1, and the two checked numbers."""
    rows, exponent = as_count(rows, "rows"), as_number(exponent, "exponent", at_least=0)
    if as_count(direction, "direction") > rows:
        raise InvalidInput(f"direction must be at most rows, {rows}, not {direction}.")
    if exponent * math.log10(rows) > 100:
        raise OutOfRange(f"With exponent {exponent:g} the spectrum underflows: use a smaller one.")
    require_host_memory("The spectrum", rows, lambda rows: 24 * rows)
    spectrum = np.arange(1.0, 2 * rows + 1) ** -exponent
    label_noise = as_number(label_noise, "label_noise", at_least=0)
    return spectrum / spectrum[:rows].sum(), int(direction), label_noise


def _log_log_slope(singular: Floats) -> tuple[float, float]:
    """Weighted by 1 / rank, each octave counts alike, and a sample's bent tail does not rule."""
    ranks = np.arange(1, len(singular) + 1)
    (spread, joint), (_, total) = np.cov(np.log(ranks), 2 * np.log(singular), aweights=1 / ranks)
    return float(-joint / spread), float(joint**2 / (spread * total)) if total > 1e-20 else 1.0
