"""Averages over draws of the hidden weights, given which the outputs are Gaussian."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, bucket, in_float64, pad_to
from widthwise.core.compilation import bounded_jit
from widthwise.core.linalg import with_variances
from widthwise.core.results import Moments
from widthwise.core.tiles import in_tiles
from widthwise.models.trees import over_batch
from widthwise.simulate.sampling.marginal import Observations, Position, conditional
from widthwise.simulate.sampling.target import Target


class Draws(NamedTuple):
    """One chain's draws in blocks, their number, and the name of their random numbers."""

    blocks: Iterable[Position]
    total: int
    stream: tuple[int, ...]


class Averages(NamedTuple):
    """One chain at the test rows. The first three are for each batch of consecutive draws.

    Attributes:
        mean: The average conditional mean.
        scatter: The variance of the conditional means within the batch.
        variance: The average conditional variance.
        joint: If asked for, the covariance of the flattened outputs, and the mean it is about.
    """

    mean: Floats
    scatter: Floats
    variance: Floats
    joint: tuple[Floats, Floats] | None


@in_float64
def average(target: Target, x_test: Floats, joint: bool, batches: int, draws: Draws) -> Averages:
    size, outputs = draws.total // batches, target.data.y.shape[1]
    sums = np.zeros((3, batches, len(x_test), outputs))
    second_moment = np.zeros((len(x_test) * outputs,) * 2 * joint)
    for index, positions in enumerate(draws.blocks):
        rng = np.random.default_rng([*draws.stream, index, 2])
        means, variances = given_each(target, x_test, positions, rng)
        if index == 0:
            origin, offset = means[0], np.zeros(means[0].size)  # so that large means do not cancel
        pairs = zip(means - origin, variances, strict=True)
        for draw, (shift, variance) in enumerate(pairs, index * target.block):
            sums[:, draw // size] += np.broadcast_arrays(shift, shift**2, variance[:, None])
        if joint:
            means, covariances = jointly_given_each(target, x_test, positions, rng)
            shifts = (means - origin).reshape(len(means), -1)
            offset += shifts.sum(axis=0) / draws.total
            second_moment += np.kron(covariances.sum(axis=0), np.eye(outputs)) + shifts.T @ shifts
    shift, square, variance = sums / size
    together = None
    if joint:
        together = second_moment / draws.total - np.outer(offset, offset), origin.ravel() + offset
    return Averages(origin + shift, np.maximum(square - shift**2, 0), variance, together)


def pooled(chains: Iterable[Averages], standard_error: Callable[[Floats], Floats]) -> Moments:
    """The moments of all chains together. `standard_error` takes (chains, batches, ...)."""
    *parts, joints = zip(*chains, strict=True)
    means, scatters, variances = map(np.array, parts)
    mean = means.mean(axis=(0, 1))
    spreads = variances + scatters + (means - mean) ** 2
    variance, joint = spreads.mean(axis=(0, 1)), None
    if joints[0]:
        within, centres = zip(*joints, strict=True)
        between = np.cov(np.transpose(centres), ddof=0)
        joint = with_variances(sum(within) / len(within) + between, variance)
    return Moments(mean, variance, joint, standard_error(means), standard_error(spreads))


def given_each(
    target: Target, x: Floats, positions: Position, rng: np.random.Generator
) -> Sequence[Floats]:
    """The conditional means and variances, for each of a block of draws."""
    draws = positions, target.unseen(rng, 1)
    return in_tiles(functools.partial(_conditionals, False, target.data, draws), x, axis=1)


def jointly_given_each(
    target: Target, x: Floats, positions: Position, rng: np.random.Generator
) -> Sequence[Floats]:
    """The same, with the covariances between the rows."""
    rows, padded = len(x), pad_to(x, bucket(len(x)))
    draws = positions, target.unseen(rng, len(padded))
    means, covariances = jax.device_get(_conditionals(True, target.data, draws, padded))
    return means[:, :rows], covariances[:, :rows, :rows]


@functools.partial(bounded_jit, static_argnums=0)
def _conditionals(joint: bool, data: Observations, draws: tuple, x: Array) -> tuple[Array, Array]:
    return over_batch(lambda draw: conditional(joint, data, draw[0], draw[1], x), draws)
