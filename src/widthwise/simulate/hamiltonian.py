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

from widthwise.core.arrays import in_float64
from widthwise.core.executors import stop_if_abandoned
from widthwise.networks.activations import Activation
from widthwise.simulate.layers import moved
from widthwise.simulate.marginal import Observations, Position, force, log_likelihood
from widthwise.simulate.target import Target

MOST_STEPS = 512
_ANGLES = (0.9, 2.1)
_ACCEPTANCE = 0.75
_LARGEST_STEP = 1.5


class Chain(NamedTuple):
    """Where a chain is. Its future depends on this record alone, wherever it runs.

    Attributes:
        stream: Names the chain's random numbers.
        moves: The proposals so far.
        kicks: The forces evaluated so far.
    """

    position: Position
    log_likelihood: float
    step: float
    stream: tuple[int, ...]
    moves: int = 0
    kicks: int = 0
    acceptance: float = 1.0


@in_float64
def from_prior(target: Target, stream: tuple[int, ...]) -> Chain:
    position = target.position(np.random.default_rng(stream).standard_normal(target.size))
    # A move of no steps from an impossible state is accepted, and evaluates the likelihood.
    return move(target, Chain(position, -math.inf, _LARGEST_STEP, stream), most_steps=0)


def move(target: Target, chain: Chain, power: float = 1.0, most_steps: int = MOST_STEPS) -> Chain:
    """One transition that keeps prior x likelihood^power."""
    stop_if_abandoned()
    rng = np.random.default_rng([*chain.stream, chain.moves + 1])
    angle, step = rng.uniform(*_ANGLES), chain.step * rng.uniform(0.7, 1.3)
    steps = max(round(angle / step), 1)
    position, figures = _transition(
        target.net.phi,
        target.fast,
        target.data,
        chain.position,
        target.position(rng.standard_normal(target.size, np.float32)),
        rng.integers(1 << 32, size=2, dtype=np.uint32),
        np.array([chain.log_likelihood, power, min(step, angle), min(steps, most_steps)]),
    )
    likelihood, acceptance = np.asarray(figures).tolist()
    kicks = chain.kicks + min(steps, most_steps)
    return Chain(position, likelihood, chain.step, chain.stream, chain.moves + 1, kicks, acceptance)


def tuned(chain: Chain, gain: float) -> Chain:
    """The chain with its step nudged towards the best acceptance rate."""
    step = chain.step * math.exp(gain * (chain.acceptance - _ACCEPTANCE))
    return chain._replace(step=min(step, _LARGEST_STEP))


def _half_square(tree: Any, position: Any = None) -> Array:
    return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(tree)) / jnp.float64(2)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _transition(
    phi: Activation,
    fast: bool,
    data: Observations,
    position: Position,
    momentum: Position,
    key: Array,
    settings: Array,
) -> tuple[Position, Array]:
    """The next position, with its log likelihood and the proposal's acceptance rate."""
    from blackjax.mcmc.hmc import hmc_proposal  # slow to import
    from blackjax.mcmc.integrators import IntegratorState

    likelihood, power, step, steps = settings

    def cast(tree: Any, dtype: Any = jnp.float32 if fast else jnp.float64) -> Any:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), tree)

    def rotated(q: Position, p: Position, angle: Array) -> tuple[Position, Position]:
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        return (
            jax.tree.map(lambda q, p: cos * q + sin * p, q, p),
            jax.tree.map(lambda q, p: cos * p - sin * q, q, p),
        )

    def kick_and_rotate(
        index: Array, state: tuple[Position, Position]
    ) -> tuple[Position, Position]:
        q, p = state
        p = moved(p, force(phi, rough_data, cast(q)), power * step)
        return rotated(q, p, jnp.where(index == steps - 1, step / 2, step))

    # BlackJAX carries a gradient beside each state. This integrator needs none, and keeps the
    # log likelihood in its place.
    def state_at(q: Position, p: Position, likelihood: Array) -> IntegratorState:
        tempered = jnp.where(likelihood == -jnp.inf, likelihood, power * likelihood)
        return IntegratorState(q, p, tempered - _half_square(q), likelihood)

    def trajectory(state: IntegratorState, step: Array) -> IntegratorState:
        start = rotated(state.position, state.momentum, jnp.where(steps > 0, step / 2, 0.0))
        q, p = jax.lax.fori_loop(0, steps.astype(int), kick_and_rotate, start)
        return state_at(q, p, log_likelihood(phi, data, q))

    rough_data = cast(data)
    propose = hmc_proposal(trajectory, _half_square, step, 1)
    start = state_at(position, cast(momentum, jnp.float64), likelihood)
    end, info, _ = propose(jax.random.wrap_key_data(key, impl="threefry2x32"), start)
    return end.position, jnp.stack([end.logdensity_grad, info.acceptance_rate])
