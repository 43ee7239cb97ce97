"""Hamiltonian Monte Carlo on the hidden weights, with BlackJAX's proposal and acceptance.

The prior is standard normal, so its part of the motion is an exact rotation of (position,
momentum). Only the likelihood's kicks limit the step, and a wide network needs very few.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats, blocks, in_float64, pad_to
from widthwise.core.compilation import bounded_jit
from widthwise.core.executors import stop_if_abandoned
from widthwise.models.trees import cast, moved
from widthwise.simulate.sampling.marginal import Observations, Position, force, log_likelihood
from widthwise.simulate.sampling.target import Target

MOST_STEPS = 512
_ANGLES = (0.9, 2.1)
_JITTER = (0.7, 1.3)
_ACCEPTANCE = 0.75
_LARGEST_STEP = 1.5


class Chain(NamedTuple):
    """Where a chain is. Its future depends on this record alone, wherever it runs.

    Attributes:
        stream: Names the chain's random numbers.
        moves, kicks: The proposals, and the forces evaluated, so far.
    """

    position: Position
    log_likelihood: float
    step: float
    stream: tuple[int, ...]
    moves: int = 0
    kicks: int = 0


class Walk(NamedTuple):
    """A chain after some moves, the log likelihood after each, and any positions that were kept.

    Half precision keeps a weight to far less than one leapfrog step moves it.
    """

    chain: Chain
    log_likelihoods: Floats
    positions: Position


def from_prior(target: Target, stream: tuple[int, ...]) -> Chain:
    position = target.position(np.random.default_rng(stream).standard_normal(target.size))
    # A move of no steps from an impossible state is accepted, and evaluates the likelihood.
    return walk(target, Chain(position, -math.inf, _LARGEST_STEP, stream), [1], most_steps=0).chain


@in_float64
def walk(
    target: Target,
    chain: Chain,
    powers: ArrayLike,
    *,
    gains: ArrayLike = 0.0,
    stretches: ArrayLike = 1.0,
    most_steps: ArrayLike = MOST_STEPS,
    keep: bool = False,
) -> Walk:
    """For each power, one transition that preserves prior x likelihood^power.

    After a move the step is multiplied by its stretch, and nudged by its gain towards the best
    acceptance rate.
    """
    schedule = np.stack(np.broadcast_arrays(powers, gains, stretches, most_steps), axis=1)
    size, likelihoods, positions = target.block, [], []
    for block in blocks(len(schedule), size):
        stop_if_abandoned()
        rng, count = np.random.default_rng([*chain.stream, chain.moves + 1]), len(schedule[block])
        settings = np.c_[
            pad_to(schedule[block], size), rng.uniform(*_ANGLES, size), rng.uniform(*_JITTER, size)
        ]
        momenta = pad_to(rng.standard_normal((count, target.size), np.float32), size)
        keys = rng.integers(1 << 32, size=(size, 2), dtype=np.uint32)
        start = chain.position, np.array([chain.log_likelihood, chain.step, chain.kicks])
        moves = settings, target.position(momenta), keys
        (position, figures), (each, visited) = jax.device_get(
            _moves(target.fast, target.data, start, moves, count)
        )
        likelihood, step, kicks = figures.tolist()
        chain = Chain(position, likelihood, step, chain.stream, chain.moves + count, int(kicks))
        likelihoods.append(each[:count])
        positions += [visited] * keep
    kept = jax.tree.map(lambda *leaves: np.concatenate(leaves), *positions) if keep else []
    return Walk(chain, np.concatenate(likelihoods), kept)


@functools.partial(bounded_jit, static_argnums=0)
def _moves(fast: bool, data: Observations, start: tuple, moves: tuple, count: Array) -> tuple:
    """The first `count` of a block of moves: a small problem would be slow one call at a time."""

    def move(index: Array, carry: tuple) -> tuple:
        (position, (likelihood, tuned, kicks)), trace = carry
        settings, momentum, key = jax.tree.map(lambda leaf: leaf[index], moves)
        power, gain, stretch, most_steps, angle, jitter = settings
        step = jnp.minimum(tuned * jitter, angle)
        steps = jnp.minimum(jnp.round(angle / step), most_steps)
        position, likelihood, acceptance = _transition(
            fast, data, (position, momentum, likelihood), key, power, step, steps.astype(int)
        )
        tuned *= stretch * jnp.exp(gain * (acceptance - _ACCEPTANCE))
        figures = jnp.stack([likelihood, jnp.minimum(tuned, _LARGEST_STEP), kicks + steps])
        trace = jax.tree.map(
            lambda all, new: all.at[index].set(new.astype(all.dtype)), trace, (likelihood, position)
        )
        return (position, figures), trace

    settings, momenta, _ = moves
    blank = jnp.zeros(len(settings)), cast(jax.tree.map(jnp.zeros_like, momenta), jnp.float16)
    return jax.lax.fori_loop(0, count, move, (start, blank))


def _transition(
    fast: bool,
    data: Observations,
    start: tuple[Position, Position, Array],
    key: Array,
    power: Array,
    step: Array,
    steps: Array,
) -> tuple[Position, Array, Array]:
    """From (position, momentum, log likelihood): the next position, its own, and the acceptance."""
    from blackjax.mcmc.hmc import hmc_proposal  # slow to import
    from blackjax.mcmc.integrators import IntegratorState

    precision = jnp.float32 if fast else jnp.float64
    rough_data = cast(data, precision)

    def kick_and_rotate(index: Array, state: tuple) -> tuple[Position, Position]:
        q, p = state
        p = moved(p, force(rough_data, cast(q, precision)), power * step)
        return _rotated(q, p, jnp.where(index == steps - 1, step / 2, step))

    # BlackJAX carries a gradient beside each state. This integrator needs none, and keeps the
    # log likelihood in its place.
    def state_at(q: Position, p: Position, likelihood: Array) -> IntegratorState:
        return IntegratorState(q, p, power * likelihood - _half_square(q), likelihood)

    def trajectory(state: IntegratorState, step: Array) -> IntegratorState:
        rotated = _rotated(state.position, state.momentum, jnp.where(steps > 0, step / 2, 0.0))
        q, p = jax.lax.fori_loop(0, steps, kick_and_rotate, rotated)
        return state_at(q, p, log_likelihood(data, q))

    propose = hmc_proposal(trajectory, _half_square, step, 1)
    key = jax.random.wrap_key_data(key, impl="threefry2x32")
    end, info, _ = propose(key, state_at(*cast(start, jnp.float64)))
    return end.position, end.logdensity_grad, info.acceptance_rate


def _rotated(q: Position, p: Position, angle: Array) -> tuple[Position, Position]:
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return (
        jax.tree.map(lambda q, p: cos * q + sin * p, q, p),
        jax.tree.map(lambda q, p: cos * p - sin * q, q, p),
    )


def _half_square(tree: Any, position: Any = None) -> Any:
    return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(tree)) / 2
