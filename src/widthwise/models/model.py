"""What trainers, samplers and the empirical NTK need of a real network."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr

from widthwise.models.tangent import Tangent

Parameters = Any
"""A pytree of arrays."""


class Model(ABC):
    """A function of parameters and rows, each row on its own.

    A model is a pytree, so compiled code takes it as an argument and serves all of one structure.
    """

    @abstractmethod
    def apply(self, parameters: Parameters, x: Array) -> Array:
        """The outputs, as (rows,) or (rows, outputs)."""

    @abstractmethod
    def tangent(self, parameters: Parameters, x: Array, seeds: Array | None = None) -> Tangent:
        """The Jacobian in the parameters: of the outputs, or of `seeds` @ outputs."""

    def rated(self, gradient: Parameters, power: float = 1.0) -> Parameters:
        """Each entry times this power of its parameter's learning rate."""
        return gradient

    def __call__(self, parameters: Parameters, x: Array) -> Array:
        """The outputs, as (rows, outputs)."""
        return self.apply(parameters, x).reshape(len(x), -1)

    def on_one_row(self, parameters: Parameters, x: Any) -> ClosedJaxpr:
        """The flat outputs as a jaxpr of the parameters and of one row like those of `x`."""
        row = jax.ShapeDtypeStruct(x.shape[1:], x.dtype)
        return jax.make_jaxpr(lambda at, row: self(at, row[None])[0])(parameters, row)

    def with_pull_back(
        self, parameters: Parameters, x: Array
    ) -> tuple[Array, Callable[[Array], Parameters]]:
        """The outputs, and the map from a force on them to how fast the parameters move."""
        outputs, pull_back = jax.vjp(lambda at: self(at, x), parameters)
        return outputs, lambda force: self.rated(pull_back(force)[0])

    def push(self, parameters: Parameters, x: Array, move: Parameters) -> Array:
        """How fast the outputs change as the parameters `move`."""
        return jax.jvp(lambda at: self(at, x), (parameters,), (move,))[1]
