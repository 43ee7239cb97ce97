"""The model of a user's own JAX function."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.errors import InvalidInput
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
        return apply(params, x)

    def tangent(self, parameters: dict[int, Array], x: Array) -> Tangent:
        """Every parameter counts as a bias, whose slope is its whole gradient."""
        slopes = jax.vmap(jax.jacrev(lambda at, row: self(at, row[None])[0]), (None, 0))
        return [
            Factors(
                jnp.zeros((1, len(x), 1, 0), slope.dtype),
                slope.reshape(1, *slope.shape[:2], 1, -1),
                0.0,
                1.0,
            )
            for slope in slopes(parameters, x).values()
        ]


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)
