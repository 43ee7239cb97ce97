"""Turn diagrams into matrix products, with whatever they have in common computed once.

A source at a probe r turns alpha into alpha + r J, so the mean and the covariance are the
evidence's diagrams with marks cut open. Vertices are then summed out one by one. Every value is a
matrix, with length 1 along an axis that it lacks. It is named by its place in `Plan.steps`, or by
the complement ~ of that place if it is transposed.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from widthwise.bayes.large_depth.diagrams import Diagram, cuts, second_order_diagrams, tidy
from widthwise.core.arrays import Floats

# What a line can end on: a sum over the training rows, a probe, the probe's own test row, or an
# output's alpha. A covariance has a second of each. In a diagram the sums are the numbers from 0.
ROWS, PROBE, PROBE_2, OWN, OWN_2, OUTPUT, OUTPUT_2 = range(0, -7, -1)
_NO_AXIS = OUTPUT  # outputs lie along the leading axes of every value
_AXES = {OWN: PROBE, OWN_2: PROBE_2, OUTPUT_2: _NO_AXIS}
_OWN_ROW = {PROBE: OWN, PROBE_2: OWN_2}

Factor = tuple[int, int, int]  # two axes, and a value


class Sum(NamedTuple):
    """Terms to add up.

    Attributes:
        values: The value of each.
        weights: For each, the factors of the nine ordered strengths.
        own: Which of them vanish unless the probe has a test row.
    """

    values: list[int]
    weights: Floats
    own: np.ndarray


class Plan:
    """The steps of the second order.

    Attributes:
        steps: Each is the name of an operation, and its arguments.
        probed: The steps that depend on the probes.
        within, across: The covariance within an output, and that between any two. Unless the plan
            is `joint`, they are variances, and it has the `mean` and the `evidence` too.
    """

    def __init__(self, joint: bool) -> None:
        self.steps: list[tuple[Any, ...]] = []
        self.probed: set[int] = set()
        self._places: dict[tuple[Any, ...], int] = {}
        self._symmetric: set[int] = set()
        probe, output = (PROBE_2, OUTPUT_2) if joint else (PROBE, OUTPUT)
        self.within = self._sum((PROBE, probe))
        self.across = self._sum((PROBE, OUTPUT), (probe, output))
        if not joint:
            self.mean, self.evidence = self._sum((PROBE, OUTPUT)), self._sum()

    def _sum(self, *openings: tuple[int, int]) -> Sum:
        terms: dict[tuple[int, bool], Any] = defaultdict(float)
        for diagram, weight in second_order_diagrams().items():
            opened = [diagram]
            for ends in openings:
                opened = [each for whole in opened for each in cuts(whole, *ends)]
            for cut, count in Counter(map(tidy, opened)).items():
                for lines, own in _with_own_rows(cut):
                    terms[self._contract(lines), own] += count * weight
        values, owns = zip(*terms, strict=True)
        return Sum(list(values), np.array([*terms.values()]), np.array(owns))

    def _contract(self, lines: Diagram) -> int:
        """The value of a diagram, with the probes along its axes."""
        links: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))

        def link(a: int, b: int, value: int) -> None:
            links[b][a].append(value)
            if a != b:
                links[a][b].append(self._transposed(value))

        def remove(vertex: int) -> dict[int, list[int]]:
            for other in links[vertex]:
                del links[other][vertex]
            return links.pop(vertex)

        for a, b, word in lines:
            value = self._line(min(a, ROWS), word, min(b, ROWS))
            a, b = _AXES.get(a, a), _AXES.get(b, b)
            if a == b != _NO_AXIS:
                value, b = self._step("diagonal", value), _NO_AXIS
            link(a, b, value)
        while left := [vertex for vertex in links if vertex >= 0]:
            # Beside a probe a product costs rows^2 for each probe, and elsewhere rows^3.
            degree, _, vertex = min(
                (len(links[v]) - (_NO_AXIS in links[v]), PROBE not in links[v], v) for v in left
            )
            if degree <= 2:
                link(*self._summed(remove(vertex)))
            else:
                one, other, factor = self._bridge(links, left)
                remove(one)
                remove(other)
                link(*factor)
        across = [*links[PROBE_2][PROBE], *links[PROBE_2][_NO_AXIS]]
        return self._product([*across, *links[_NO_AXIS][PROBE], *links[_NO_AXIS][_NO_AXIS]])

    def _summed(self, sides: dict[int, list[int]]) -> Factor:
        """The sum over a vertex that has at most two neighbours."""
        weights = sides.pop(_NO_AXIS) if len(sides) == 3 else []
        (one, a), *rest = sorted((self._product(values), axis) for axis, values in sides.items())
        if not rest:
            return a, _NO_AXIS, self._step("sum", one)
        ((other, b),) = rest
        one = self._product([*sides[a], *weights])
        return a, b, self._step("dot", one, other, symmetric=one == other)

    def _bridge(
        self, links: dict[int, dict[int, list[int]]], left: list[int]
    ) -> tuple[int, int, Factor]:
        """Two of four vertices that all meet, and the sum over them. This alone costs rows^4."""
        choices = []
        for c, d in itertools.permutations(left, 2):
            if len(outside := {*links[c], *links[d]} - {c, d, _NO_AXIS}) == 2:
                weights = [*links[d].get(_NO_AXIS, ()), *links[_NO_AXIS].get(c, ())]
                middle = self._product([*links[d][c], *weights])
                for a, b in itertools.permutations(outside):
                    sides = (self._product(links[v][end]) for end in (a, b) for v in (c, d))
                    step = ("bridge", middle, *sides)
                    choices.append((step not in self._places, step, c, d, a, b))
        _, step, c, d, a, b = min(choices)
        return c, d, (a, b, self._step(*step))

    def _line(self, start: int, word: str, end: int) -> int:
        if (end, word[::-1]) < (start, word):
            return self._transposed(self._line(end, word[::-1], start))
        if (place := self._places.get(("line", start, word, end))) is None:
            if len(word) > 1:
                one, other = self._line(start, word[:-1], ROWS), self._line(end, word[-1], ROWS)
                place = self._step("dot", one, other)
            else:
                place = self._step("matrix", start, word, end)
            self._places["line", start, word, end] = place
            if (end, word[::-1]) == (start, word):
                self._symmetric.add(place)
        return place

    def _product(self, values: Iterable[int]) -> int:
        """Entry by entry."""
        if len(values := sorted(values)) == 1:
            return values[0]
        if (turned := sorted(map(self._transposed, values))) < values:
            return ~self._step("product", *turned)
        return self._step("product", *values, symmetric=turned == values)

    def _transposed(self, value: int) -> int:
        return value if value in self._symmetric else ~value

    def _step(self, *step: Any, symmetric: bool = False) -> int:
        if (place := self._places.get(step)) is None:
            place = self._places[step] = len(self.steps)
            self.steps.append(step)
            if symmetric:
                self._symmetric.add(place)
            if step[0] == "matrix":
                probed = not {step[1], step[3]} <= {ROWS, OUTPUT, OUTPUT_2}
            else:
                probed = any(max(value, ~value) in self.probed for value in step[1:])
            if probed:
                self.probed.add(place)
        return place


plan = functools.cache(Plan)


def _with_own_rows(diagram: Diagram) -> Iterator[tuple[Diagram, bool]]:
    """A vertex that holds a probe itself is a training row, or else the probe's test row."""
    held = [(probe, vertex) for probe, vertex, word in diagram if not word and probe in _OWN_ROW]
    for count in range(len(held) + 1):
        for chosen in itertools.combinations(held, count):
            names = {vertex: _OWN_ROW[probe] for probe, vertex in chosen}
            kept = (line for line in diagram if line[2] or line[:2] not in chosen)
            yield tuple((names.get(a, a), names.get(b, b), word) for a, b, word in kept), count > 0
