"""Infinite-width kernels and evidence as pure functions, for `jax.jit`, `jax.vmap` and `jax.grad`.

They return JAX arrays in the caller's precision. Traced code cannot raise on values,
so where `widthwise.kernels` would refuse an input, they return infinity or NaN.
"""

import functools
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from widthwise.core.errors import InvalidInput
from widthwise.core.precision import through_float64
from widthwise.networks.mlp import MLP
from widthwise.networks.network import Network, as_network, channels_last, require_outputs
from widthwise.prior import recursion
from widthwise.prior.offsets import State
from widthwise.prior.steps import Steps, mlp_steps, steps_of

__all__ = ["kernels", "log_evidence"]


def kernels(
    net: Network,
    x: Annotated[ArrayLike, "rows *features"],
    x2: Annotated[ArrayLike, "rows2 *features"] | None = None,
    *,
    weight_variance: ArrayLike | None = None,
    bias_variance: ArrayLike | None = None,
    output_scale: ArrayLike | None = None,
) -> State:
    """`.nngp` and `.ntk` between the rows of `x` and `x2`. The keywords override the network's.

    A learning-rate scale that the network left open follows its variance.
    """
    return _kernels(net, x, x2, weight_variance, bias_variance, output_scale, with_ntk=True)


def log_evidence(
    net: Network,
    x: Annotated[ArrayLike, "rows *features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    *,
    noise: ArrayLike,
    weight_variance: ArrayLike | None = None,
    bias_variance: ArrayLike | None = None,
    output_scale: ArrayLike | None = None,
) -> Array:
    """The infinite-width log evidence. A singular kernel, as of repeated rows, needs noise.

    It is computed in float64 whatever the caller's precision, since float32's rounding of the
    kernel would outweigh a small noise.
    """
    settings = {
        "weight_variance": weight_variance,
        "bias_variance": bias_variance,
        "output_scale": output_scale,
    }
    evidence = functools.partial(_log_evidence, net)
    return through_float64(evidence, x=x, y=y, noise=noise, **settings)


def _log_evidence(net: Network, x: Array, y: Array, noise: Array, **settings: Any) -> Array:
    nngp, _ = _kernels(net, x, None, **settings, with_ntk=False)
    targets = jnp.asarray(y, float)
    if targets.ndim not in (1, 2) or len(targets) != len(nngp):
        raise InvalidInput(f"y has the shape {targets.shape}, but x has {len(nngp)} rows.")
    require_outputs(net, targets.size // len(targets))
    covariance = nngp + jnp.asarray(noise) * jnp.eye(len(nngp))
    mean = jnp.zeros_like(targets.T)
    return jnp.sum(jax.scipy.stats.multivariate_normal.logpdf(targets.T, mean, covariance))


def _kernels(
    net: Network,
    x: ArrayLike,
    x2: ArrayLike | None,
    weight_variance: ArrayLike | None,
    bias_variance: ArrayLike | None,
    output_scale: ArrayLike | None,
    with_ntk: bool,
) -> State:
    net, x = as_network(net), jnp.asarray(x, float)
    x2 = None if x2 is None else jnp.asarray(x2, float)
    shapes = x.shape, (x if x2 is None else x2).shape
    if x.ndim not in (2, 3, 4) or shapes[0][1:] != shapes[1][1:]:
        raise InvalidInput(
            f"Rows must be vectors, sequences or images with equal features, not {shapes}."
        )
    given = {"weight_variance": weight_variance, "bias_variance": bias_variance}
    variances = {name: jnp.asarray(each, float) for name, each in given.items() if each is not None}
    if isinstance(net, MLP) and x.ndim == 2:
        steps = mlp_steps(net, x.shape[1], any_depth=False, **variances)
    else:
        steps = steps_of(net, x.shape[1:], **variances)
    with jax.default_matmul_precision("highest"):  # float32 would be TF32 on a GPU
        scale = net.output_scale if output_scale is None else output_scale
        x, x2 = jax.tree.map(lambda rows: channels_last(rows, net.channels_first), (x, x2))
        return _whole_block(steps, x, x2, scale, with_ntk)


@functools.partial(jax.jit, static_argnums=4)
def _whole_block(steps: Steps, x: Array, x2: Array | None, scale: Array, with_ntk: bool) -> State:
    def described(rows: Array) -> tuple[Array, recursion.Profile]:
        rows = recursion.rows_last(rows)
        return rows, recursion.profile(steps, recursion.overlaps_of(rows, rows, steps[0].grid))

    x_a, a = described(x)
    x_b, b = (x_a, a) if x2 is None else described(x2)
    x_a, notes = recursion.column((x_a, a.notes))
    equal = (x_a == x_b).all(axis=range(x_a.ndim - 2))
    overlaps = recursion.overlaps_of(x_a, x_b, steps[0].grid)

    def distinct(offset: Array | None) -> Array:
        """Equal rows are the slowest to sum, and `finish` has them."""
        return jnp.where(equal, 0.0, overlaps(offset))

    state = recursion.between(steps, distinct, notes, b.notes, with_ntk)
    return recursion.finish(state, equal, a.diagonal, b.diagonal, scale**2)
