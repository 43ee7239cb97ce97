"""Arithmetic and loops on pytrees of parameters."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from widthwise.core.arrays import default_device

_LONGEST_UNROLLED = 3


def moved(tree: Any, move: Any, share: Any = 1.0) -> Any:
    return jax.tree.map(lambda start, change: start + share * change, tree, move)


def length(tree: Any) -> Array:
    return jnp.sqrt(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(tree)))


def select(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), tree)


def as_float64(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.astype(jnp.float64), tree)


def entry(tree: Any, index: Any) -> Any:
    """One entry of the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def through(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, stack: Any) -> tuple[Any, Any]:
    """`lax.scan` over the layers of a stack; a short one is unrolled, and may change the shape."""
    layers = len(jax.tree.leaves(stack)[0])
    if layers > _LONGEST_UNROLLED:
        return jax.lax.scan(step, carry, stack)
    records = []
    for index in range(layers):
        carry, record = step(carry, entry(stack, index))
        records.append(record)
    return carry, jax.tree.map(lambda *leaves: jnp.stack(leaves), *records)


def over_batch(function: Callable[[Any], Any], batch: Any, together: bool = False) -> Any:
    """Map over the leading axis: at once on an accelerator, by default in turn on a CPU."""
    if default_device().platform == "cpu" and not together:
        return jax.lax.map(function, batch)
    return jax.vmap(function)(batch)
