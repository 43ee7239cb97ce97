"""Choose the noise, output scale and bias variance by the evidence, on standardised data."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

from widthwise.bayes.problem import Problem
from widthwise.bayes.scale_mixture import Modes, as_modes
from widthwise.core.arrays import Floats
from widthwise.core.checks import as_choice, as_count, as_inputs, as_number, as_targets
from widthwise.core.linalg import spectrum
from widthwise.networks.mlp import MLP, ShapedMLP
from widthwise.prior.kernels import nngp
from widthwise.tables.fitting.tuning_width import for_finite_width

TUNABLE = ("bias_variance", "output_scale")
# Each trial of the bias variance costs a kernel and its spectrum, so it sees fewer rows.
_ROWS_FOR_BIAS = 500
_ROWS_FOR_NOISE = 2000
_BIAS_VARIANCES = (1e-3, 10.0)
_SMALLEST_NOISE = 1e-4  # of the targets' variance: room for error where the rows show none
_NOISE_OVER_PRIOR = (1e-9, 1e3)  # below that, float64 cannot follow the 1/width correction


class Tuned(NamedTuple):
    """A network and noise, and the evidence of the rows that chose them."""

    net: MLP
    noise: float
    log_evidence: float


def tune(
    net: MLP,
    x: ArrayLike,
    y: ArrayLike,
    *,
    noise: float | None = None,
    choose: Collection[str] = TUNABLE,
    seed: int = 0,
) -> Tuned:
    """Maximise the evidence over `noise`, if it is None, and the arguments named in `choose`.

    A shaped network has no biases to choose. Past a few hundred rows, a
    seeded sample chooses. The search is at infinite width; a finite `net` then refines it.
    """
    inputs = as_inputs(x)
    targets = as_targets(y, len(inputs)).reshape(len(inputs), -1)
    noise = None if noise is None else as_number(noise, "noise", at_least=0)
    names = [choose] if isinstance(choose, str) else choose
    choose = [as_choice(name, "setting", TUNABLE) for name in names]
    order = np.random.default_rng(as_count(seed, "seed", at_least=0)).permutation(len(inputs))

    def best_for(trial: MLP, rows: int) -> tuple[Tuned, Modes]:
        sample = np.sort(order[:rows])
        return _choose_noise_and_scale(
            trial, inputs[sample], targets[sample], noise, "output_scale" in choose
        )

    def with_bias(log_variance: float) -> MLP:
        return net.replace(bias_variance=math.exp(log_variance))

    lowest = {"noise": _SMALLEST_NOISE} if noise is None else {}
    if "output_scale" in choose:
        lowest["output_scale"] = 0.0
    if "bias_variance" in choose and not isinstance(net, ShapedMLP):
        lowest["bias_variance"] = _BIAS_VARIANCES[0]
        found = minimize_scalar(
            lambda log_variance: -best_for(with_bias(log_variance), _ROWS_FOR_BIAS)[0].log_evidence,
            bounds=np.log(_BIAS_VARIANCES),
            options={"xatol": 0.1},
        )
        net = with_bias(found.x)
    best, modes = best_for(net, _ROWS_FOR_NOISE)
    # Without a target to fit, a finite network's evidence has no maximum.
    if net.widths is None or not modes.inside.any():
        return best
    sample = np.sort(order[:_ROWS_FOR_NOISE])
    start = Problem(best.net, inputs[sample], targets[sample], best.noise)
    return Tuned(*for_finite_width(start, modes, lowest, seed))


def _choose_noise_and_scale(
    net: MLP, x: Floats, y: Floats, noise: float | None, choose_scale: bool
) -> tuple[Tuned, Modes]:
    """In the kernel's eigenbasis this is a search in one number, the noise over scale^2.

    The modes are those of the chosen network.
    """
    values, vectors = spectrum(nngp(net, x))
    modes = as_modes(values, vectors, y)
    squares, outputs = np.sum((vectors.T @ y) ** 2, axis=1), y.shape[1]
    if noise == 0:
        values, squares = values[values > 0], squares[values > 0]
    typical = float(values.mean()) if values.any() else 1.0

    def candidates(ratios: Floats) -> tuple[Floats, Floats]:
        """The best factor on the kernel, and the noise, at each ratio."""
        ratios = 0 * ratios if noise == 0 else ratios
        if not choose_scale:
            gains = np.ones_like(ratios)
        elif noise:
            gains = noise / ratios
        else:
            gains = np.sum(squares / (values + ratios[:, None]), axis=1) / max(y.size, 1)
            floor = _SMALLEST_NOISE / (ratios if noise is None else 1e3 * typical)
            gains = np.maximum(gains, floor)
        noises = np.maximum(gains * ratios, _SMALLEST_NOISE)
        return gains, noises if noise is None else np.full_like(gains, noise)

    low, high = (typical * bound for bound in _NOISE_OVER_PRIOR)
    if noise and choose_scale:  # the search is then for the scale, whatever the noise
        high = max(high, noise * typical * 1e6)
    elif not choose_scale:
        low, high = _SMALLEST_NOISE, 10.0
    for _ in range(4):  # a grid finds the best of several peaks, and finer grids climb it
        ratios = np.geomspace(low, high, 49)
        gains, noises = candidates(ratios)
        variances = gains[:, None] * values + noises[:, None]
        terms = squares / variances + outputs * np.log(2 * np.pi * variances)
        best = int(np.argmin(terms.sum(axis=1)))
        low, high = ratios[max(best - 1, 0)], ratios[min(best + 1, len(ratios) - 1)]
    scaled = net.replace(output_scale=net.output_scale * math.sqrt(gains[best]))
    tuned = Tuned(scaled, float(noises[best]), -float(terms[best].sum()) / 2)
    return tuned, modes._replace(values=gains[best] * modes.values)
