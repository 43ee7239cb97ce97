"""PyTorch's core operations in JAX, by name and with its own arguments.

PyTorch decomposes the others into these. At corners and ties each has autograd's slope.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.models.patches import taps

Axes = Sequence[int]


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    def reduce(x: Array, dim: Any = None, keepdim: bool = False, **_: Any) -> Array:
        axes = None if dim is None or not x.ndim else tuple(np.ravel(dim).tolist()) or None
        return function(x, axis=axes, keepdims=keepdim)

    return reduce


def _extreme(whole: Callable[..., Array], where: Callable[..., Array]) -> Callable[..., Any]:
    def reduce(x: Array, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return whole(x)
        index = where(x, dim, keepdims=True)
        found = jnp.take_along_axis(x, index, dim), index
        return found if keepdim else tuple(each.squeeze(dim) for each in found)

    return reduce


def _var(x: Array, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Array:
    ddof = 1 if correction is None else correction
    return _reduction(functools.partial(jnp.var, ddof=ddof))(x, dim, keepdim)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Array:
    rounded = {None: jnp.asarray, "floor": jnp.floor, "trunc": jnp.trunc}[rounding_mode](a / b)
    return rounded.astype(jnp.result_type(a, b)) if rounding_mode else rounded


def _clamp(x: Array, min: Any = None, max: Any = None) -> Array:
    x = x if min is None else jnp.where(x < min, min, x)
    return x if max is None else jnp.where(x > max, max, x)


def _at(dim: int, index: Any, x: Array) -> tuple[Any, ...]:
    return (slice(None),) * (dim % x.ndim) + (index,)


def _slice(x: Array, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Array:
    return x[_at(dim, slice(start, end, step), x)]


def _slice_scatter(
    x: Array, part: Array, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Array:
    return x.at[_at(dim, slice(start, end, step), x)].set(part)


def _gather(x: Array, dim: int, index: Array, **_: Any) -> Array:
    places = list(jnp.indices(index.shape, sparse=True))
    places[dim] = index
    return x[tuple(places)]


def _index(indices: Sequence[Array | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if each is None else each for each in indices)


def _embedding(weight: Array, indices: Array, padding_idx: int = -1, *_: Any) -> Array:
    found = weight[indices]
    return jnp.where((indices == padding_idx)[..., None], jax.lax.stop_gradient(found), found)


def _expand(x: Array, size: Axes, **_: Any) -> Array:
    return jnp.broadcast_to(x, np.broadcast_shapes(x.shape, [abs(each) for each in size]))


def _pad(x: Array, pad: Axes, value: float = 0.0) -> Array:
    margins = [(low, high, 0) for low, high in zip(pad[::2], pad[1::2], strict=True)]
    margins += [(0, 0, 0)] * (x.ndim - len(margins))
    return jax.lax.pad(x, jnp.asarray(value, x.dtype), margins[::-1])


def _for_each(axes: int, *settings: Any) -> list[list[int]]:
    return [np.broadcast_to(each, axes).tolist() for each in settings]


def _convolution(
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Axes,
    padding: Axes,
    dilation: Axes,
    transposed: bool,
    output_padding: Axes,
    groups: int,
) -> Array:
    axes = x.ndim - 2
    stride, padding, dilation, extra = _for_each(axes, stride, padding, dilation, output_padding)
    margins, spread = [(each, each) for each in padding], [1] * axes
    if transposed:
        weight = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        weight = jnp.flip(weight.reshape(-1, *weight.shape[2:]), range(2, x.ndim))
        lows = (np.multiply(dilation, np.subtract(weight.shape[2:], 1)) - padding).tolist()
        margins = [(low, low + more) for low, more in zip(lows, extra, strict=True)]
        stride, spread = spread, stride
    z = jax.lax.conv_general_dilated(x, weight, stride, margins, spread, dilation, None, groups)
    return z if bias is None else z + bias.reshape(-1, *[1] * axes)


def _windows(
    axes: int, x: Array, window: Sequence[Any], ceil_mode: bool, padded: float, beyond: float
) -> list[Array]:
    """The taps of a pool, with one value in its padding and another where `ceil_mode` overhangs."""
    size, stride, padding, dilation = _for_each(
        axes, window[0], window[1] or window[0], *window[2:]
    )
    overhangs = []
    for length, taken, step, low, gap in zip(
        x.shape[-axes:], size, stride, padding, dilation, strict=True
    ):
        room = length + 2 * low - gap * (taken - 1) - 1
        last = step * math.ceil(room / step)
        overhangs.append((0, last - room if ceil_mode and last < length + low else 0))
    x = x.reshape(-1, *x.shape[-axes - 1 :])
    margins = [(each, each) for each in padding]
    for widths, value in (margins, padded), (overhangs, beyond):
        x = jnp.pad(x, [(0, 0), (0, 0), *widths], constant_values=value)
    return taps(jnp.moveaxis(x, 1, -1), size, stride, dilation)


def _like(x: Array, pooled: Array) -> Array:
    grid = pooled.shape[1:-1]
    return jnp.moveaxis(pooled, -1, 1).reshape(*x.shape[: -len(grid)], *grid)


def _max_pool(
    axes: int,
    x: Array,
    size: Axes,
    stride: Axes = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Array]:
    """Of equal entries the first is the maximum. Its indices are left out."""
    read = _windows(axes, x, (size, stride, padding, dilation), ceil_mode, -math.inf, -math.inf)
    return (_like(x, functools.reduce(lambda best, tap: jnp.where(tap > best, tap, best), read)),)


def _avg_pool(
    axes: int,
    x: Array,
    size: Axes,
    stride: Axes = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    window, ones = (size, stride, padding, 1), jnp.ones((1, *x.shape[-axes:]))
    total = sum(_windows(axes, x, window, ceil_mode, 0, 0))
    counts = sum(_windows(axes, ones, window, ceil_mode, float(count_include_pad), 0))
    return _like(x, jnp.asarray(total / (divisor_override or counts)))


def _adaptive_avg_pool(x: Array, size: Axes) -> Array:
    for axis, outputs in enumerate(size, start=-len(size)):
        edges, places = np.arange(outputs + 1) * x.shape[axis] / outputs, np.arange(x.shape[axis])
        inside = (places[:, None] >= np.floor(edges[:-1])) & (places[:, None] < edges[1:])
        x = jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ (inside / inside.sum(0)), -1, axis)
    return x


def _batch_norm(
    x: Array, weight: Any, bias: Any, mean: Array, variance: Array, momentum: float, eps: float
) -> tuple[Array]:
    """In eval mode."""
    z = (jnp.moveaxis(x, 1, -1) - mean) * jax.lax.rsqrt(variance + eps)
    z = z if weight is None else z * weight
    return (jnp.moveaxis(z if bias is None else z + bias, -1, 1),)


_AS_IN_NUMPY = """acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or
    bitwise_xor ceil cos cosh exp exp2 expm1 floor fmod isfinite isinf isnan log log10 log1p log2
    logical_and logical_not logical_or logical_xor maximum minimum reciprocal remainder round sign
    signbit sin sinh sqrt tan tanh tril triu trunc where"""
_AS_IN_PYTHON = "eq ge gt le lt mul ne neg pow"

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in _AS_IN_NUMPY.split()},
    **{name: getattr(operator, name) for name in _AS_IN_PYTHON.split()},
    **{name: getattr(jax.lax, name) for name in ("erf", "erfc", "lgamma", "rsqrt")},
    **{
        name: _reduction(getattr(jnp, name))
        for name in ("all", "amax", "amin", "any", "mean", "prod", "sum")
    },
    **dict.fromkeys(("alias", "clone", "lift_fresh", "_to_copy"), lambda x, **_: x),
    "convert_element_type": lambda x, dtype: x,  # every result is cast to the traced type
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), jnp.matmul),
    "detach": jax.lax.stop_gradient,
    "abs": lambda x: x * jnp.sign(x),
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else alpha * b),
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "div": _divide,
    "addmm": lambda bias, a, b, beta=1, alpha=1: beta * bias + alpha * (a @ b),
    "clamp": _clamp,
    "relu": lambda x: jnp.where(x <= 0, 0, x),
    "hardtanh": lambda x, low=-1, high=1: jnp.where(x <= low, low, jnp.where(x >= high, high, x)),
    "elu": lambda x, alpha=1, scale=1, input_scale=1: (
        scale * jnp.where(x > 0, x, alpha * jnp.expm1(input_scale * jnp.where(x > 0, 0, x)))
    ),
    "softplus": lambda x, beta=1, threshold=20: jnp.where(
        beta * x > threshold, x, jax.nn.softplus(beta * x) / beta
    ),
    "log_sigmoid_forward": lambda x: (jax.nn.log_sigmoid(x),),
    "sigmoid": jax.nn.sigmoid,
    "_softmax": lambda x, dim, _: jax.nn.softmax(x, dim),
    "_log_softmax": lambda x, dim, _: jax.nn.log_softmax(x, dim),
    "max": _extreme(jnp.max, jnp.argmax),
    "min": _extreme(jnp.min, jnp.argmin),
    "argmax": lambda x, dim=None, keepdim=False: jnp.argmax(x, dim, keepdims=keepdim),
    "var": _var,
    "var_mean": lambda x, dim=None, keepdim=False, **options: (
        _var(x, dim, keepdim=keepdim, **options),
        _reduction(jnp.mean)(x, dim, keepdim),
    ),
    "cumsum": lambda x, dim, **_: jnp.cumsum(x, dim),
    "permute": jnp.transpose,
    "t": jnp.transpose,
    "transpose": jnp.swapaxes,
    "flip": jnp.flip,
    "repeat": jnp.tile,
    "expand": _expand,
    "cat": lambda parts, dim=0: jnp.concatenate([a for a in parts if a.size] or parts, dim),
    "slice": _slice,
    "slice_scatter": _slice_scatter,
    "select": lambda x, dim, index: x[_at(dim, index, x)],
    "select_scatter": lambda x, part, dim, index: x.at[_at(dim, index, x)].set(part),
    "index_select": lambda x, dim, index: x[_at(dim, index, x)],
    "index": lambda x, indices: x[_index(indices)],
    "_unsafe_index": lambda x, indices: x[_index(indices)],
    "split_with_sizes": lambda x, sizes, dim=0: jnp.split(x, np.cumsum(sizes)[:-1], dim),
    "copy": lambda x, source, *_: jnp.broadcast_to(source, x.shape),
    "gather": _gather,
    "embedding": _embedding,
    "constant_pad_nd": _pad,
    "convolution": _convolution,
    "_native_batch_norm_legit_no_training": _batch_norm,
    **{f"max_pool{n}d_with_indices": functools.partial(_max_pool, n) for n in (2, 3)},
    **{f"avg_pool{n}d": functools.partial(_avg_pool, n) for n in (2, 3)},
    **{f"_adaptive_avg_pool{n}d": _adaptive_avg_pool for n in (2, 3)},
    "full_like": lambda x, value, **_: jnp.full(x.shape, value),
    "fill": lambda x, value: jnp.full(x.shape, value),
    "empty_like": lambda x, **_: jnp.zeros(x.shape),
    "new_empty": lambda x, size, **_: jnp.zeros(size),
}
RESHAPES = {"view", "_unsafe_view", "squeeze", "unsqueeze"}
"""They need no rule, since the traced shape says it all."""
