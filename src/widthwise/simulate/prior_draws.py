"""Real networks at initialisation: their outputs, kernels and tangent kernels."""

import functools
import math
from concurrent.futures import Executor
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats, blocks, in_float64
from widthwise.core.checks import as_count, as_inputs
from widthwise.core.errors import OutOfRange
from widthwise.core.executors import as_executor, run_tasks
from widthwise.core.limits import require_memory
from widthwise.networks.activations import Activation
from widthwise.networks.mlp import MLP
from widthwise.simulate.layers import (
    Layers,
    Scales,
    forward,
    layer_input,
    narrowed,
    over_batch,
    parameter_count,
    scaled,
    scales_of,
    stack_shapes,
    standard_layers,
    tangent,
    tangent_kernel,
    through,
    with_bias,
    with_residual,
)

_BATCH_NUMBERS = 1e6
_LARGEST_BATCH = 256


@dataclass(frozen=True, eq=False)
class PriorDraws:
    """Independent networks at initialisation; every array starts with an axis of networks.

    Attributes:
        outputs: (networks, rows, outputs).
        kernels: (networks, depth, rows, rows). For each hidden layer, with activations h,
            bias_variance + weight_variance h h^T / width: the covariance of what the next layer
            adds. The last, times output_scale^2, is that of the outputs.
        ntk: (networks, rows, outputs, rows, outputs), if it was asked for.
    """

    outputs: Floats
    kernels: Floats
    ntk: Floats | None = None


def prior(
    net: MLP,
    x: ArrayLike,
    *,
    networks: int = 1000,
    outputs: int = 1,
    ntk: bool = False,
    seed: int = 0,
    executor: Executor | None = None,
) -> PriorDraws:
    """Draw real networks and evaluate them at `x`.

    Without `ntk`, only the weights that the rows can see are drawn, which is exact and takes a
    time linear in the width.
    """
    x, outputs = as_inputs(x), as_count(outputs, "outputs")
    networks, seed = as_count(networks, "networks"), as_count(seed, "seed", at_least=0)
    rows, features = x.shape
    shapes = stack_shapes(net, features, outputs)
    seen = [(layers, min(fan_in + 1, rows), fan_out) for layers, fan_in, fan_out in shapes]
    drawn = parameter_count(net, features, outputs) if ntk else sum(map(math.prod, seen))
    kept = rows * outputs + rows**2 * (net.depth + ntk * outputs**2)
    require_memory("Drawing networks", networks, lambda n: 2 * n * kept + 8 * drawn, "networks")
    size = int(min(max(_BATCH_NUMBERS / (drawn + kept), 1), _LARGEST_BATCH))
    draw = functools.partial(_draw, net, x / math.sqrt(features), seen, ntk, seed, size)
    batches = run_tasks(
        draw,
        blocks(networks, size),
        as_executor(executor),
        "Drawing networks",
        8 * size * (drawn + kept),
    )
    arrays = [np.concatenate(parts)[:networks] for parts in zip(*batches, strict=True)]
    if not all(np.isfinite(array).all() for array in arrays):
        raise OutOfRange("A network overflows on these inputs: rescale them or the variances.")
    return PriorDraws(*arrays)


@in_float64
def _draw(
    net: MLP,
    x: Floats,
    shapes: list[tuple[int, int, int]],
    ntk: bool,
    seed: int,
    size: int,
    block: slice,
) -> tuple[Floats, ...]:
    rng = np.random.default_rng([seed, block.start])
    if not ntk:
        weights = [rng.standard_normal((size, *shape), np.float32) for shape in shapes]
        return jax.device_get(_from_seen_weights(net.phi, scales_of(net), x, weights))
    networks = [standard_layers(net, x.shape[1], shapes[-1][2], rng) for _ in range(size)]
    layers = jax.tree.map(lambda *leaves: np.stack(leaves, dtype=np.float64), *networks)
    layers = scaled(layers, net.weight_variance, net.bias_variance)
    return jax.device_get(_from_all_weights(net.phi, scales_of(net), x, layers))


@functools.partial(jax.jit, static_argnums=0)
def _from_seen_weights(
    phi: Activation, scales: Scales, x: Array, batch: list[Array]
) -> tuple[Array, Array]:
    def layer(residual: Array | float, z: Array, weight: Array) -> tuple[Array, Array]:
        root = narrowed(with_bias(scales, layer_input(phi, z)))
        return with_residual(root @ weight, z, residual), root @ root.T

    def one(weights: list[Array]) -> tuple[Array, Array]:
        z, kernels = first_root @ weights[0][0], []
        for stack in weights[1:]:
            residual = 0.0 if stack is weights[-1] else scales.residual
            z, stack_kernels = through(functools.partial(layer, residual), z, stack)
            kernels.append(stack_kernels)
        return scales.output_scale * z, jnp.concatenate(kernels)

    first_root = narrowed(with_bias(scales, x))
    return over_batch(one, batch)


@functools.partial(jax.jit, static_argnums=0)
def _from_all_weights(
    phi: Activation, scales: Scales, x: Array, batch: Layers
) -> tuple[Array, Array, Array]:
    def one(layers: Layers) -> tuple[Array, Array, Array]:
        output, (_, *inputs) = forward(phi, scales, layers, x)
        grams = jnp.concatenate([h @ h.mT for h in inputs])
        jacobian = tangent(phi, scales, layers, x, jnp.ones(len(x)))
        ntk = tangent_kernel(scales, jacobian, jacobian).reshape(output.T.shape * 2)
        kernels = scales.bias_variance + scales.weight_variance * grams
        return output, kernels, ntk.transpose(1, 0, 3, 2)

    return over_batch(one, batch)
