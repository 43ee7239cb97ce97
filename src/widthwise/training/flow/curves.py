"""The expected training and test loss along gradient flow: all times from one sample of neurons."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats, blocks, in_float64
from widthwise.core.checks import as_choice, as_count, as_inputs, as_targets
from widthwise.core.errors import InvalidInput
from widthwise.core.limits import require_memory
from widthwise.core.progress import progress
from widthwise.core.repeats import DistinctRows, merge_repeats
from widthwise.networks.algorithms import GradientFlow
from widthwise.networks.mlp import MLP, as_mlp
from widthwise.prior.kernels import kernel_diagonals, kernels
from widthwise.training.flow.draws import Batch
from widthwise.training.flow.estimates import RunningMean, estimates
from widthwise.training.flow.expansion import FlowExpansion
from widthwise.training.frozen import Modes, flow_gain
from widthwise.training.loss import Loss, require_outputs
from widthwise.training.trust import METHODS, refuse_as_noisy, require_trusted

_FEWEST_GROUPS = 128
_MOST_WORK = 20.0  # nominal core-seconds
_CELLS_A_PASS = 1024


class TrainingCurve(NamedTuple):
    """The ensemble's expected losses, each with one entry for each of `times`.

    Attributes:
        train, test: At the network's width; `test` is None without test rows.
        infinite_train, infinite_test: At infinite width.
        train_values, test_values: How many squared errors those losses sum: rows times outputs.
        expansion_parameter: The largest over the times.
    """

    times: Floats
    train: Loss
    test: Loss | None
    infinite_train: Loss
    infinite_test: Loss | None
    train_values: int
    test_values: int
    method: str
    expansion_parameter: float


@in_float64
def training_curve(
    net: MLP,
    x: ArrayLike,
    y: ArrayLike,
    times: ArrayLike,
    x_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    *,
    method: str = "auto",
    seed: int = 0,
) -> TrainingCurve:
    """The expected loss of networks under gradient flow at each of `times`, which may end in inf.

    `method` is that of `trained`, except that "auto" refuses where it would train real networks.
    """
    net, x = as_mlp(net), as_inputs(x)
    y = as_targets(y, len(x)).reshape(len(x), -1)
    times = np.array([GradientFlow(time).time for time in np.ravel(times)])
    if not times.size:
        raise InvalidInput("times is empty.")
    seed, tables = as_count(seed, "seed", at_least=0), [(x, y)]
    if (x_test is None) != (y_test is None):
        raise InvalidInput("Give both x_test and y_test, or neither.")
    if x_test is not None and y_test is not None:
        x_test = as_inputs(x_test, "x_test", x.shape[1])
        y_test = as_targets(y_test, len(x_test), "y_test")
        require_outputs(y_test, y.shape[1])
        tables.append((x_test, y_test.reshape(len(x_test), -1)))

    rows = merge_repeats(x, y)
    if as_choice(method, "method", METHODS) == "infinite" or net.widths is None:
        infinite = finite = _infinite_losses(net, rows, times, tables)
        method, parameter = "infinite", 0.0
    else:
        with np.errstate(all="ignore"):  # an overflow shows in the expansion parameter
            expansion = FlowExpansion(net, rows, times, seed)
            infinite, finite, parameter = _finite_losses(expansion, tables, method == "auto")
        method = "first-order"
    tested = len(tables) > 1
    return TrainingCurve(
        times,
        finite[0],
        finite[1] if tested else None,
        infinite[0],
        infinite[1] if tested else None,
        y.size,
        tables[-1][1].size * tested,
        method,
        parameter,
    )


def _infinite_losses(
    net: MLP, rows: DistinctRows, times: Floats, tables: list[tuple[Floats, Floats]]
) -> list[Loss]:
    require_memory("The training curve", len(rows.x), lambda size: 8 * size**2)
    modes, losses = Modes(rows, *kernels(net, rows.x)), []
    for x, y in tables:
        amplitudes = modes.amplitudes(*kernels(net, rows.x, x))
        initial = kernel_diagonals(net, x).nngp
        # One time after another, since each has weights of the size of a kernel.
        frozen = (modes.moments(flow_gain(modes.rates, time), amplitudes) for time in times)
        means, variances = zip(*((at.mean, [at.variance(initial)]) for at in frozen), strict=True)
        losses.append(_loss(np.array(means) - y.T, np.array(variances), np.zeros(len(times))))
    return losses


def _finite_losses(
    expansion: FlowExpansion, tables: list[tuple[Floats, Floats]], safe: bool
) -> tuple[list[Loss], list[Loss], float]:
    """Sample until the loss on the last table is known to a tenth of its correction."""
    sums = [_TableSums(expansion, x, y) for x, y in tables]
    setting, depth = expansion.setting, len(expansion.layers)
    # Reading a row at one time costs about as much as training on one at a node.
    reading = len(setting.grid.read) * sum(len(x) for x, _ in tables) / len(expansion.x)
    rounds = _MOST_WORK / (depth * expansion.batch_work * (1 + reading / len(setting.grid.gains)))
    diagnostics = np.zeros((depth, 2 + len(setting.grid.read)))
    with progress("Training sampled neurons", rounds) as advance:
        for number in itertools.count():
            for index, layer in enumerate(expansion.layers):
                batch, found = layer.draw(number)
                diagnostics[index] += found
                for table in sums:
                    table.add(index, batch, number)
            parameter = expansion.parameter(diagnostics / (number + 1))
            if safe or not np.isfinite(parameter):
                require_trusted(expansion.net, parameter)
            advance(1)
            of_correction, of_loss = sums[-1].noise()
            enough = (number + 1) * setting.groups >= _FEWEST_GROUPS and not of_correction > 0.1
            if enough or number + 1 >= max(rounds, 2):
                break
    if safe and of_correction > 1 / 3 and of_loss > 0.01:
        refuse_as_noisy(expansion.net, of_loss / 0.01, parameter)
    return [table.infinite for table in sums], [table.finite() for table in sums], parameter


class _TableSums:
    """Running corrections on one table, as (times, outputs, rows)."""

    def __init__(self, expansion: FlowExpansion, x: Floats, y: Floats) -> None:
        self._layers, times = expansion.layers, len(expansion.grid.read)
        floats = len(expansion.x) * (30 + 3 * times) * len(self._layers)
        require_memory("The training curve", len(x), lambda rows: floats * rows)
        self._exact, views = expansion.at(x)
        self._errors = self._exact.mean - y.T
        passes = blocks(len(x), max(_CELLS_A_PASS // (times * y.shape[1]), 16))
        self._views = [[view.of_rows(rows) for rows in passes] for view in views]
        self._moments, self._totals = ([RunningMean() for _ in views] for _ in range(2))
        self.infinite = _loss(self._errors, self._exact.variance, np.zeros(times))

    def add(self, index: int, batch: Batch, number: int) -> None:
        layer, no_control = self._layers[index], np.zeros(3)
        found = [estimates(layer, view, batch, number, no_control) for view in self._views[index]]
        means, variances = np.concatenate([(f.parts.sum(axis=0), f.variance) for f in found], -1)
        self._moments[index].add(np.array([means, variances]))
        changes = self._errors[:, :, None] * means + variances / 2
        self._totals[index].add(changes.sum(axis=(1, 3))[..., None])

    def finite(self) -> Loss:
        mean, variance = np.sum([running.mean for running in self._moments], axis=0)
        return _loss(
            self._errors + self._exact.mean_shift + mean,
            self._exact.variance + self._exact.variance_shift + variance,
            np.sqrt(sum(running.noise[:, 0] for running in self._totals)),
        )

    def noise(self) -> tuple[float, float]:
        """The standard error as a share of the correction and of the loss, over all times."""
        finite, scale = self.finite(), self.infinite.total + 1e-6 * self.infinite.total.max()
        correction = (finite.total - self.infinite.total) / scale
        error = np.linalg.norm(finite.total_se / scale)
        return float(error / np.linalg.norm(correction)), float(error / np.sqrt(len(scale)))


def _loss(errors: Floats, variances: Floats, total_se: Floats) -> Loss:
    # Once the training rows are fitted, what is left of their variance may be rounded below zero.
    variance = np.maximum(np.broadcast_to(variances, errors.shape).sum(axis=(1, 2)), 0)
    return Loss(np.sum(errors**2, axis=(1, 2)) / 2, variance / 2, total_se)
