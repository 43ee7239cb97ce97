"""Work, counted in nominal core-seconds, so that a budget gives the same answer on any machine."""

from widthwise.core.errors import OutOfRange

# One core of a 2020s server, in float64. float32 takes half as long.
_SECONDS_A_FLOP = 1 / 30e9
_SECONDS_A_NUMBER = 3e-9
_SECONDS_A_LAYER = 15e-6


def nominal_seconds(flops: float, numbers: float, layers: int) -> float:
    """The time for matrix products, for passes over arrays, and for starting each operation."""
    return flops * _SECONDS_A_FLOP + numbers * _SECONDS_A_NUMBER + layers * _SECONDS_A_LAYER


def require_budget(job: str, work: float, budget: float) -> None:
    if work > budget:
        raise OutOfRange(
            f"{job} would take about {_rounded(work)} core-seconds, and the budget is "
            f"{_rounded(budget)}: raise it, or use fewer rows."
        )


def _rounded(work: float) -> str:
    return f"{work:,.0f}" if work >= 10 else f"{work:.2g}"
