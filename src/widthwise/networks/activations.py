"""Activations: hashable callables, so that they can be static arguments of compiled code."""

import functools
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, in_float64
from widthwise.core.checks import as_choice, as_number
from widthwise.core.errors import InvalidInput
from widthwise.networks.derivatives import Elementwise as Elementwise
from widthwise.networks.derivatives import derivative
from widthwise.networks.kinks import Kink, find_kinks

# Where a function is fingerprinted: evenly where activations bend, and at every scale beyond.
_SIZES = np.append(np.linspace(0.013, 8.1, 256), np.geomspace(1.1e-6, 1.1e8, 256))
_PROBE = np.array([-_SIZES, _SIZES])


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
    """A built-in curved activation."""

    name: str

    def __call__(self, z: Array) -> Array:
        return _CURVED[self.name](z)


@dataclass(frozen=True, eq=False)
class Custom:
    """A user's own JAX function, as it was when `as_activation` took its `fingerprint`.

    A function may read variables that change. Caches then miss, since the fingerprint is part of
    the key, and whatever still holds the old one fails rather than mix the two.
    """

    function: Elementwise
    fingerprint: Floats = field(repr=False)

    def __call__(self, z: Array) -> Array:
        if not _agree(self.fingerprint, _fingerprint(self.function)):
            raise InvalidInput(
                "The activation has changed since this result was computed: it reads a variable "
                "that now has another value. Restore the variable, or compute the result again."
            )
        return self.function(z)

    def __hash__(self) -> int:
        return hash(self.fingerprint.tobytes())

    def __eq__(self, other: object) -> bool:
        same_function = isinstance(other, Custom) and self.function is other.function
        return same_function and hash(self) == hash(other)


Activation = LeakyReLU | Cubic | Named | Custom
LINEAR = LeakyReLU(1.0)

_PIECEWISE_LINEAR = {
    "linear": LINEAR,
    "relu": LeakyReLU(0.0),
    "leaky_relu": LeakyReLU(0.01),
    "abs": LeakyReLU(-1.0),
}
_CLOSED_FORM: dict[str, Elementwise] = {
    "erf": jax.lax.erf,
    "gelu": lambda z: z * (1 + jax.lax.erf(z * 0.5**0.5)) / 2,
    "sin": jnp.sin,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "swish": jax.nn.silu,
    "softplus": jax.nn.softplus,
}
_CURVED: dict[str, Elementwise] = _CLOSED_FORM | {
    "elu": jax.nn.elu,
    "selu": jax.nn.selu,
    "relu6": jax.nn.relu6,
    "hard_tanh": jax.nn.hard_tanh,
    "hard_sigmoid": jax.nn.hard_sigmoid,
    "hard_swish": jax.nn.hard_swish,
    "soft_sign": jax.nn.soft_sign,
    "sparse_plus": jax.nn.sparse_plus,
    "sparse_sigmoid": jax.nn.sparse_sigmoid,
    "gelu_tanh": jax.nn.gelu,
    "mish": jax.nn.mish,
    "squareplus": jax.nn.squareplus,
    "log_sigmoid": jax.nn.log_sigmoid,
}
NAMES = (*_PIECEWISE_LINEAR, *_CURVED)
# Libraries differ in case and in underscores, so names are looked up without either.
_SPELLINGS = {name.replace("_", ""): name for name in NAMES} | {
    "identity": "linear",
    "logistic": "sigmoid",
    "silu": "swish",
    "hardsilu": "hard_swish",
    "celu": "elu",
}


def as_activation(activation: str | Elementwise) -> Activation:
    """The activation that a name stands for, or that a function is now."""
    if isinstance(activation, Activation):
        return activation
    if activation is LeakyReLU:
        raise InvalidInput("LeakyReLU needs a slope, as in LeakyReLU(0.2).")
    if callable(activation):
        return _recognised(Custom(activation, _fingerprint(activation)))
    name = as_choice(usual_name(activation), "activation", NAMES)
    return _PIECEWISE_LINEAR.get(name) or Named(name)


def usual_name(name: str) -> str:
    """The one of `NAMES` that this is a spelling of, or else `name` itself."""
    return _SPELLINGS.get("".join(filter(str.isalnum, str(name).lower())), name)


def has_closed_form(phi: Activation) -> bool:
    """Whether its Gaussian averages are formulas, which hold at any variance."""
    return phi.name in _CLOSED_FORM if isinstance(phi, Named) else not isinstance(phi, Custom)


def kinks(phi: Activation) -> tuple[Kink, ...]:
    """Where the value or one of the first four derivatives jumps."""
    if isinstance(phi, LeakyReLU) and phi != LINEAR:
        return (Kink(0.0, 1),)
    return () if has_closed_form(phi) else find_kinks(phi)


def has_corner(phi: Activation) -> bool:
    """Whether the slope jumps somewhere, as ReLU's does and ELU's does not."""
    return any(kink.order <= 1 for kink in kinks(phi))


def is_smooth(phi: Activation) -> bool:
    """Whether autodiff gives all the derivatives that the 1/width expansions read."""
    return not kinks(phi)


@in_float64
def _fingerprint(function: Elementwise) -> Floats:
    """The values and slopes at `_PROBE`. Not compiled, since that would freeze the function."""
    try:
        with jax.ensure_compile_time_eval():
            both = jax.jvp(function, (jnp.array(_PROBE),), (np.ones_like(_PROBE),))
        return np.array(both).astype(float, casting="same_kind")
    except Exception as error:
        raise InvalidInput(
            "The activation must be a function that JAX can differentiate (use jax.numpy, not "
            "numpy or math), and that reads no traced variable: " + str(error).partition("\n")[0]
        ) from error


def _agree(first: Floats, second: Floats) -> bool:
    """Whether two fingerprints differ only by rounding, or where one has overflowed."""
    with np.errstate(invalid="ignore"):
        return not (np.abs(first - second) > 1e-14 + 1e-13 * np.abs(first)).any()


@functools.lru_cache(maxsize=256)
@in_float64
def _recognised(phi: Custom) -> Activation:
    """A built-in activation if it is one, for the closed forms; else `phi`, once checked."""
    values, slopes = found = phi.fingerprint
    if values.shape != _PROBE.shape or not np.isfinite(found[..., _SIZES < 4]).all():
        raise InvalidInput("The activation must give one finite number for each real input.")
    with jax.ensure_compile_time_eval():
        singly = np.asarray(jax.vmap(phi.function)(jnp.array(_PROBE).reshape(-1, 1)))
    if not np.allclose(values.ravel(), singly.ravel(), rtol=1e-4, atol=1e-6, equal_nan=True):
        raise InvalidInput("The activation must act on each neuron alone.")
    gains = np.array([[slopes[0, 0]], [1.0]]) + 0 * _PROBE
    if _agree(np.array([gains * _PROBE, gains]), found):
        return LeakyReLU(slopes[0, 0] + 0.0)
    matches = (Named(name) for name, known in _built_in().items() if _agree(known, found))
    return next(matches, phi)


@functools.cache
def _built_in() -> dict[str, Floats]:
    """The fingerprints of the activations with closed forms, from one compilation."""

    def fingerprints(z: Array) -> dict[str, Array]:
        return {name: jnp.stack([f(z), derivative(f)(z)]) for name, f in _CLOSED_FORM.items()}

    with jax.ensure_compile_time_eval():
        return jax.device_get(jax.jit(fingerprints)(_PROBE))
