"""The arrays that describe training neurons. `neuron` has their equations and notation.

Arrays are (times, outputs, neurons, rows), or broadcast to it. Neurons come in groups that share
the rest of the network's initial output, so some arrays have groups in the place of neurons.
"""

import math
from typing import Any, NamedTuple

from widthwise.training.flow.time_grid import TimeGrid

# NumPy's or JAX's: only operators and methods that both have are used.
Array = Any


class Neurons(NamedTuple):
    """The activation and three derivatives at the initial z, s^2 less its mean, and p and q."""

    s: Array
    s1: Array
    s2: Array
    s3: Array
    centred_square: Array
    p: Array
    q: Array


class Fields(NamedTuple):
    """One order of the changes in z, p and q; or the sums that their kernels act on."""

    z: Array
    dp: Array
    dq: Array = None


class Motion(NamedTuple):
    """The fields by order in e, and by cause.

    `first`, `second` and `third` follow from the infinite-width residual alone. The `own` ones
    respond to the neuron's share of the initial output, and `jitter` to its share of the NTK.
    """

    first: Fields
    second: Fields
    own_second: Fields
    third: Fields
    own_third: Fields
    jitter: Fields


class Links(NamedTuple):
    """The kernels from the training rows to some rows. None stands for zero.

    Attributes:
        spread: ntk, xi and eta, as they act on gathered sums; eta acts on modes.
        eta_t: eta^T.
        mean: The neuron's mean NTK, which infinite width already holds; it acts on modes.
    """

    spread: Fields
    eta_t: Array
    mean: Array


class Layer(NamedTuple):
    """What training a layer's neurons needs. `gather` has the left factors of low-rank kernels."""

    links: Links
    gather: Fields
    vectors: Array
    grid: TimeGrid


class TrainedNeurons(NamedTuple):
    """All that trained neurons leave for other rows to read.

    Attributes:
        sums: The gathered sums; the three `dq` are the residual's integral at orders 0, 1 and 2.
        squares: The argument of eta^T at orders 2, 3 and 4.
        feedback: The modes of the residual's response to the `Outputs` from `second` to `fourth`.
        group, weights: Each neuron's group, and (groups, neurons) weights of the group means.
    """

    sums: Motion
    squares: tuple[Array, Array, Array]
    feedback: tuple[Array, Array, Array, Array]
    group: Array
    weights: Array


class Outputs(NamedTuple):
    """The neuron's effect on the trained output, by order in e.

    The second order is `second` + `second_q`, which is q's part. `fourth` is a list of group means,
    due to the NTK's fluctuation, the dNTK and the ddNTKs, and `q_slope` is its slope in the row's
    own q.
    """

    first: Array
    second: Array
    second_q: Array
    third: Array
    fourth: list[Array]
    q_slope: Array


def times(array: Array, matrix: Array) -> Array:
    """`array` @ `matrix` as a single product, where None is zero."""
    if array is None or matrix is None:
        return 0.0
    leading = array.shape[:-1]
    return (array.reshape(math.prod(leading), len(matrix)) @ matrix).reshape(
        *leading, matrix.shape[1]
    )


def mix(matrix: Array, array: Array) -> Array:
    """`matrix` applied along the time axis."""
    flat = array.reshape(len(array), math.prod(array.shape[1:]))
    return (matrix @ flat).reshape(len(matrix), *array.shape[1:])
