"""An MLP in a few lines of JAX, measured in batches, for checks of terms of order 1/width."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from widthwise.gaussian.neurons import mean_and_error

BATCHES = 40


def layer_shapes(net, features, outputs):
    """Each layer's weights, with its biases as the last row."""
    sizes = (features, *net.widths, outputs)
    return [(fan_in + 1, fan_out) for fan_in, fan_out in itertools.pairwise(sizes)]


def forward(net, start, change, x):
    """The outputs at the rows `x`. Plain descent on `change` has the network's learning rates."""
    z = x
    for index, (initial, move) in enumerate(zip(start, change, strict=True)):
        h = (net.phi(z) if index else z) / z.shape[-1] ** 0.5
        z = net.weight_variance**0.5 * h @ initial[:-1] + net.bias_variance**0.5 * initial[-1]
        z += net.weight_rate**0.5 * h @ move[:-1] + net.bias_rate**0.5 * move[-1]
    return net.output_scale * z


def batch_means(measure, shapes, networks, seed):
    """The mean of `measure(start)` in each batch of networks, with standard normal `shapes`."""
    rng, each = np.random.default_rng(seed), jax.jit(functools.partial(jax.lax.map, measure))
    starts = (
        [rng.standard_normal((networks // BATCHES, *shape), np.float32) for shape in shapes]
        for _ in range(BATCHES)
    )
    return np.array([np.mean(np.asarray(each(start), float), axis=0) for start in starts])


def zeros(shapes):
    return [jnp.zeros(shape) for shape in shapes]


def in_batches(values):
    return values.reshape(BATCHES, -1, *values.shape[1:]).mean(axis=1)


def extrapolated(measure, net, networks, seed=0):
    """A measurement of order 1/width, less its next order, which half the width reveals."""
    half = net.replace(width=[width // 2 for width in net.widths])
    wide, narrow = measure(net, networks, seed), measure(half, networks, seed + 1)
    return {name: 2 * wide[name] - narrow[name] / 2 for name in wide}


def discrepancy(batches, theory):
    """The measurement's distance from `theory`, and its standard error, as shares of `theory`."""
    measured, error = mean_and_error(batches)
    size = np.linalg.norm(theory)
    return np.linalg.norm(measured - theory) / size, np.linalg.norm(error) / size


def compare(title, measured, theory, next_order):
    """Print a table; a row passes within 3.5 standard errors and the next order's share."""
    print(f"\n### {title}\n")
    print("| quantity | theory's size | off by | standard error | |\n|---|---|---|---|---|")
    passed = True
    for name, batches in measured.items():
        off, error = discrepancy(batches, theory[name])
        passed &= (good := off < 3.5 * error + next_order < 0.5)
        size = np.linalg.norm(theory[name])
        print(f"| {name} | {size:.3g} | {off:.1%} | {error:.1%} | {'ok' if good else 'FAILED'} |")
    return passed
