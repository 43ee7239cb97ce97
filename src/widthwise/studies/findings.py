"""What a reproduction finds: claims with their verdicts, and the numbers of its picture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Claim:
    """A statement as the paper makes it, what was measured, and whether the two agree."""

    statement: str
    measured: str
    holds: bool

    def __post_init__(self) -> None:
        object.__setattr__(self, "holds", bool(self.holds))

    @property
    def verdict(self) -> str:
        """The word "holds" or "differs"."""
        return "holds" if self.holds else "differs"


@dataclass(frozen=True)
class Curve:
    """A series in a panel. Curves of one `group` share a colour; an empty label is not listed."""

    label: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "dashed", "points"] = "line"
    error: ArrayLike | None = None
    group: int | None = None


@dataclass(frozen=True)
class Field:
    """Values on a grid, shaped (len(y), len(x)). If `signed`, the colours part at zero.

    `hatched` marks the cells whose values are not to be trusted.
    """

    label: str
    x: ArrayLike
    y: ArrayLike
    values: ArrayLike
    signed: bool = False
    hatched: ArrayLike = False


@dataclass(frozen=True)
class Panel:
    """One pair of axes: curves, perhaps over a field. Labels may use Matplotlib's mathtext."""

    title: str
    x_label: str
    y_label: str
    curves: Sequence[Curve]
    field: Field | None = None
    log_x: bool = False
    log_y: bool = False
    equal_axes: bool = False


@dataclass(frozen=True)
class Findings:
    """The outcome of one reproduction."""

    claims: Sequence[Claim]
    panels: Sequence[Panel]


@dataclass(frozen=True)
class Reproduction:
    """A result of a paper, and the way to recompute it from a seed."""

    name: str
    title: str
    source: str
    run: Callable[[int], Findings]


def reproduction(
    name: str, title: str, source: str
) -> Callable[[Callable[[int], Findings]], Reproduction]:
    """Make a `Reproduction` of a function of the seed, in a module of `studies.reproductions`."""
    return lambda run: Reproduction(name, title, source, run)


def growth(x: ArrayLike, y: ArrayLike) -> float:
    """The power p for which y is nearest to a multiple of x^p."""
    return float(np.polyfit(np.log(x), np.log(y), 1)[0])
