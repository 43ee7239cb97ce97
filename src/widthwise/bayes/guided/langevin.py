"""Underdamped Langevin steps on the collapsed likelihood, with no accept step.

With g the likelihood's force on the standard normal weights w, and c = exp(-step friction),

    p <- p + step S (g - w),    q = c p + sqrt(1 - c^2) noise,    w <- w + step S (p + q) / 2.

For a Gaussian this is exact at any stable step, so the step need not shrink with the dimension, as
that of an exact chain must. It follows how fast the force turns instead. S slows the few inputs of
each layer that the data bear on most, since their stiffness would hold back all the others.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from widthwise.core.arrays import Floats
from widthwise.core.compilation import bounded_jit
from widthwise.core.errors import OutOfRange
from widthwise.core.executors import stop_if_abandoned
from widthwise.core.work import nominal_seconds
from widthwise.models.layered import Stack
from widthwise.models.trees import cast
from widthwise.simulate.sampling.marginal import Observations, as_position, force
from widthwise.simulate.sampling.target import Target

STEPS = 8  # in one compiled call
# The figures below were settled against exact chains: `python -m validation.guided` checks them.
FRICTION = 0.5
BIAS = 0.03  # of predictions against those of exact chains, where `turn` is 1
_FLOAT32_CONDITION = 1e6
_FLOAT32_WORK = 0.4  # of that in float64, as measured on the products and factorisations here
_FIRST_STEP, _LARGEST_STEP = 0.1, 0.4
_LEAST_GAIN = 0.02
_SLOWED_INPUTS = 32
# S = (1 + stiffness)^-power. A half would even out the stiffest direction of each input, but would
# all but stop the others.
_POWER = 0.25
_CALL_WORK = 1.5e-3  # starting the program, and the factorisations after it
# A byte picks one of these: drawing normal numbers would take a fifth of a step's time.
_QUANTILES = ndtri((np.arange(256) + 0.5) / 256)
_QUANTILES = (_QUANTILES / _QUANTILES.std()).astype(np.float32)


class Stiffness(NamedTuple):
    """The leading eigenvectors and values of E[g g^T] / width, over each layer's inputs."""

    vectors: Any
    values: Any


class State(NamedTuple):
    """Where a chain is. Its future depends on this record and its stream alone.

    Attributes:
        weights, momenta, last_force: A matrix for each layer, in stacks.
        time: The sum of the steps so far, and `steps` their number.
    """

    weights: list
    momenta: list
    last_force: list
    stiffness: list[Stiffness]
    step: Any
    time: Any
    steps: Any


@dataclass(frozen=True)
class Langevin:
    """Steps on a `target` that has been calibrated.

    Attributes:
        turn: The squared change of the force in one step, over its square, that the step aims for.
            The bias of a chain is in proportion.
    """

    target: Target
    turn: float

    @property
    def precision(self) -> type:
        return np.float32 if self.target.condition < _FLOAT32_CONDITION else np.float64

    @property
    def work(self) -> float:
        """That of `advance`."""
        forces = self.target.force_work * (_FLOAT32_WORK if self.precision == np.float32 else 1)
        size = self.target.size
        moving = nominal_seconds(4 * _SLOWED_INPUTS * size, 2 * size, len(self.target.shapes))
        return STEPS * (forces + moving) + _CALL_WORK

    def from_prior(self, stream: tuple[int, ...]) -> State:
        rng, target = np.random.default_rng(stream), self.target
        weights, momenta = (
            target.matrices(rng.standard_normal(target.size, np.float32)) for _ in range(2)
        )
        stiffness = []
        for layers, inputs, _ in target.shapes:
            start = rng.standard_normal((layers, inputs, min(inputs, _SLOWED_INPUTS)), np.float32)
            stiffness.append(Stiffness(np.linalg.qr(start)[0], np.zeros_like(start[:, 0])))
        unmoved = [np.zeros_like(each) for each in weights]
        return State(
            weights, momenta, unmoved, stiffness, *np.array([_FIRST_STEP, 0, 0], np.float32)
        )

    def noisier(self, added: Any) -> Floats:
        """Each observation's noise, with so much more."""
        data = self.target.data
        return data.noise + added * (data.present if data.noise[0] else data.noise == 0)

    def advance(self, state: State, stream: tuple[int, ...], added: Any, friction: float) -> State:
        """`STEPS` steps, each with so much `added` to the noise of the likelihood."""
        stop_if_abandoned()
        rng = np.random.default_rng([*stream, int(state.steps) + 1])
        raw = rng.bit_generator.random_raw(math.ceil(STEPS * self.target.size / 8))
        shocks = raw.view(np.uint8)[: STEPS * self.target.size].reshape(STEPS, -1)
        noises = self.noisier(np.broadcast_to(added, STEPS)[:, None])
        schedule = noises, self.target.matrices(shocks)
        settings = np.array([friction, self.turn], np.float32)
        form = self.precision, self.target.all_weights
        state, images = _steps(form, self.target.data, state, schedule, settings)
        images = jax.device_get(images)
        if not all(np.isfinite(image).all() for image in images):
            raise OutOfRange("The chains diverge: use more noise, or rescale the data.")
        # On the host: XLA's factorisations of a stack deadlock when chains fill its threads.
        bases = (np.linalg.svd(image, full_matrices=False)[:2] for image in images)
        return state._replace(stiffness=[Stiffness(*basis) for basis in bases])


@functools.partial(bounded_jit, static_argnums=0)
def _steps(
    form: tuple, data: Observations, state: State, schedule: tuple, settings: Array
) -> tuple:
    """The state after these steps, and the power iteration of each `Stiffness`."""
    (precision, all_weights), (friction, turn) = form, settings

    def one_step(state: State, planned: tuple) -> tuple[State, None]:
        noise, shocks = planned
        position = as_position(state.weights, all_weights)
        found = cast(force(*cast((data._replace(noise=noise), position), precision)), jnp.float32)
        pulls = [jnp.concatenate(each, 1) if isinstance(each, Stack) else each for each in found]
        step = _next_step(state, pulls, turn)
        kept = jnp.exp(-step * friction)
        weights, momenta = [], []
        for w, p, g, stiffness, shock in zip(
            state.weights, state.momenta, pulls, state.stiffness, shocks, strict=True
        ):
            p = p + step * _slowed(stiffness, g - w)
            q = kept * p + jnp.sqrt(1 - kept**2) * jnp.asarray(_QUANTILES)[shock]
            weights.append(w + step / 2 * _slowed(stiffness, p + q))
            momenta.append(q)
        clock = step, state.time + step, state.steps + 1
        return State(weights, momenta, pulls, state.stiffness, *clock), None

    state, _ = jax.lax.scan(one_step, state, schedule)
    # A running mean over about the last fifth of the steps.
    share = 5 / (state.steps / STEPS + 4)
    pairs = zip(state.stiffness, state.last_force, strict=True)
    return state, [_iterated(old, pull, share) for old, pull in pairs]


def _next_step(state: State, pulls: list, turn: Array) -> Array:
    """Longer while consecutive forces agree, and shorter once they turn against each other."""
    changes = [now - before for now, before in zip(pulls, state.last_force, strict=True)]
    sums = [now + before for now, before in zip(pulls, state.last_force, strict=True)]
    change, total = (sum(map(_slowed_square, state.stiffness, each)) for each in (changes, sums))
    turned = 4 * change / (change + total + 1e-30)
    gain = jnp.maximum(_LEAST_GAIN, 0.2 / (1 + state.steps / 30))
    step = state.step * jnp.exp(gain * (state.steps > 0) * jnp.maximum(1 - turned / turn, -3))
    return jnp.minimum(step, _LARGEST_STEP * jnp.sqrt(jnp.minimum(turn, 1)))


def _speeds(stiffness: Stiffness) -> Array:
    return ((1 + stiffness.values) ** -_POWER)[..., None]


def _slowed(stiffness: Stiffness, matrix: Array) -> Array:
    """S `matrix`."""
    return matrix - stiffness.vectors @ ((1 - _speeds(stiffness)) * (stiffness.vectors.mT @ matrix))


def _slowed_square(stiffness: Stiffness, matrix: Array) -> Array:
    """|S `matrix`|^2."""
    lost = (1 - _speeds(stiffness) ** 2) * (stiffness.vectors.mT @ matrix) ** 2
    return jnp.maximum(jnp.sum(matrix**2) - jnp.sum(lost), 0)


def _iterated(old: Stiffness, pull: Array, share: Array) -> Array:
    """The running mean, of which this `pull` is so large a share, times the old vectors."""
    fresh = pull @ (pull.mT @ old.vectors) / pull.shape[-1]
    return share * fresh + (1 - share) * old.vectors * old.values[:, None]
