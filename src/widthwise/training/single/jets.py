"""Derivatives of any JAX function in its parameters, along the gradients of its own outputs.

g, h and t are the first three derivatives at initialisation. Parameters are one flat vector of
displacements, and outputs one flat vector of (row, output) pairs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from widthwise.models.model import Model, Parameters
from widthwise.models.trees import moved
from widthwise.training.projectors import Projectors

_Function = Callable[[Array], Array]


class Start(NamedTuple):
    """A model at its initial parameters."""

    model: Model
    parameters: Parameters

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.parameters))

    def at(self, x: Array) -> tuple[_Function, Array]:
        """The flat outputs as a function of the displacement, and the displacement 0.

        Its units are those in which training is plain gradient descent.
        """
        flat, unravel = ravel_pytree(self.parameters)

        def outputs(displacement: Array) -> Array:
            move = self.model.rated(unravel(displacement), 0.5)
            return self.model(moved(self.parameters, move), x).ravel()

        return outputs, jnp.zeros_like(flat)


@jax.jit
def gradients(start: Start, x: Array) -> tuple[Array, Array]:
    """The outputs, and g with a row for each."""
    outputs, pull = jax.vjp(*start.at(x))
    return outputs, jax.lax.map(lambda seed: pull(seed)[0], jnp.eye(len(outputs)))


@jax.jit
def dntk(start: Start, x: Array, g: Array) -> Array:
    """h_1(g_2, g_3)."""
    f, zero = start.at(x)
    return jnp.moveaxis(_table(lambda *pair: _along(f, *pair)(zero), g, g), -1, 0)


@jax.jit
def ddntks(start: Start, x: Array, g: Array) -> tuple[Array, Array]:
    """t_1(g_2, g_3, g_4) and (h_1 g_3) . (h_2 g_4)."""
    f, zero = start.at(x)
    first = _table(lambda *triple: _along(f, *triple)(zero), g, g, g)
    turned = _table(lambda seed, v: _along(_gradient(f, seed), v)(zero), jnp.eye(len(g)), g)
    return jnp.moveaxis(first, -1, 0), jnp.einsum("acp,bdp->abcd", turned, turned)


@jax.jit
def moves(start: Start, x: Array, modes: Array, g: Array, d: Array, z: Projectors) -> Array:
    """The parts of the dNTK and ddNTK terms that are g_x times a move of the parameters.

    `modes` holds the NTK's eigenvectors as rows, and `g` and `d` are in that basis.
    """
    f, zero = start.at(x)

    def bent(weights: Array, *directions: Array) -> Array:
        return _along(_gradient(f, weights @ modes), *directions)(zero)

    def inner(weights: Any) -> Array:
        """sum_ab weights_ab h_a g_b."""
        return _total(bent, weights.T, g)

    pairs = jnp.outer(d, d)
    triples = pairs[..., None] * d
    first = _total(
        lambda weights, g_e: _total(lambda w, g_b: bent(w, g_b, g_e), weights, g),
        (z.IA * triples).T,
        g,
    )
    second = _total(lambda a, weights: bent(a, inner(weights)), jnp.eye(len(d)), z.IIA * triples)
    return jnp.stack([inner(z.A * pairs), first, second])


@jax.jit
def terms(start: Start, x: Array, linear: Array, first: Array, second: Array) -> Array:
    """f(0), then the NTK, dNTK and both ddNTK terms, each g_x times its row of `linear` plus

    nothing, h_x(first, first) / 2, t_x(first, first, first) / 6 and h_x(first, second).
    """
    f, zero = start.at(x)
    straight = jax.lax.map(lambda direction: _along(f, direction)(zero), linear)
    square, mixed = jax.vmap(lambda other: _along(f, first, other)(zero))(
        jnp.stack([first, second])
    )
    cube = _along(f, first, first, first)(zero)
    return jnp.stack(
        [f(zero), straight[0], *(straight[1:] + jnp.stack([square / 2, cube / 6, mixed]))]
    )


def _along(f: _Function, *directions: Array) -> _Function:
    """The derivative of `f` along each direction in turn."""
    if not directions:
        return f
    return _along(lambda at: jax.jvp(f, (at,), directions[:1])[1], *directions[1:])


def _gradient(f: _Function, weights: Array) -> _Function:
    return jax.grad(lambda at: weights @ f(at))


def _table(function: Callable[..., Array], *axes: Array) -> Array:
    """`function` of every combination of rows, one at a time so that memory stays small."""
    if not axes:
        return function()
    return jax.lax.map(lambda row: _table(lambda *rest: function(row, *rest), *axes[1:]), axes[0])


def _total(function: Callable[..., Array], *stacks: Any) -> Array:
    """The sum of `function` over the matching rows of `stacks`."""
    start = jnp.zeros_like(jax.eval_shape(function, *(stack[0] for stack in stacks)))
    return jax.lax.scan(lambda total, rows: (total + function(*rows), None), start, stacks)[0]
