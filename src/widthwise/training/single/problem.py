"""One network, its data and its algorithm: what every method starts from, and is judged by."""

import functools
import math
from collections.abc import Callable

import numpy as np

from widthwise.core.accuracy import EXACT, UNKNOWN, Error, probe_rows
from widthwise.core.arrays import Floats, root_mean_square
from widthwise.core.errors import OutOfRange
from widthwise.core.limits import require_host_memory, require_memory
from widthwise.core.repeats import merge_repeats
from widthwise.core.work import nominal_seconds
from widthwise.models import jaxprs
from widthwise.models.empirical import empirical_ntk, row_cost
from widthwise.networks.algorithms import Algorithm
from widthwise.simulate.trainers.integrator import Sizes
from widthwise.training.projectors import moving_modes
from widthwise.training.single import jets

_PROBES = 64


class SingleProblem:
    """Vectors over the distinct rows and their outputs are flat, and so are moves of parameters.

    Attributes:
        x, y: As the user gave them, checked.
        as_rows: Checks further rows.
        inputs, targets, counts: The distinct rows, their mean targets and how often each occurs.
        residual: Before training.
    """

    def __init__(
        self, start: jets.Start, x: Floats, y: Floats, algorithm: Algorithm, as_rows: Callable
    ) -> None:
        self.as_rows = as_rows
        self.start, self.x, self.y, self.algorithm = start, x, y, algorithm
        self.inputs, targets, counts = merge_repeats(x, y.reshape(len(y), -1))
        self.targets, self.counts = targets.ravel(), counts.repeat(targets.shape[1])
        traced = start.model.on_one_row(start.parameters, x)
        self.may_have_corner, products = jaxprs.may_have_corner(traced), jaxprs.products_in(traced)
        self.sizes = sizes = Sizes(
            len(targets),
            targets.shape[1],
            start.size,
            max(sum(size * length for size, length in products), start.size),
            2 * sum(size for size, _ in products) + x[0].size,
            max(len(products), 1),
        )
        require_memory(
            "Training this network", sizes.rows, lambda n: 12 * (n * sizes.values + start.size)
        )
        self.origin = np.zeros(start.size)
        self.residual = self.residual_at(self.origin)
        # The stiffest direction mostly moves all rows alike, so this is near its eigenvalue.
        force = np.sqrt(self.counts) * np.random.default_rng(0).normal(1, 1, len(self.counts))
        self.stiffness = float(np.sum(self.pulled(force) ** 2) / len(force))
        if not (np.isfinite(self.residual).all() and math.isfinite(self.stiffness)):
            raise OutOfRange("The network's outputs or gradients are not finite on the rows of x.")

    def residual_at(self, move: Floats) -> Floats:
        return self.targets - np.asarray(jets.outputs(self.start, self.inputs, move))

    def pulled(self, force: Floats, move: Floats | None = None) -> Floats:
        """J^T force, with the Jacobian at the start or after a `move`."""
        at = self.origin if move is None else move
        return np.asarray(jets.pulled(self.start, self.inputs, at, force))

    @functools.cached_property
    def modes(self) -> tuple[Floats, Floats]:
        """The `moving_modes` of the NTK."""
        rows, outputs = self.sizes[:2]
        require_host_memory("The NTK's modes", rows, lambda n: 5 * (n * outputs) ** 2)
        ntk = empirical_ntk(*self.start, self.inputs, None, outputs, trace=False)
        return moving_modes(ntk.reshape(len(self.counts), -1), self.counts)

    @functools.cached_property
    def modes_work(self) -> float:
        rows, outputs, _, products, values, maps = self.sizes
        pair = row_cost(*self.start, self.inputs, outputs, trace=False).pair_products
        flops = rows**2 * pair + 4 * rows * outputs * products + 10 * (rows * outputs) ** 3
        return nominal_seconds(flops, 2 * rows * outputs * values, maps)

    @functools.cached_property
    def probes(self) -> Floats:
        return probe_rows(self.inputs, _PROBES)

    def at_probes(self, start: jets.Start) -> Floats:
        """The outputs of the network with other parameters."""
        return jets.outputs_in_tiles(start, self.probes)

    def error(self, found: Floats, truth: Floats) -> Error:
        """From outputs at the probes: their distance, over how far training really moves them."""
        inside = np.isfinite(self._initial)  # a probe may be outside the function's domain
        miss, move = ((each - truth)[inside] for each in (found, self._initial))
        if not (inside.any() and np.isfinite(miss).all()):
            return UNKNOWN
        rounding = 1e-12 * root_mean_square(truth[inside])
        if (distance := root_mean_square(miss)) <= rounding:
            return EXACT
        return Error(float(distance) / float(max(root_mean_square(move), rounding, 1e-300)), 0.0)

    @functools.cached_property
    def _initial(self) -> Floats:
        return self.at_probes(self.start)
