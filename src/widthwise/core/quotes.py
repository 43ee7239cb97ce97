"""What each way to an answer would cost and reach."""

import math
from typing import NamedTuple

from widthwise.core.accuracy import UNKNOWN, Error


class Quote(NamedTuple):
    """One method's offer for one question. Work is in nominal core-seconds.

    Attributes:
        work, error: What it would spend and reach: the tolerance, or its best within the budget.
            NaN if it does not apply, or was not asked.
        needed: The work that would meet the tolerance; infinite if none would.
        note: Why it does not apply, or what limits it.
    """

    method: str
    work: float = math.nan
    error: Error = UNKNOWN
    needed: float = math.inf
    note: str = ""


class Considered(tuple[Quote, ...]):
    """The quotes behind a fit. It prints as a table."""

    def __repr__(self) -> str:
        lines = [f"{'method':<13}{'work':>8}{'mean':>8}{'variance':>10}"]
        for method, work, error, _, note in self:
            figures = ("-" if math.isnan(value) else f"{value:.2g}" for value in error)
            spent = "-" if math.isnan(work) else f"{work:,.1f}"
            lines.append("{:<13}{:>8}{:>8}{:>10}  {}".format(method, spent, *figures, note))
        return "\n".join(map(str.rstrip, lines))
