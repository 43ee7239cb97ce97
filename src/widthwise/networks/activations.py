"""Activations: hashable callables, so that they can be static arguments of compiled code."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from widthwise.core.checks import as_choice, as_number
from widthwise.core.errors import InvalidInput

Elementwise = Callable[[Array], Array]


@dataclass(frozen=True)
class LeakyReLU:
    """z for positive z, else `slope` z. ReLU, the absolute value and the identity are cases."""

    slope: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "slope", as_number(self.slope, "slope"))

    def __call__(self, z: Array) -> Array:
        return jnp.where(z > 0, z, self.slope * z)


@dataclass(frozen=True)
class Cubic:
    """z + `coefficient` z^3, the activation of a shaped network."""

    coefficient: float

    def __call__(self, z: Array) -> Array:
        return z + self.coefficient * z**3


@dataclass(frozen=True)
class Named:
    """A built-in smooth activation."""

    name: str

    def __call__(self, z: Array) -> Array:
        return _SMOOTH[self.name](z)


@dataclass(frozen=True)
class Custom:
    """A user's own smooth JAX function."""

    function: Elementwise

    def __call__(self, z: Array) -> Array:
        return self.function(z)


Activation = LeakyReLU | Cubic | Named | Custom
LINEAR = LeakyReLU(1.0)

_PIECEWISE_LINEAR = {"linear": LINEAR, "relu": LeakyReLU(0.0), "abs": LeakyReLU(-1.0)}
_SMOOTH: dict[str, Elementwise] = {
    "erf": jax.lax.erf,
    "gelu": lambda z: z * (1 + jax.lax.erf(z * 0.5**0.5)) / 2,
    "sin": jnp.sin,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "swish": jax.nn.silu,
    "softplus": jax.nn.softplus,
}
NAMES = (*_PIECEWISE_LINEAR, *_SMOOTH)
# JAX's own copies of the built-in activations get their closed forms. Its GELU is another function.
_KNOWN_FUNCTIONS = (
    *_SMOOTH.items(),
    ("erf", jax.scipy.special.erf),
    ("relu", jax.nn.relu),
    ("abs", jnp.abs),
)


def as_activation(activation: str | Elementwise) -> Activation:
    """The activation that a name or a function stands for."""
    if isinstance(activation, Activation):
        return activation
    for name, function in _KNOWN_FUNCTIONS:
        if activation is function:
            return as_activation(name)
    if activation is LeakyReLU:
        raise InvalidInput("LeakyReLU needs a slope, as in LeakyReLU(0.2).")
    if callable(activation):
        _require_elementwise(activation)
        return Custom(activation)
    name = as_choice(activation, "activation", NAMES)
    return _PIECEWISE_LINEAR.get(name) or Named(name)


def has_corner(phi: Activation) -> bool:
    """Whether the slope jumps at zero, as ReLU's does."""
    return isinstance(phi, LeakyReLU) and phi != LINEAR


def derivative(phi: Elementwise, order: int = 1) -> Elementwise:
    """The `order`-th derivative of an elementwise function."""
    if order == 0:
        return phi
    lower = derivative(phi, order - 1)
    return lambda z: jax.jvp(lower, (z,), (jnp.ones_like(z),))[1]


def _require_elementwise(function: Elementwise) -> None:
    probe = jnp.array([[-0.9, 0.3, 1.1], [0.6, -0.2, 1.7]])
    try:
        hash(function)
        values, slopes = function(probe), jax.jit(derivative(function))(probe)
        singly = jax.vmap(function)(probe.reshape(-1, 1))
    except Exception as error:
        raise InvalidInput(
            "The activation must be a hashable function that JAX can differentiate (use jax.numpy, "
            f"not numpy or math): {str(error).partition(chr(10))[0]}"
        ) from error
    if values.shape != probe.shape or not jnp.isfinite(values + slopes).all():
        raise InvalidInput("The activation must give one finite number for each real input.")
    if not jnp.allclose(values.ravel(), singly.ravel(), rtol=1e-4, atol=1e-6):
        raise InvalidInput("The activation must act on each neuron alone.")
