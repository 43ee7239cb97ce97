"""The infinite-width recursion, as pure JAX functions. With [ij] the averages over K^l,

    K^1 = Cb + Cw x.x' / n0           K^(l+1) = Cb + Cw [00] + residual^2 K^l
    T^1 = rb + rw x.x' / n0           T^(l+1) = rb + rw [00] + (Cw [11] + residual^2) T^l

where K is the NNGP kernel, T the NTK, Cw and Cb the variances, and rw and rb the rates.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from widthwise.gaussian.averages import averages
from widthwise.gaussian.pair import Pair
from widthwise.networks.activations import Activation
from widthwise.networks.mlp import MLP


class Layers(NamedTuple):
    """A network's numbers, which compiled code takes as arguments so that it serves them all."""

    depth: Any
    weight_variance: Any
    bias_variance: Any
    weight_rate: Any
    bias_rate: Any
    residual: Any

    @classmethod
    def of(cls, net: MLP) -> "Layers":
        """Those of `net`."""
        return cls(*(getattr(net, name) for name in cls._fields))


class State(NamedTuple):
    """The two kernels at one layer; `ntk` is None where only the NNGP is wanted."""

    nngp: Array
    ntk: Array | None


def overlaps(x_a: Array, x_b: Array, equal: Array) -> Array:
    """x.x' / n0, but 0 for `equal` rows: they are the slowest to sum, and `finish` has them."""
    return jnp.where(equal, 0.0, x_a @ x_b.T / x_a.shape[1])


def first_layer(layers: Layers, overlap: Array, with_ntk: bool) -> State:
    """The kernels of the first preactivations, from the inputs' overlaps x.x' / n0."""
    ntk = layers.bias_rate + layers.weight_rate * overlap if with_ntk else None
    return State(layers.bias_variance + layers.weight_variance * overlap, ntk)


def next_layer(
    phi: Activation, layers: Layers, layer: Array, state: State, var_a: Array, var_b: Array
) -> State:
    """One step from hidden layer `layer` (from 0), whose variances are `var_a` and `var_b`."""
    carried = jnp.where(layer < layers.depth - 1, layers.residual**2, 0.0)  # not into the readout
    orders = ((0, 0),) if state.ntk is None else ((0, 0), (1, 1))
    value, *slope = averages(phi, orders, Pair(var_a, state.nngp, var_b))
    nngp = layers.bias_variance + layers.weight_variance * value + carried * state.nngp
    if state.ntk is None:
        return State(nngp, None)
    gain = layers.weight_variance * slope[0] + carried
    return State(nngp, layers.bias_rate + layers.weight_rate * value + gain * state.ntk)


def diagonals(phi: Activation, layers: Layers, overlap: Array, slots: int) -> State:
    """Each row's kernels with itself, as (slots, rows): K^1 to K^(depth+1), then zeros."""

    def step(layer: Array, history: State) -> State:
        state = jax.tree.map(lambda stack: stack[layer], history)
        state = next_layer(phi, layers, layer, state, state.nngp, state.nngp)
        return jax.tree.map(lambda stack, new: stack.at[layer + 1].set(new), history, state)

    first = first_layer(layers, overlap, with_ntk=True)
    history = jax.tree.map(lambda row: jnp.pad(row[None], ((0, slots - 1), (0, 0))), first)
    return jax.lax.fori_loop(0, layers.depth, step, history)


def propagate(
    phi: Activation, layers: Layers, state: State, a: State, b: State, start: Any, stop: Any
) -> State:
    """Carry a block of kernels from layer `start` to `stop`, given its rows' `diagonals`."""

    def step(layer: Array, state: State) -> State:
        return next_layer(phi, layers, layer, state, a.nngp[layer, :, None], b.nngp[layer, None])

    return jax.lax.fori_loop(start, stop, step, state)


def finish(state: State, equal: Array, a: State, b: State, layer: Any, scale: Any) -> State:
    """Give pairs of `equal` rows the diagonal's values, which no rounding has moved, and scale."""

    def complete(block: Array | None, stack_a: Any, stack_b: Any) -> Any:
        # Taking both rows gives the gradient of a symmetric function.
        diagonal = stack_a[layer, :, None] / 2 + stack_b[layer, None] / 2
        return None if block is None else scale * jnp.where(equal, diagonal, block)

    return State(*map(complete, state, a, b))
