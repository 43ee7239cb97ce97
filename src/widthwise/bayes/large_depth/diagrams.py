"""The second order of the log evidence, as diagrams that Wick's theorem generates.

The likelihood at the kernel K + D is that at K times E exp(sum_ab D_ab u_a.u_b / 2), where u is
formally Gaussian with mean alpha and covariance -M. The generator acts on that exponential by
rewriting graphs of K's, whose vertices 2i and 2i + 1 carry a factor u.u. What is left is to average
over u.

A vertex is a sum over rows. A line is a product of matrices, named by a word: "K", "M", or a digit
l for the mark alpha alpha^T - outputs M / l. A ring of l factors u.u averages to a sum over where
its one mark is, so that the number of outputs never shows.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from widthwise.bayes.large_depth.diffusion import POWERS
from widthwise.core.arrays import Floats

Edges = tuple[tuple[int, int], ...]
Rewrite = tuple[int, float, Edges]  # the power of b, a factor, and the new graph
Line = tuple[int, int, str]
Diagram = tuple[Line, ...]


@functools.cache
def second_order_diagrams() -> dict[Diagram, Floats]:
    """Each diagram, with the factors of the nine `ordered_strengths` in its weight.

    With V the first order of the exponent, they average B V + Cov(dV, d exponent), and the
    connected part of V V.
    """
    one, two = ((0, 1),), ((0, 1), (2, 3))
    unit = np.eye(POWERS)
    first = _merged(
        [(edges, unit[power] * factor / 2) for power, factor, edges in _drift(one, 0)]
        + [(edges, unit[power] * factor / 8) for power, factor, edges in _covariance(two, 0, 1)]
    )
    second = _merged(
        (edges, np.kron(weight, unit[power]) * factor)
        for graph, weight in first
        for power, factor, edges in _next_layer(graph)
    )
    averaged = [(graph, weight, 0) for graph, weight in second]
    for (one_graph, one_weight), (other, other_weight) in itertools.product(first, repeat=2):
        if one_graph <= other:
            border, weight = _size(one_graph), np.outer(one_weight, other_weight)
            weight = weight + weight.T if one_graph < other else weight
            moved = tuple((a + border, b + border) for a, b in other)
            averaged.append((one_graph + moved, weight.ravel(), border))
    diagrams: dict[Diagram, Floats] = defaultdict(lambda: np.zeros(POWERS**2))
    for graph, weight, border in averaged:
        for sign, pairs in _contractions(_size(graph)):
            if not border or any((a < border) != (b < border) for a, b, _ in pairs):
                diagrams[_diagram(graph, pairs)] += sign * weight
    return dict(diagrams)


def cuts(diagram: Diagram, one: int, other: int) -> Iterator[Diagram]:
    """Every way to open a mark, and lead its two sides to the new ends `one` and `other`."""
    for index, (a, b, word) in enumerate(diagram):
        for place in (place for place, letter in enumerate(word) if letter.isdigit()):
            rest = diagram[:index] + diagram[index + 1 :]
            for left, right in ((one, other), (other, one)):
                yield (*rest, (a, left, word[:place]), (b, right, word[:place:-1]))


def tidy(lines: Iterable[Line]) -> Diagram:
    """The same lines in a standard direction and order."""
    return tuple(sorted(min((a, b, word), (b, a, word[::-1])) for a, b, word in lines))


def _size(graph: Edges) -> int:
    return 1 + max(map(max, graph))


def _drift(graph: Edges, index: int) -> Iterator[Rewrite]:
    """E dK_ab = K_ab (m_a + m_b) + 2 b^2 K_ab^3, with m_a = 2 b K_aa + 3 b^2 K_aa^2."""
    for end in graph[index]:
        yield 1, 2, (*graph, (end, end))
        yield 2, 3, (*graph, (end, end), (end, end))
    yield 2, 2, (*graph, graph[index], graph[index])


def _covariance(graph: Edges, one: int, other: int) -> Iterator[Rewrite]:
    """Of two edges, from dK_ab = w_ab + b K_ab (w_aa + w_bb) and the Wishart covariance of w."""
    rest = tuple(edge for index, edge in enumerate(graph) if index not in (one, other))
    changes = [
        [((), (a, b)), (((a, b),), (a, a)), (((a, b),), (b, b))]
        for a, b in (graph[one], graph[other])
    ]
    for (kept, (a, b)), (also_kept, (c, d)) in itertools.product(*changes):
        for pairing in (((a, c), (b, d)), ((a, d), (b, c))):
            yield len(kept + also_kept), 1, rest + kept + also_kept + pairing


def _next_layer(graph: Edges) -> Iterator[Rewrite]:
    """What the generator makes of a graph times the exponential, less the disconnected part."""
    joined = (*graph, (_size(graph), _size(graph) + 1))
    for index in range(len(graph)):
        yield from _drift(graph, index)
        for other in range(index):
            yield from _covariance(graph, index, other)
        for power, factor, edges in _covariance(joined, index, len(graph)):
            yield power, factor / 2, edges


def _merged(terms: Iterable[tuple[Edges, Floats]]) -> list[tuple[Edges, Floats]]:
    """One graph of each shape, with the sum of their weights."""
    shapes: dict[Diagram, tuple[Edges, Floats]] = {}
    for graph, weight in terms:
        shape = _diagram(graph, tuple((a, a + 1, "U") for a in range(0, _size(graph), 2)))
        graph, before = shapes.get(shape, (graph, 0 * weight))
        shapes[shape] = graph, before + weight
    return list(shapes.values())


def _pairings(vertices: tuple[int, ...]) -> Iterator[dict[int, int]]:
    if not vertices:
        yield {}
    for other in vertices[1:]:
        for rest in _pairings(tuple(each for each in vertices[1:] if each != other)):
            yield {vertices[0]: other, other: vertices[0]} | rest


@functools.cache
def _contractions(size: int) -> list[tuple[int, Diagram]]:
    """The average of size / 2 factors u.u, as signed sets of M's and marks."""
    terms = []
    for partner in _pairings(tuple(range(size))):
        rings = []
        while partner:
            ring, vertex = [], min(partner)
            while vertex in partner:
                ring.append((vertex, other := partner.pop(vertex)))
                vertex = other ^ 1
                del partner[other]
            rings.append(ring)
        for marked in itertools.product(*rings):
            pairs = tuple(
                (*pair, str(len(ring)) if pair in marked else "M")
                for ring in rings
                for pair in ring
            )
            terms.append(((-1) ** (size // 2 - len(rings)), pairs))
    return terms


def _diagram(graph: Edges, pairs: Diagram) -> Diagram:
    """Join the lines that meet two at a time, and number the vertices in a standard way."""
    lines = [*((a, b, "K") for a, b in graph), *pairs]
    for vertex, degree in Counter(itertools.chain(*graph)).items():
        if degree == 1:
            meeting = [line for line in lines if vertex in line]
            lines = [line for line in lines if vertex not in line]
            ends = [(b, word) if a == vertex else (a, word[::-1]) for a, b, word in meeting]
            if len(ends) == 2:
                lines.append((ends[0][0], ends[1][0], ends[0][1][::-1] + ends[1][1]))
            else:  # a trace, which may start anywhere
                ring = ends[0][1]
                turns = (w[i:] + w[:i] for w in (ring, ring[::-1]) for i in range(len(ring)))
                lines.append((vertex, vertex, min(turns)))
    leaving = defaultdict(list)
    for a, b, word in lines:
        leaving[a].append((a == b, word))
        leaving[b].append((a == b, word[::-1]))
    alike = defaultdict(list)
    for vertex, words in leaving.items():
        alike[tuple(sorted(words))].append(vertex)
    orders = itertools.product(*(itertools.permutations(alike[key]) for key in sorted(alike)))
    numberings = (sum(order, ()).index for order in orders)
    return min(tidy((new(a), new(b), word) for a, b, word in lines) for new in numberings)
