"""Which depth, width and activation the data prefer, and why."""

import textwrap
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from widthwise.bayes.corrected import THRESHOLD
from widthwise.core.checks import as_count, as_inputs, as_number, as_targets
from widthwise.core.errors import InvalidInput
from widthwise.core.executors import as_executor
from widthwise.networks.mlp import MLP, as_mlp
from widthwise.routes.route import BUDGET
from widthwise.studies.advice.diagnosis import (
    Criticality,
    Spectrum,
    aspect_ratios,
    criticality,
    spectrum_of,
)
from widthwise.studies.advice.sweep import TIE, Candidate, at_infinity, sweep
from widthwise.studies.papers.depth import effective_depth
from widthwise.tables.fitting.copies import informative_rows
from widthwise.tables.fitting.evidence import MOST_ROWS

LEGEND = (
    "Log evidence less the best; = ties with the best, * is from real networks; ? was not judged."
)


def advise(
    net: MLP,
    x: Annotated[ArrayLike, "rows features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    *,
    noise: float | None = None,
    activations: Sequence[Any] = ("linear", "relu", "erf", "gelu"),
    depths: Sequence[int] = (1, 2, 4),
    widths: Sequence[int] = (64, 256, 1024),
    rows: int = MOST_ROWS,
    budget: float = BUDGET,
    seed: int = 0,
    executor: Executor | None = None,
) -> "Advice":
    """Judge `net` on these data, and rank it among other networks by finite-width evidence.

    Args:
        noise: By default each network's own best, as its output scale and bias variance are.
        activations, depths, widths: The grid. It gains `net`, its activation, and infinite width.
        rows: At most this many are used, as a seeded sample. Copies of a row count once.
        budget: The nominal core-seconds of real networks, for candidates beyond theory's range.
        executor: Where the sweep runs; by default on this machine's cores.
    """
    x = as_inputs(x)
    net = as_mlp(net, x.shape[1])
    y = as_targets(y, len(x)).reshape(len(x), -1)
    noise = None if noise is None else as_number(noise, "noise", above=0)
    budget = as_number(budget, "budget", at_least=0, infinite=True)
    seed = as_count(seed, "seed", at_least=0)
    grid = {"activations": activations, "depths": depths, "widths": widths}
    for name, values in grid.items():
        if isinstance(values, str) or not np.iterable(values):
            raise InvalidInput(f"{name} must be a list, not {values!r}.")
    sizes = [[as_count(value, name) for value in grid[name]] for name in ("depths", "widths")]
    rows, rng = as_count(rows, "rows", at_least=2), np.random.default_rng(seed)
    # The search for copies is quadratic, so a long table is thinned first.
    searched = np.sort(rng.permutation(len(x))[: 4 * max(rows, MOST_ROWS)])
    usable = rng.permutation(searched[informative_rows(x[searched], y[searched])])
    sampled_from = len(x) if len(searched) < len(x) or len(usable) > rows else None
    x, y = (each[np.sort(usable[:rows])] for each in (x, y))
    if not (x.any() and y.any()):
        raise InvalidInput("There is nothing to learn: the inputs or the targets are all zero.")
    health, ratios = criticality(net, x), aspect_ratios(net, y.shape[1])
    ranking, yours = sweep(
        net, x, y, (activations, sizes[0], sizes[1]), noise, budget, seed, as_executor(executor)
    )
    spectrum = spectrum_of(x, y)
    return Advice(net, len(x), x.shape[1], ranking, yours, health, *ratios, spectrum, sampled_from)


@dataclass(frozen=True, eq=False, repr=False)
class Advice:
    """A ranking of networks, and a diagnosis of `net`. Print it for the sentences and the table.

    Attributes:
        rows, features: The size of the data that were used.
        sampled_from: The table's rows, if only a sample of them was used.
        ranking: Every candidate, best first; those that were not judged come last.
        yours: The candidate with `net`'s activation, depth and width.
        aspect_ratio: `net`'s depth / width.
        optimal_aspect_ratio: Roberts and Yaida's optimum, if the activation has one.
    """

    net: MLP
    rows: int
    features: int
    ranking: list[Candidate]
    yours: Candidate
    criticality: Criticality
    aspect_ratio: float
    optimal_aspect_ratio: float | None
    spectrum: Spectrum
    sampled_from: int | None = None

    @property
    def best(self) -> Candidate:
        """The first of the ranking, or a finite network that ties with it if it is infinite."""
        return next((tie for tie in self.ties if tie.net.widths), self.ranking[0])

    @property
    def ties(self) -> list[Candidate]:
        """The candidates that nothing beats by enough to matter."""
        return [c for c in self.ranking if c.trusted and not self.ranking[0].beats(c)]

    @property
    def critical(self) -> bool:
        return self.criticality.critical

    @property
    def effective_depth(self) -> float:
        """`net`'s depth x rows / width: near 0 it is a kernel method."""
        return effective_depth(self.net, self.rows)

    @property
    def depth_helps(self) -> bool:
        """Whether a deeper network beats every one of the least depth."""
        shallow, deep = self._shallow_and_deep()
        return deep is not None and deep.beats(shallow)

    def sentences(self) -> list[str]:
        """The advice in words, one topic each."""
        return [
            self._on_the_choice(),
            f"{self._on_depth()} {self.spectrum.sentence(self.rows, self.features)}",
            f"{self.criticality.sentence(self.net)}{self._on_biases()}{self._on_the_aspect_ratio()}",
            self._on_trust(),
        ]

    def table(self) -> tuple[list[str], list[list[str]]]:
        """A header, and a row for each activation and depth, best first; see `LEGEND`."""
        by_size = sorted(self.ranking, key=lambda c: min(c.net.widths or [np.inf]))
        widths = list(dict.fromkeys(c.net.width for c in by_size))
        ties, top = self.ties, self.ranking[0].log_evidence
        cells: dict[tuple[str, str], dict[Any, str]] = {}
        for c in self.ranking:
            mark = "*" * c.guided + ("=" if c in ties else " " if c.trusted else "?")
            figure = (
                f"{round(c.log_evidence - top, 1) + 0:.1f}"
                if c.trusted or c.expansion_parameter < np.inf
                else ""
            )
            figure += f" ± {c.error:.0f}" * (c.trusted and c.error > TIE)
            cells.setdefault((c.activation, str(c.net.depth)), {})[c.net.width] = f"{figure} {mark}"
        header = ["activation", "depth", *(f"width {w}" if w else "infinite" for w in widths)]
        return header, [[*key, *(row.get(w, "") for w in widths)] for key, row in cells.items()]

    def __repr__(self) -> str:
        header, rows = self.table()
        sizes = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = ["  ".join(map(str.rjust, row, sizes)).rstrip() for row in (header, *rows)]
        paragraphs = [textwrap.fill(sentence, 100) for sentence in self.sentences()]
        return "\n\n".join([*paragraphs, "\n".join([*lines, LEGEND])])

    def _shallow_and_deep(self) -> tuple[Candidate, Candidate | None]:
        """The best of the least depth, and the best of the others."""
        trusted = [c for c in self.ranking if c.trusted]
        shallow = min(trusted, key=lambda c: c.net.depth)
        return shallow, next((c for c in trusted if c.net.depth > shallow.net.depth), None)

    def _on_the_choice(self) -> str:
        best, yours, ties = self.best, self.yours, self.ties
        rows = f"{self.rows:,}"
        rows = f"a sample of {rows} of the {self.sampled_from:,}" if self.sampled_from else rows
        choice = f"On {rows} rows, the data prefer {best}."
        if others := len(ties) - 1:
            families = ", ".join(dict.fromkeys(tie.activation for tie in ties))
            choice += f" Of the {len(self.ranking) - 1} others, {others} tie with it ({families})."
        if best.error > TIE:
            choice += (
                f" Its log evidence is known only to ± {best.error:.0f}: a larger budget, or "
                "fewer rows, would tell networks apart better."
            )
        if not yours.trusted:
            return f"{choice} Yours, {yours}, needs real networks, and a larger budget."
        if yours in ties:
            return f"{choice} Yours, {yours}, is as good as any: keep it."
        lag = best.log_evidence - yours.log_evidence
        return f"{choice} Yours, {yours}, is {lag:.1f} behind in log evidence."

    def _on_depth(self) -> str:
        shallow, deep = self._shallow_and_deep()
        if deep is None:
            return "Only one depth was tried."
        gain = deep.log_evidence - shallow.log_evidence
        by_kernel = at_infinity(deep, self.ranking) - at_infinity(shallow, self.ranking)
        error, verdict = np.hypot(deep.error, shallow.error), "makes no clear difference"
        if deep.beats(shallow) or shallow.beats(deep):
            verdict = "helps" if gain > 0 else "hurts"
        return (
            f"Depth {verdict}: the best deeper "
            f"network, {deep}, scores {gain:+.1f} ± {error:.1f} against the best of "
            f"depth {shallow.net.depth}. "
            f"Of that, {by_kernel:+.1f} comes from its kernel, and {gain - by_kernel:+.1f} from "
            "the features that finite width lets it learn."
        )

    def _on_biases(self) -> str:
        fitted = self.yours.net.bias_variance
        if abs(fitted - self.net.bias_variance) < 0.01:
            return ""
        return f" It was ranked with the bias variance that the data ask for, {fitted:.2g}."

    def _on_the_aspect_ratio(self) -> str:
        ratio, optimum = self.aspect_ratio, self.optimal_aspect_ratio
        if not ratio:
            return ""
        if optimum is None:
            return f" Its depth / width is {ratio:.2g}."
        side = "below" if ratio < optimum else "above"
        return (
            f" Its depth / width is {ratio:.2g}, {side} the {optimum:.2g} at which fluctuations "
            "between networks start to dominate."
        )

    def _on_trust(self) -> str:
        yours, beyond = self.yours, sum(not c.trusted for c in self.ranking)
        size = f"its effective depth, depth x rows / width, is {self.effective_depth:.2g}"
        if yours.expansion_parameter < np.inf:
            size += (
                f", and its expansion parameter is {yours.expansion_parameter:.2g} against a "
                f"limit of {THRESHOLD}"
            )
        if yours.guided:
            trust = f"Theory does not hold for your network, so real ones judged it: {size}."
        elif yours.trusted:
            trust = f"Theory can be trusted for your network: {size}."
        else:
            trust = f"Theory does not hold for your network, so use real ones: {size}."
        left = f" The budget leaves {beyond} of the candidates unjudged."
        return trust + left * bool(beyond)
