"""Derivatives of any JAX function in its parameters, along the gradients of its own outputs.

g, h and t are the first three derivatives at initialisation. Parameters are one flat vector of
displacements, and outputs one flat vector of (row, output) pairs.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from widthwise.core.arrays import Floats
from widthwise.core.compilation import bounded_jit
from widthwise.core.tiles import in_tiles
from widthwise.models.model import Model, Parameters
from widthwise.models.trees import moved
from widthwise.training.projectors import Projectors

_Function = Callable[[Array], Array]
_VALUES_A_FEATURE = 200  # as in a ResNet-18, with its patches


class Start(NamedTuple):
    """A model at its initial parameters."""

    model: Model
    parameters: Parameters

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.parameters))

    def moved(self, displacement: Any) -> "Start":
        """The same model with other parameters."""
        return self._replace(parameters=_displaced(self, displacement))

    def at(self, x: Array) -> tuple[_Function, Array]:
        """The flat outputs as a function of the displacement, and the displacement 0.

        Its units are those in which training is plain gradient descent.
        """
        return lambda at: self.model(_displaced(self, at), x).ravel(), jnp.zeros(self.size)


@jax.jit
def _displaced(start: Start, displacement: Array) -> Parameters:
    unravel = ravel_pytree(start.parameters)[1]
    return moved(start.parameters, start.model.rated(unravel(displacement), 0.5))


def row_size(x: Floats) -> int:
    """A guess at the numbers that one row takes in a pass, to size a tile by."""
    return _VALUES_A_FEATURE * x[0].size


def outputs_in_tiles(start: Start, x: Floats) -> Floats:
    """(rows, outputs), for any number of rows."""
    return in_tiles(functools.partial(_applied, start), x, axis=0, row_size=row_size(x))


@bounded_jit
def _applied(start: Start, x: Array) -> Array:
    return start.model(start.parameters, x)


@bounded_jit
def outputs(start: Start, x: Array, displacement: Array) -> Array:
    return start.at(x)[0](displacement)


@bounded_jit
def pulled(start: Start, x: Array, displacement: Array, force: Array) -> Array:
    """The gradient of force . outputs."""
    return _gradient(start.at(x)[0], force)(displacement)


@bounded_jit
def linear_terms(start: Start, x: Array, move: Array) -> Array:
    """f(0) and g_x move."""
    f, zero = start.at(x)
    return jnp.stack(jax.jvp(f, (zero,), (move,)))


@bounded_jit
def turns(
    start: Start, x: Array, force: Array, first: Array, second: Array, centre: Array
) -> Array:
    """What `moves` gains in one interval: force . h(first), t(first, first) / 2 and h(second).

    `second` is the sum of the first of these, and the `centre` of its gain counts already.
    """
    f, zero = start.at(x)
    gradient = _gradient(f, force)
    gain, bend = jax.jvp(_along(gradient, first), (zero,), (first,))
    return jnp.stack([gain, bend / 2, _along(gradient, second + centre * gain)(zero)])


@bounded_jit
def gradients(start: Start, x: Array) -> Array:
    """g, with a row for each output."""
    initial, pull = jax.vjp(*start.at(x))
    return jax.lax.map(lambda seed: pull(seed)[0], jnp.eye(len(initial)))


@bounded_jit
def dntk(start: Start, x: Array, g: Array) -> Array:
    """h_1(g_2, g_3)."""
    f, zero = start.at(x)
    return jnp.moveaxis(_table(lambda *pair: _along(f, *pair)(zero), g, g), -1, 0)


@bounded_jit
def ddntks(start: Start, x: Array, g: Array) -> tuple[Array, Array]:
    """t_1(g_2, g_3, g_4) and (h_1 g_3) . (h_2 g_4)."""
    f, zero = start.at(x)
    first = _table(lambda *triple: _along(f, *triple)(zero), g, g, g)
    turned = _table(lambda seed, v: _along(_gradient(f, seed), v)(zero), jnp.eye(len(g)), g)
    return jnp.moveaxis(first, -1, 0), jnp.einsum("acp,bdp->abcd", turned, turned)


@bounded_jit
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


@bounded_jit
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
