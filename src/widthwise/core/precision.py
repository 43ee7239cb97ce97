"""Float64 inside a caller's float32 `jit`, `vmap` and `grad`.

JAX differentiates, batches and lowers code after tracing it, when the float64 setting has gone,
and then fails. So the caller sees one opaque operation, and each transformation is done inside it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import mlir

from widthwise.core.arrays import in_float64

_Arrays = dict[str, Array]


def through_float64(function: Callable[..., Array], **arguments: Any) -> Array:
    """`function(**arguments)`, computed in float64 and rounded to the caller's precision.

    A derivative forms the whole Jacobian, so the result should be small.
    """
    if (dtype := jnp.result_type(float)) == np.float64:
        return in_float64(function)(**arguments)
    arrays = {name: each for name, each in arguments.items() if isinstance(each, jax.Array)}
    # Copies, since an array that a float32 `jit` has captured would come back as float32.
    fixed = {
        name: None if each is None else np.array(each, np.float64)
        for name, each in arguments.items()
        if name not in arrays
    }

    def rounded(arrays: _Arrays) -> Array:
        wide = {name: each.astype(np.float64) for name, each in arrays.items()}
        return function(**fixed, **wide).astype(dtype)

    return _differentiable(rounded)(arrays)


def _differentiable(function: Callable[[_Arrays], Any]) -> Callable[[_Arrays], Any]:
    def change(primals: tuple[_Arrays], tangents: tuple[_Arrays]) -> tuple[Any, Any]:
        moves = {name: move for name, move in tangents[0].items() if type(move) is not SymbolicZero}

        def with_jacobian(arrays: _Arrays) -> tuple[Any, Any]:
            varied = {name: arrays[name] for name in moves}
            return jax.jacrev(lambda new: (function(arrays | new),) * 2, has_aux=True)(varied)

        def moved(result: Array, slopes: _Arrays) -> Array:
            terms = (
                jnp.tensordot(slopes[name], move, move.ndim, precision="highest")
                for name, move in moves.items()
            )
            return sum(terms, jnp.zeros_like(result)).astype(result.dtype)

        jacobian, results = _differentiable(with_jacobian)(*primals)
        return results, jax.tree.map(moved, results, jacobian)

    call = jax.custom_jvp(lambda arrays: _batchable(function)(arrays))
    call.defjvp(change, symbolic_zeros=True)
    return call


def _batchable(function: Callable[[_Arrays], Any]) -> Callable[[_Arrays], Any]:
    @jax.custom_batching.custom_vmap
    def call(arrays: _Arrays) -> Any:
        leaves, given = jax.tree.flatten(arrays)
        shapes, returned = jax.tree.flatten(in_float64(jax.eval_shape)(function, arrays))

        def flat(*leaves: Array) -> list[Array]:
            return jax.tree.leaves(function(jax.tree.unflatten(given, leaves)))

        return jax.tree.unflatten(
            returned, _OPAQUE.bind(*leaves, function=flat, shapes=tuple(shapes))
        )

    @call.def_vmap
    def batched(size: int, mapped: list[Any], arrays: _Arrays) -> tuple[Any, Any]:
        axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, tuple(mapped))
        results = _batchable(jax.vmap(function, axes, axis_size=size))(arrays)
        return results, jax.tree.map(lambda _: True, results)

    return call


@in_float64
def _evaluate(*leaves: Array, function: Callable[..., Any], shapes: Any) -> list[Array]:
    return function(*leaves)


def _abstract(*_: Any, function: Callable[..., Any], shapes: Any) -> list[Any]:
    return [jax.core.ShapedArray(each.shape, each.dtype) for each in shapes]


_OPAQUE = Primitive("float64_call")
_OPAQUE.multiple_results = True
_OPAQUE.def_impl(_evaluate)
_OPAQUE.def_abstract_eval(_abstract)
mlir.register_lowering(_OPAQUE, in_float64(mlir.lower_fun(_evaluate)))
