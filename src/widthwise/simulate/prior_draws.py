"""Real networks at initialisation: their outputs, kernels and tangent kernels."""

import functools
import math
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats, blocks, in_float64
from widthwise.core.checks import as_count, as_rows
from widthwise.core.compilation import bounded_jit
from widthwise.core.errors import OutOfRange
from widthwise.core.executors import as_executor, run_tasks
from widthwise.core.limits import require_memory
from widthwise.models.layered import LayeredModel, Stack, gram_root, with_bias
from widthwise.models.passes import Affine
from widthwise.models.tangent import tangent_kernel
from widthwise.models.trees import over_batch
from widthwise.networks.network import Network, as_network

_BATCH_NUMBERS = 1e6
_LARGEST_BATCH = 256


@dataclass(frozen=True, eq=False)
class PriorDraws:
    """Independent networks at initialisation; every array starts with an axis of networks.

    Attributes:
        outputs: (networks, rows, outputs).
        kernels: (networks, layers, rows, rows), for each layer of weights that reads a hidden
            vector h: bias_variance + weight_variance h h^T / width, the covariance of what it adds.
            An MLP has `depth` of them. The last, times output_scale^2, is that of the outputs.
        ntk: (networks, rows, outputs, rows, outputs), if it was asked for.
    """

    outputs: Annotated[Floats, "networks rows outputs"]
    kernels: Annotated[Floats, "networks layers rows rows"]
    ntk: Annotated[Floats, "networks rows outputs rows outputs"] | None = None


def prior(
    net: Network,
    x: Annotated[ArrayLike, "rows *features"],
    *,
    networks: int = 1000,
    outputs: int | None = None,
    ntk: bool = False,
    seed: int = 0,
    executor: Executor | None = None,
) -> PriorDraws:
    """Draw real networks and evaluate them at `x`. `outputs` defaults to the readout's, or 1.

    Without `ntk`, only those normal weights that the rows can see are drawn, which is exact and
    takes a time linear in the width.
    """
    net, x = as_network(net), as_rows(x)
    outputs = as_count(net.outputs or 1 if outputs is None else outputs, "outputs")
    networks, seed = as_count(networks, "networks"), as_count(seed, "seed", at_least=0)
    model, rows = LayeredModel.of(net, x.shape[1:], outputs), len(x)
    seen = [
        (count, min(each.fan_in + 1, rows * each.positions), each.fan_out)
        for count, each in model.stacks
    ]
    whole = ntk or any(each.uniform for _, each in model.stacks)
    drawn = model.size if whole else sum(map(math.prod, seen))
    kernels = sum(count for count, each in model.stacks[1:] if each.positions == 1)
    kept = rows * outputs + rows**2 * (kernels + ntk * outputs**2)
    passing = 8 * drawn + 2 * rows * (model.values + ntk * outputs * (model.values + model.shared))
    require_memory("Drawing networks", networks, lambda n: 2 * n * kept + passing, "networks")
    size = int(min(max(_BATCH_NUMBERS / (drawn + kept), 1), _LARGEST_BATCH))
    batches = run_tasks(
        functools.partial(_draw, model, x, None if whole else seen, ntk, seed, size),
        blocks(networks, size),
        as_executor(executor),
        "Drawing networks",
        8 * size * (drawn + kept) + passing,
    )
    arrays = [np.concatenate(parts)[:networks] for parts in zip(*batches, strict=True)]
    if not all(np.isfinite(array).all() for array in arrays):
        raise OutOfRange("A network overflows on these inputs: rescale them or the variances.")
    return PriorDraws(*arrays)


@in_float64
def _draw(
    model: LayeredModel,
    x: Floats,
    seen: list[tuple[int, int, int]] | None,
    ntk: bool,
    seed: int,
    size: int,
    block: slice,
) -> tuple[Floats, ...]:
    rng = np.random.default_rng([seed, block.start])
    if seen:
        weights = [rng.standard_normal((size, *shape), np.float32) for shape in seen]
        return jax.device_get(_from_seen_weights(model, x, weights))
    networks = [model.standard_draw(rng) for _ in range(size)]
    standard = jax.tree.map(lambda *leaves: np.stack(leaves, dtype=np.float64), *networks)
    return jax.device_get(_from_all_weights(ntk, model, x, model.from_standard(standard)))


@bounded_jit
def _from_seen_weights(model: LayeredModel, x: Array, batch: list[Array]) -> tuple[Array, Array]:
    def rule(affine: Affine, weight: Array, h: Array) -> tuple[Array, Array]:
        return (gram_root(with_bias(affine, h)) @ weight).reshape(*h.shape[:-1], -1), h

    def one(weights: list[Array]) -> tuple[Array, Array]:
        output, inputs = model.forward(weights, x, rule)
        return output, _kernels(model, inputs)

    return over_batch(one, batch)


@functools.partial(bounded_jit, static_argnums=0)
def _from_all_weights(
    ntk: bool, model: LayeredModel, x: Array, batch: list[Stack]
) -> tuple[Array, ...]:
    def one(parameters: list[Stack]) -> tuple[Array, ...]:
        output, inputs = model.forward(parameters, x)
        if not ntk:
            return output, _kernels(model, inputs)
        jacobian = model.tangent(parameters, x)
        return output, _kernels(model, inputs), tangent_kernel(jacobian, jacobian)

    return over_batch(one, batch)


def _kernels(model: LayeredModel, inputs: list[Array]) -> Array:
    stacks = list(zip(model.stacks, inputs, strict=True))
    return jnp.concatenate(
        [
            each.bias_variance + each.weight_variance * h @ h.mT
            for (_, each), h in stacks[1:] or stacks
            if h.ndim == 3
        ]
    )
