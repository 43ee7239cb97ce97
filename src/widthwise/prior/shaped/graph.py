"""Prior moments of a shaped network as averages over random graphs (Hanin and Zlokapa, 2.2.3).

A product of kernel entries is a graph, with an edge for each entry. Integrating out a layer, from
the last to the first, leaves the graph as it is, or adds a self-loop (the cubic term), or exchanges
the ends of two edges (finite width). Unlike the closed forms this holds to all orders in
depth / width; its errors are of order 1/depth and depth / width^2.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import exprel

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_count, as_inputs
from widthwise.core.errors import OutOfRange
from widthwise.core.limits import require_memory
from widthwise.networks.mlp import ShapedMLP
from widthwise.prior.shaped.features import as_shaped, refusing_overflow
from widthwise.prior.shaped.moments import as_pairs

_ROOM_FOR_LOOPS = 8
_LEAST_EFFECTIVE_SHARE = 0.002


class RandomGraphs(NamedTuple):
    """Draws of the graph process at the input layer, and the moment that they estimate.

    Attributes:
        moment, moment_se: The mean of `values`, and its standard error.
        values: Each graph's sign, times its weight c, times the product over its edges (2.22).
        edges: (samples, edges, 2) row numbers; -1 fills the places that a graph does not need.
        loops, shuffles: How many self-loops each graph gained, and how many exchanges it had.
    """

    moment: float
    moment_se: float
    values: Annotated[Floats, "samples"]
    edges: Annotated[np.ndarray, "samples edges 2"]
    loops: Annotated[np.ndarray, "samples"]
    shuffles: Annotated[np.ndarray, "samples"]


@refusing_overflow()
def graph_process(
    net: ShapedMLP,
    x: Annotated[ArrayLike, "rows features"],
    pairs: Annotated[ArrayLike, "pairs 2"],
    *,
    samples: int = 100_000,
    seed: int = 0,
) -> RandomGraphs:
    """Definition 2.1, as an estimate of the mean product of the random kernel at `pairs` (2.22).

    Two changes leave the limit as it is. A layer has at most one event, with probability its rate
    over 1 plus all rates, so that any width is allowed. And a vertex's |x|^2 / N_0 multiplies its
    rate instead of its loops' weights, which keeps the graphs small.

    Raises:
        OutOfRange: The weights vary too much for their mean to be estimated.
    """
    net, x = as_shaped(net), as_inputs(x)
    rows, start = np.unique(as_pairs(pairs, len(x)), return_inverse=True)
    samples = as_count(samples, "samples", at_least=2)
    require_memory(
        "The graph process", samples, lambda n: 8 * n * (start.size + _ROOM_FOR_LOOPS), "samples"
    )
    kernel = net.weight_variance * x[rows] @ x[rows].T / x.shape[1]
    variances = np.diag(kernel)
    _require_finite_variance(net, variances.max())

    rng = np.random.default_rng(as_count(seed, "seed", at_least=0))
    graphs = _Graphs(start.reshape(-1, 2), abs(net.psi) * variances / net.depth, samples)
    for width in reversed(net.widths or (math.inf,) * net.depth):
        graphs.step_back(width, net.weight_variance, rng)
    _require_even_weights(graphs.log_weight)

    # With an edge's weight as a cosine, only the first edges leave their lengths behind.
    lengths = np.sqrt(variances)
    divisor = np.where(lengths > 0, lengths, 1.0)
    cosines = np.pad(kernel / divisor / divisor[:, None], (0, 1), constant_values=1.0)
    loops = graphs.size - start.size // 2
    values = (
        np.prod(net.output_scale * lengths[start])
        * np.sign(net.psi) ** loops
        * np.exp(graphs.log_weight)
        * cosines[graphs.edges[..., 0], graphs.edges[..., 1]].prod(axis=1)
    )
    edges = np.append(rows, -1)[graphs.edges[:, : graphs.size.max()]]
    error = values.std(ddof=1) / math.sqrt(samples)
    return RandomGraphs(float(values.mean()), float(error), values, edges, loops, graphs.shuffles)


class _Graphs:
    """Many graphs that evolve side by side. Each end of an edge adds loops at its vertex's rate."""

    def __init__(self, start: np.ndarray, loop_rates: Floats, samples: int) -> None:
        self._loop_rates = np.append(loop_rates, 0.0)  # the last serves the filler, -1
        self._total_loop_rate = np.full(samples, loop_rates[start].sum())
        self.edges = np.tile(start, (samples, 1, 1))
        self.size = np.full(samples, len(start))
        self.shuffles = np.zeros(samples, int)
        self.log_weight = np.zeros(samples)

    def step_back(self, width: float, weight_variance: float, rng: np.random.Generator) -> None:
        """Integrate out one layer (3.5)."""
        loop_rate = self._total_loop_rate
        rate = loop_rate + self.size * (self.size - 1) / width
        self.log_weight += self.size * math.log(weight_variance) + np.log1p(rate)
        draw = rng.random(len(rate)) * (1 + rate)
        looping, shuffling = draw < loop_rate, (loop_rate <= draw) & (draw < rate)
        self._shuffle(np.flatnonzero(shuffling), rng)
        self._add_loop(np.flatnonzero(looping), draw[looping])

    def _add_loop(self, chosen: np.ndarray, draw: Floats) -> None:
        if self.size[chosen].max(initial=0) == self.edges.shape[1]:
            room = ((0, 0), (0, _ROOM_FOR_LOOPS), (0, 0))
            self.edges = np.pad(self.edges, room, constant_values=-1)
        ends = self.edges.reshape(len(self.edges), -1)[chosen]
        end = np.argmax(np.cumsum(self._loop_rates[ends], axis=1) > draw[:, None], axis=1)
        vertex = ends[np.arange(len(chosen)), end]
        self.edges[chosen, self.size[chosen]] = vertex[:, None]
        self.size[chosen] += 1
        self._total_loop_rate[chosen] += 2 * self._loop_rates[vertex]

    def _shuffle(self, chosen: np.ndarray, rng: np.random.Generator) -> None:
        size = self.size[chosen]
        first = rng.integers(size)
        second = (first + 1 + rng.integers(size - 1)) % size
        one, other = (chosen, first, 1), (chosen, second, rng.integers(2, size=len(chosen)))
        self.edges[one], self.edges[other] = self.edges[other], self.edges[one]
        self.shuffles[chosen] += 1


def _require_finite_variance(net: ShapedMLP, variance: float) -> None:
    """The squared weights are a series in the loops, like Proposition 4.1, and must converge."""
    rate = 2 * abs(net.psi) * variance
    if rate * exprel(min(4 * net.eta + rate, 700.0)) >= 1:
        raise OutOfRange(
            "With inputs this long the graphs' weights have infinite variance: shorten the inputs "
            "or bring psi nearer to 0, or use prior_moment or the simulator."
        )


def _require_even_weights(log_weight: Floats) -> None:
    weights = np.exp(log_weight - log_weight.max())
    if weights.mean() ** 2 < _LEAST_EFFECTIVE_SHARE * np.mean(weights**2) or log_weight.max() > 300:
        raise OutOfRange(
            "A few graphs carry nearly all the weight, so their mean cannot be trusted: "
            "use a wider network or fewer pairs, or the simulator."
        )
