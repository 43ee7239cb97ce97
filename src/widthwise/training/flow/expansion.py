"""The ensemble under gradient flow, to first order in 1/width, at any times.

With C the map from something added to the output to what is left of it after training, and c its
action on a constant, the one-neuron orders d1 to d4 of `neuron` give

    mean       = infinite width + C H1 u + sum over layers of E[C d4] / width
    covariance = c (K + K1) c + sym(C H1 u, c f0)
               + sum over layers of E[(C d2)(C d2) + sym(C d1, C d3) + sym(c f0, C d4)] / width

K1 and H1 are the shifts of the mean kernels, and u is the integral of the residual. Those terms are
exact; `estimates` samples the sums. Arrays here are (times, outputs, rows), or broadcast to it.
"""

from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.errors import OutOfRange
from widthwise.core.limits import require_memory
from widthwise.core.linalg import largest_eigenvalue
from widthwise.core.repeats import DistinctRows
from widthwise.core.roots import KernelRoot
from widthwise.networks.algorithms import GradientDescent
from widthwise.networks.mlp import MLP
from widthwise.prior.kernels import kernels
from widthwise.prior.response import diagonal_response, response
from widthwise.training.flow.draws import LayerDraws, Setting, View
from widthwise.training.flow.time_grid import decay_span, time_grid
from widthwise.training.frozen import (
    Modes,
    flow_gain,
    require_stable,
    step_share,
    symmetric_overlap,
)
from widthwise.training.projectors import require_smooth

# Up to this rate times the largest eigenvalue, descent has flow's correction to about a tenth.
_SMALL_STEP = 0.25
# Past this spread of decay rates, or outside these scales, float32 would add to the noise.
_FLOAT32_SPAN, _FLOAT32_SCALE = 1e6, 1e5


class Exact(NamedTuple):
    """The moments at infinite width, and what the mean kernels' shifts add to them.

    The variances are (times, 1, rows) or, between rows, (times, rows, rows).
    """

    mean: Floats
    variance: Floats
    mean_shift: Floats
    variance_shift: Floats
    initial_variance: Floats


def require_room(net: MLP, rows: int) -> None:
    """Refuse at once a table whose correction does not fit in memory."""
    job = 'The 1/width correction, which method="infinite" leaves out,'
    require_memory(job, rows, lambda size: (20 * net.depth + 22) * size**2)


def setup_work(net: MLP, rows: int, outputs: int) -> float:
    """Roughly the nominal core-seconds of the exact terms and of a pilot."""
    return net.depth * rows**2 * (1.5e-6 + 4e-10 * rows + 3e-7 * outputs)


class FlowExpansion:
    """The expansion for given training rows and times.

    Attributes:
        layers: The source of each hidden layer's neurons.
        batch_work: The nominal core-seconds that drawing one batch takes.
    """

    def __init__(
        self,
        net: MLP,
        rows: DistinctRows,
        times: Floats,
        seed: int,
        descent: GradientDescent | None = None,
    ) -> None:
        """With `descent`, infinite width takes its exact steps, and flow gives the correction."""
        require_smooth(net.phi)
        size, outputs = rows.y.shape
        require_room(net, size)
        self.net, self.x = net, rows.x
        if descent:  # before the far dearer response
            _require_small_steps(descent, kernels(net, rows.x).ntk, rows.counts)
        prior = response(net, rows.x)
        self.modes = modes = Modes(rows, prior.nngp, prior.ntk)
        grid = time_grid(modes, times)
        if descent and descent.steps is not None:
            grid = grid._replace(read_gains=modes.gains(descent)[None])
        self.grid = grid
        self.step_share = step_share(descent, modes)
        self._nngp_shift = modes.project(prior.nngp_shift)
        self._ntk_shift = modes.project(prior.ntk_shift)
        initial = np.diag(prior.nngp)
        self._initial_shift = float(
            np.mean(np.abs(np.diag(prior.nngp_shift)) / np.where(initial > 0, initial, np.inf))
        )

        scales = [initial.max(), *(layer.variance.max() for layer in prior.layers)]
        moderate = all(1 / _FLOAT32_SCALE < scale < _FLOAT32_SCALE for scale in scales)
        moderate = moderate and float(np.max(rows.y**2)) < _FLOAT32_SCALE
        single = moderate and decay_span(modes, times.max()) < _FLOAT32_SPAN
        cells = len(grid.gains) * outputs * size
        batch = 128 if cells < 1 << 13 else 64 if cells < 1 << 15 else 32
        self.learned = float(modes.rates @ grid.gains[-1])
        # The more modes are learned, the smaller is the share of the noise that a group shares.
        groups = batch // (2 if self.learned < 30 else 4)
        dtype = np.float32 if single else np.float64
        self._initial = KernelRoot.cholesky(prior.nngp)
        late = grid.feedback.shape[1]
        sizes = batch, groups, batch * (6 if late == 1 else 12)
        self.setting = Setting(
            net.phi,
            rows.counts,
            modes,
            grid,
            self._initial,
            _shortening_weights(modes, times),
            dtype,
            *sizes,
        )
        self.layers = [
            LayerDraws(self.setting, layer, index == net.depth - 1, (seed, index))
            for index, layer in enumerate(prior.layers)
        ]
        products = 50 + 6 * len(grid.gains) + 8 * late
        passes = 300 + 70 * len(grid.gains) + 90 * late
        per_cell = (2 * size * products / 80e9 + passes * 0.5e-9) * (1 if single else 2)
        self.batch_work = 3e-3 + batch * outputs * size * per_cell

    def parameter(self, diagnostics: Floats) -> float:
        """The expansion parameter, from each layer's mean diagnostics of `LayerDraws.draw`.

        It is the largest of three. Jitter + move: the NTK's squared relative noise where training
        feels it, and the squared relative travel of the preactivations. The share by which
        first order shortens the parameters' path, as the NTK grows where the residual is. And the
        relative shift of the initial variance.
        """
        jitter, move, *shortening = [1 / layer.width for layer in self.layers] @ diagnostics
        energy = self.modes.energies @ self.grid.gains[-1]
        sizes = np.array([jitter / (energy or 1.0) + move, *shortening, self._initial_shift])
        return float(sizes.max()) if np.isfinite(sizes).all() else np.inf

    def at(self, x_test: Floats, joint: bool = False) -> tuple[Exact, list[View]]:
        """The exact terms at these rows and each layer's view; with `joint`, between the rows."""
        modes, grid = self.modes, self.grid
        cross = response(self.net, self.x, x_test)
        own = response(self.net, x_test) if joint else diagonal_response(self.net, x_test)
        amplitudes = modes.amplitudes(cross.nngp, cross.ntk)
        (nngp, ntk), shifts = amplitudes, modes.amplitudes(cross.nngp_shift, cross.ntk_shift)
        moments = []
        for gains, feedback in zip(grid.read_gains, grid.read_feedback, strict=True):
            weights, mean, half = frozen = modes.moments(gains, amplitudes)
            transfer = grid.gains[-len(feedback) :].T @ feedback * self._ntk_shift
            weights_shift = gains[:, None] * shifts.ntk + transfer @ ntk
            # The variance changes with the kernel, and by its slope K w - K_x with the weights.
            change = symmetric_overlap(weights, self._nngp_shift @ weights / 2 - shifts.nngp, joint)
            change += symmetric_overlap(weights_shift, 2 * half + nngp, joint) + own.nngp_shift
            variance, change = np.atleast_2d(frozen.variance(own.nngp), change)
            moments.append((mean, variance, modes.targets @ weights_shift, change, own.nngp))
        initial = self._initial.loadings(cross.nngp)
        views = [
            draws.view(across, among, ntk, initial)
            for draws, across, among in zip(self.layers, cross.layers, own.layers, strict=True)
        ]
        return Exact(*map(np.array, zip(*moments, strict=True))), views


def _require_small_steps(descent: GradientDescent, ntk: Floats, counts: Floats) -> None:
    root = np.sqrt(counts)
    largest = largest_eigenvalue(lambda v: root * (ntk @ (root * v)), len(ntk), steps=40)
    require_stable(descent.rate, largest)
    if descent.rate * largest > _SMALL_STEP:
        raise OutOfRange(
            "First order follows gradient descent only in small steps, or on a few rows to the end "
            f"of training: use a rate under {_SMALL_STEP / largest:.3g}, "
            "or GradientFlow(time=rate * steps)."
        )


def _shortening_weights(modes: Modes, times: Floats) -> Floats:
    """(times, modes): each mode's weight in the relative change of the squared path length.

    A mode that is still decaying saturates, which first order cannot follow: against real networks
    its term does about five times the harm of a converged mode's.
    """
    lengths = flow_gain(modes.rates, times[:, None]) ** 2 @ (modes.rates * modes.energies)
    harm = (1 + 5 * np.exp(-modes.rates * times[:, None] / 4)) / 3
    return harm * modes.rates / np.where(lengths > 0, lengths, np.inf)[:, None]
