"""Read a user's function as a jaxpr: run it with changes, and find its weights."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, jaxprs_in_params

from widthwise.models.patches import convolved

Rule = Callable[[JaxprEqn, list[Any]], list[Any]]
"""From an equation and its operands, its results."""

_REARRANGING = {"transpose", "reshape", "squeeze", "copy", "convert_element_type", "rev"}
_WITH_CORNERS = {"abs", "clamp", "max", "min", "select_n", "sign", "sort", "top_k"} | {
    f"{reduction}{extreme}"
    for reduction in ("reduce_", "reduce_window_", "cum")
    for extreme in ("max", "min")
}


class Product(NamedTuple):
    """A matrix product that alone reads a parameter, after it is rearranged and scaled.

    Attributes:
        side: Which of the two operands the parameter is.
        scalings: The equations that multiply or divide it by a scalar on the way.
    """

    equation: JaxprEqn
    side: int
    scalings: list[JaxprEqn]

    def matrices(self, inputs: Array, slope: Array) -> tuple[Array, Array]:
        """The other operand and the slope in the result, each with a row for each position."""
        summed = self.equation.params["dimension_numbers"][0][1 - self.side]
        inputs = jnp.moveaxis(inputs, summed, range(-len(summed), 0))
        positions = math.prod(inputs.shape[: inputs.ndim - len(summed)])
        slope = slope.reshape(positions, -1) if self.side else slope.reshape(-1, positions).T
        return inputs.reshape(positions, -1), slope


def result_type(equation: JaxprEqn) -> Any:
    """The shape and dtype of its first result."""
    return equation.outvars[0].aval


def as_written(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    """The `Rule` that changes nothing."""
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def evaluate(traced: ClosedJaxpr, arguments: Sequence[Any], rule: Rule) -> list[Any]:
    """The results of a jaxpr whose equations follow the `rule`."""
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, rule(equation, read(equation.invars)), strict=True))
    return read(jaxpr.outvars)


def in_matrix_products(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, with its `jit`s opened and its convolutions as matrix products."""

    def rule(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        name, settings = equation.primitive.name, equation.params
        if name == "jit":
            return evaluate(settings["jaxpr"], operands, rule)
        if name == "conv_general_dilated" and settings["batch_group_count"] == 1:
            return [convolved(*operands, **settings).astype(result_type(equation).dtype)]
        return as_written(equation, operands)

    # JAX would reuse the trace of a function that it knows, and with it stale closed-over values.
    traced, shape = jax.make_jaxpr(lambda *each: function(*each), return_shape=True)(*arguments)
    results = evaluate(traced, jax.tree.leaves(arguments), rule)
    return jax.tree.unflatten(jax.tree.structure(shape), results)


def weight_products(traced: ClosedJaxpr, count: int) -> dict[int, Product]:
    """By their places, those of the first `count` arguments that one `Product` reads."""
    readers = defaultdict(list)
    for equation in traced.jaxpr.eqns:
        for side, atom in enumerate(equation.invars):
            if not isinstance(atom, Literal):
                readers[atom].append((equation, side))
    found = {}
    for index, variable in enumerate(traced.jaxpr.invars[:count]):
        scalings: list[JaxprEqn] = []
        while len(readers[variable]) == 1 and variable not in traced.jaxpr.outvars:
            ((equation, side),) = readers[variable]
            name, result = equation.primitive.name, equation.outvars[0]
            if not jnp.issubdtype(result.aval.dtype, jnp.floating):
                break
            if name == "dot_general" and not equation.params["dimension_numbers"][1][0]:
                found[index] = Product(equation, side, scalings)
            scales = name == "mul" or (name == "div" and side == 0)
            if scales and variable.aval.shape and not equation.invars[1 - side].aval.shape:
                scalings.append(equation)
            elif name not in _REARRANGING:
                break
            variable = result
    return found


def equations(jaxpr: Any) -> Iterator[JaxprEqn]:
    """All of them, those inside loops and calls too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def may_have_corner(traced: ClosedJaxpr) -> bool:
    """Whether anything in it takes a branch, even one that joins smoothly, as softplus's does."""
    return any(each.primitive.name in _WITH_CORNERS for each in equations(traced.jaxpr))


def products_in(traced: ClosedJaxpr) -> list[tuple[int, int]]:
    """For each matrix product, the size of its result and the length of each of its sums."""
    found = []
    for each in equations(traced.jaxpr):
        if each.primitive.name == "dot_general":
            left: Any = each.invars[0].aval
            summed = each.params["dimension_numbers"][0][0]
            found.append((result_type(each).size, math.prod(left.shape[axis] for axis in summed)))
    return found
