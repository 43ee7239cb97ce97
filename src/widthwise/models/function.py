"""The model of a user's own JAX function."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from widthwise.core.errors import InvalidInput
from widthwise.models import jaxprs
from widthwise.models.model import Model
from widthwise.models.tangent import Factors, Tangent


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class FunctionModel(Model):
    """`apply(params, x)`, split so that networks of one structure share their compiled code.

    Each leaf of (apply, params) is in one of three places: the real numbers of `params` are the
    parameters, other arrays are fixed, and the rest, such as functions, is part of the structure.
    """

    fixed: dict[int, Array]
    constants: tuple[tuple[int, Any], ...] = field(metadata={"static": True})
    structure: Any = field(metadata={"static": True})

    @classmethod
    def of(cls, apply: Callable[..., Array], params: Any) -> tuple["FunctionModel", dict]:
        """The model, and a float64 copy of its parameters."""
        leaves, structure = jax.tree.flatten((apply, params))
        first = len(jax.tree.leaves(apply))
        # Beside a module's functions and flags, a Python float is a setting and not a weight.
        plain = all(_is_array(leaf) or type(leaf) in (int, float) for leaf in leaves[first:])
        moving, fixed, constants = {}, {}, []
        for index, leaf in enumerate(leaves):
            real = jnp.issubdtype(leaf.dtype, jnp.floating) if _is_array(leaf) else False
            if index >= first and (real or (plain and isinstance(leaf, float))):
                moving[index] = np.array(leaf, np.float64)
            elif _is_array(leaf):
                fixed[index] = leaf
            else:
                constants.append((index, leaf))
        if not moving:
            raise InvalidInput("params holds no array of real numbers to train.")
        return cls(fixed, tuple(constants), structure), moving

    def apply(self, parameters: dict[int, Array], x: Array) -> Array:
        leaves = parameters | self.fixed | dict(self.constants)
        apply, params = jax.tree.unflatten(self.structure, [leaves[i] for i in sorted(leaves)])
        return jaxprs.in_matrix_products(lambda rows: apply(params, rows), x)

    def tangent(
        self, parameters: dict[int, Array], x: Array, seeds: Array | None = None
    ) -> Tangent:
        """A zero is added to each product with a weight, and the slope is taken in that zero.

        Any other parameter gets its whole gradient, so this is exact whatever is recognised.
        """
        traced, leaves = self.on_one_row(parameters, x), jax.tree.leaves(parameters)
        products = jaxprs.weight_products(traced, len(leaves))
        others = {index: leaf for index, leaf in enumerate(leaves) if index not in products}
        zeros = {
            index: jnp.zeros_like(jaxprs.result_type(each.equation))
            for index, each in products.items()
        }

        def outputs(zeros: dict, others: dict, row: Array) -> tuple[Array, dict]:
            inputs, scales = {}, dict.fromkeys(products, 1.0)

            def rule(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
                results = jaxprs.as_written(equation, operands)
                for index, product in products.items():
                    if equation is product.equation:
                        inputs[index] = scales[index] * operands[1 - product.side]
                        results = [results[0] + zeros[index]]
                    elif any(equation is scaling for scaling in product.scalings):
                        (scalar,) = (each for each in operands if not jnp.ndim(each))
                        scales[index] *= scalar if equation.primitive.name == "mul" else 1 / scalar
                return results

            arguments = [others.get(index, leaf) for index, leaf in enumerate(leaves)]
            return jaxprs.evaluate(traced, [*arguments, row], rule)[0], inputs

        def of_row(row: Array) -> tuple[list[tuple[Array, Array]], list[Array]]:
            at_row = functools.partial(outputs, row=row)
            output, pull_back, inputs = jax.vjp(at_row, zeros, others, has_aux=True)
            forces = jnp.eye(len(output)) if seeds is None else seeds
            slopes, gradients = jax.vmap(pull_back)(forces.astype(output.dtype))
            pairs = [
                jax.vmap(product.matrices, (None, 0), (None, 0))(inputs[index], slopes[index])
                for index, product in products.items()
            ]
            return pairs, [each.reshape(len(forces), -1) for each in gradients.values()]

        pairs, gradients = jax.vmap(of_row)(x)
        weights = [Factors(h[None], slope[None], 1.0, 0.0) for h, slope in pairs]
        rest = [Factors.whole(jnp.concatenate(gradients, -1)[None])] if gradients else []
        return weights + rest


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)
