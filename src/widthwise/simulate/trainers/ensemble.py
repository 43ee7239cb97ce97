"""Ensembles of real trained networks.

Networks come in mirrored pairs that differ in the sign of the readout. Both are draws from the
prior, and most of what their random start leaves in the trained output cancels between them.
"""

import functools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats, bucket, in_float64, pad_to
from widthwise.core.checks import as_count, as_inputs, as_number, as_targets
from widthwise.core.executors import as_executor, if_open, run_tasks
from widthwise.core.results import Moments
from widthwise.networks.activations import Activation, has_corner
from widthwise.networks.algorithms import Algorithm, GradientDescent, GradientFlow, as_algorithm
from widthwise.networks.mlp import MLP
from widthwise.simulate.fit import SimulatedFit
from widthwise.simulate.layers import (
    Layers,
    Scales,
    Stack,
    finite_widths,
    forward,
    initial_layers,
    over_batch,
    parameter_count,
    scales_of,
)
from widthwise.simulate.tiles import CELLS_A_PASS, in_tiles
from widthwise.simulate.trainers.pair_moments import PairMoments
from widthwise.simulate.trainers.pilot import PilotGain
from widthwise.simulate.trainers.trainer import Trainer
from widthwise.simulate.work import require_budget

Control = Callable[[Floats], Floats]

_KEPT_BYTES = 64e6
_LOOSEST_TOLERANCE = 0.05
_MOST_PAIRS_A_BATCH = 16
_BATCH_WORK = 0.2
_SLOWEST_BATCH = 8  # times its share of the budget
_BATCH_PARAMETERS = 1e6


def trained(
    net: MLP,
    x: ArrayLike,
    y: ArrayLike,
    *,
    algorithm: Algorithm | None = None,
    networks: int = 1000,
    seed: int = 0,
    executor: Executor | None = None,
    control: Control | None = None,
    budget: float = math.inf,
) -> "SimulatedEnsemble":
    """Train real networks from independent starts.

    Args:
        algorithm: By default, gradient flow to convergence.
        networks: How many; rounded up to an even number of at least 4.
        executor: Where to train them; by default on this machine's cores.
        control: Maps test rows to a gain (test rows, rows) for which a trained network is about
            f0(x_test) + gain @ (y - f0(x)), with f0 its initial output. A good gain shrinks the
            variance's standard error, and a poor one does no harm. By default it comes from the
            tangent kernel of a few untrained networks.
        budget: Refuse once the counted work, in the units of `trained_work`, is seen to pass this.

    Raises:
        OutOfRange: A network diverged or did not converge.
    """
    plan, x, y = _planned(net, x, y, algorithm, networks, seed)
    budget = as_number(budget, "budget", above=0, infinite=True)
    return SimulatedEnsemble(plan, x, y, as_executor(executor), control, budget)


def trained_work(
    net: MLP,
    x: ArrayLike,
    y: ArrayLike,
    *,
    algorithm: Algorithm | None = None,
    networks: int = 1000,
) -> float:
    """Roughly the core-seconds that `trained` needs, from sizes alone."""
    plan, _, _ = _planned(net, x, y, algorithm, networks, 0)
    return 2 * plan.pairs * _network_work(plan.trainer)


class Outputs(NamedTuple):
    """Each network's output, (networks, rows) or (networks, rows, outputs).

    Networks 2 i and 2 i + 1 are a mirrored pair; pairs are independent.
    """

    trained: Floats
    initial: Floats


@dataclass(frozen=True)
class _Plan:
    """All that a worker needs. A pair's weights depend on the seed and its number alone."""

    trainer: Trainer
    x: Floats
    pairs: int
    batch_pairs: int
    seed: int

    def initial(self, batch: int) -> Layers:
        """Weights with a leading axis of networks."""
        net, networks = self.trainer.net, []
        for pair in range(batch * self.batch_pairs, (batch + 1) * self.batch_pairs):
            rng = np.random.default_rng([self.seed, pair])
            layers = initial_layers(net, self.x.shape[1], self.trainer.outputs, rng)
            *hidden, readout = layers
            networks += [layers, [*hidden, Stack(-readout.weight, -readout.bias)]]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *networks)

    def train(self, batch: int, budget: float = math.inf) -> tuple[Layers, float]:
        return self.trainer.train(self.initial(batch), 2 * self._pairs_from(batch), budget)

    def _pairs_from(self, batch: int) -> int:
        return self.pairs - batch * self.batch_pairs

    @in_float64
    def evaluate(
        self, x_test: Floats, gain: Floats, task: tuple[int, Layers | None]
    ) -> tuple[Floats, ...]:
        """`_pair_outputs` of a batch, which is trained first unless its weights were kept."""
        batch, kept = task
        net, initial = self.trainer.net, self.initial(batch)
        final = self.trainer.restored(initial, kept or self.train(batch)[0])
        rows = bucket(gain.shape[1], 4)
        inputs = pad_to(self.x[: gain.shape[1]], rows)
        weights = jax.device_put(jax.tree.map(np.float64, (initial, final)))
        outputs = functools.partial(_pair_outputs, net.phi, scales_of(net), *weights, inputs)
        x_test = x_test / math.sqrt(x_test.shape[1])
        results = in_tiles(outputs, x_test, pad_to(gain, len(gain), rows), axis=-2)
        return tuple(result[: self._pairs_from(batch)] for result in results)


class SimulatedEnsemble(SimulatedFit):
    """Real trained networks.

    Fitting trains as many as 64 MB holds. Any others are trained afresh by each `predict`, so
    memory stays bounded; ask for all test rows in one call.

    Attributes:
        networks: How many there are.
    """

    def __init__(
        self,
        plan: _Plan,
        x: Floats,
        y: Floats,
        executor: Executor | None,
        control: Control | None,
        budget: float,
    ) -> None:
        super().__init__(x, y)
        self._plan, self._executor = plan, executor
        self.networks = 2 * plan.pairs
        self._block_rows = max(min(CELLS_A_PASS * 4 // self._outputs, (1 << 24) // len(x)), 1)
        self._batches = math.ceil(plan.pairs / plan.batch_pairs)
        self._kept: list[Layers] = []
        parameters = parameter_count(plan.trainer.net, plan.trainer.features, self._outputs)
        room = max(int(_KEPT_BYTES / (8 * plan.batch_pairs * parameters)), 1)
        spent, batches = 0.0, range(min(room, self._batches))
        train = functools.partial(plan.train, budget=_SLOWEST_BATCH * budget / self._batches)
        for layers, work in run_tasks(
            train, batches, executor, "Training networks", plan.trainer.floats
        ):
            self._kept.append(layers)
            spent += work
            require_budget(
                "Training real networks", spent / len(self._kept) * self._batches, budget
            )
        self._control = control or PilotGain(plan.trainer, x, plan.seed)

    def outputs(self, x_test: ArrayLike) -> Outputs:
        """Every network's own output at the rows of `x_test`, after training and before."""
        x_test = as_inputs(x_test, "x_test", self._row_shape[0])
        final, initial, _ = map(np.concatenate, zip(*self._evaluated(x_test, None), strict=True))
        shape = (self.networks, len(x_test), *self._output_shape)
        return Outputs(final.reshape(shape), np.stack([initial, -initial], 1).reshape(shape))

    def _simulate(self, x_test: Floats, covariance: bool) -> Moments:
        sums = PairMoments(covariance)
        with np.errstate(over="ignore", invalid="ignore"):  # `predict` reports an overflow
            for final, _, control in self._evaluated(x_test, self._control):
                sums.add(final, control)
            return sums.moments()

    def _evaluated(self, x_test: Floats, control: Control | None) -> Iterator[tuple[Floats, ...]]:
        gain = np.zeros((len(x_test), 0)) if control is None else control(x_test)
        evaluate = functools.partial(self._plan.evaluate, x_test, gain)
        floats = self._plan.trainer.floats + gain.size + 256 * len(x_test) * self._outputs
        yield from run_tasks(evaluate, list(enumerate(self._kept)), None, "Predicting", floats)
        if others := [(batch, None) for batch in range(len(self._kept), self._batches)]:
            yield from run_tasks(
                evaluate, others, if_open(self._executor), "Training networks", floats
            )

    def _summary(self) -> dict[str, str]:
        return super()._summary() | {"networks": str(self.networks)}


def _planned(
    net: MLP, x: ArrayLike, y: ArrayLike, algorithm: Any, networks: int, seed: int
) -> tuple[_Plan, Floats, Floats]:
    finite_widths(net)
    x = as_inputs(x)
    y = as_targets(y, len(x))
    pairs = max(math.ceil(as_count(networks, "networks") / 2), 2)
    # This keeps the integrator's bias near a tenth of the mean's standard error, or below.
    tolerance = min(_LOOSEST_TOLERANCE, (1 if has_corner(net.phi) else 4) / math.sqrt(2 * pairs))
    trainer = Trainer(net, x, y, as_algorithm(algorithm), tolerance)
    parameters = parameter_count(net, x.shape[1], trainer.outputs)
    fitting = min(_BATCH_WORK / _network_work(trainer), _BATCH_PARAMETERS / parameters) / 2
    batch_pairs = next((size for size in (_MOST_PAIRS_A_BATCH, 4) if size <= fitting), 1)
    seed = as_count(seed, "seed", at_least=0)
    return _Plan(trainer, x / math.sqrt(x.shape[1]), pairs, batch_pairs, seed), x, y


def _network_work(trainer: Trainer) -> float:
    """The work of one network, with the number of steps that is typical of its algorithm."""
    algorithm, rows = trainer.algorithm, len(trainer.course.x)
    if isinstance(algorithm, GradientDescent):
        count = 200 * rows if algorithm.steps is None else algorithm.steps + 1
        return trainer.step_work * count / (2 if trainer.starts_in_float32 else 1)
    if not isinstance(algorithm, GradientFlow):
        return trainer.step_work * 8
    steps = 4 + 1.5 * math.log1p(min(algorithm.time, rows**2) * rows)
    return trainer.step_work * steps / 2 * (3 if has_corner(trainer.net.phi) else 1)


@functools.partial(jax.jit, static_argnums=0)
def _pair_outputs(
    phi: Activation,
    scales: Scales,
    initial: Layers,
    final: Layers,
    x: Array,
    x_test: Array,
    gain: Array,
) -> tuple[Array, Array, Array]:
    """For each pair: both trained outputs, the first network's initial output, and a control.

    g = f0(x_test) - gain f0(x) is linear in the Gaussian readout, so given the hidden layers its
    variance is known exactly. The control is g^2 less that variance.
    """

    def start(layers: Layers) -> tuple[Array, Array]:
        output, (*_, h) = forward(phi, scales, layers, jnp.concatenate([x_test, x]))
        tests = len(x_test)
        output_left, h_left = (a[:tests] - gain @ a[tests:] for a in (output, h[0]))
        variance = scales.weight_variance * jnp.sum(h_left**2, axis=1)
        variance += scales.bias_variance * (1 - gain.sum(axis=1)) ** 2
        return output[:tests], output_left**2 - scales.output_scale**2 * variance[:, None]

    outputs = over_batch(lambda layers: forward(phi, scales, layers, x_test)[0], final)
    first = jax.tree.map(lambda leaf: leaf[::2], initial)
    return outputs.reshape(-1, 2, *outputs.shape[1:]), *over_batch(start, first)
