"""How many rows each order takes. A job past that is refused before any work."""

import itertools
import math

from widthwise.bayes.large_depth.diffusion import POWERS
from widthwise.core.errors import OutOfRange
from widthwise.core.limits import require_host_memory

# On one core, a fit of this many rows takes about a minute.
_SECOND_ORDER_ROWS = 500
_SECOND_ORDER_MATRICES = 110  # for each output: the cache, what is kept, and the first order's
# In entries of Hessians, of which one core does about 2e7 a second.
_TEST_ROW_WORK, _COVARIANCE_WORK = 1e8, 1e9


def require_order(order: int, rows: int, outputs: int, linear: bool) -> None:
    """Raise `OutOfRange`, with the rows and the order that fit, unless these do."""
    if order < 2:
        return

    def fits(order: int, rows: int) -> bool:
        if order == 2:
            return linear or rows <= _SECOND_ORDER_ROWS  # a linear network has no rows^4 terms
        return order < math.log(_TEST_ROW_WORK, POWERS) and _work(order, rows + 1) <= _TEST_ROW_WORK

    job = f"Order {order:,} of the large-depth posterior"
    if not fits(order, rows):
        most = next(count for count in itertools.count() if not fits(order, count + 1))
        highest = next(lower for lower in itertools.count(1) if not fits(lower + 1, rows))
        limit = f"takes at most {most:,} training rows" if most else "is too high even for one row"
        raise OutOfRange(f"{job} {limit}. The most for these {rows:,} is order={highest}.")
    if order == 2:
        require_host_memory(job, rows, lambda rows: _SECOND_ORDER_MATRICES * outputs * rows**2)
    else:
        require_host_memory(job, rows, lambda rows: _floats(order, rows + 1, outputs))


def require_covariance(order: int, rows: int, outputs: int, test_rows: int, linear: bool) -> None:
    """Raise `OutOfRange` unless there is time for every pair of test rows."""
    if order < 2 or (order == 2 and linear) or test_rows == 1:
        return
    job = f"At order {order}, a covariance or a sample"
    # Besides its Hessians or its rows^2 products, a pair has a cost that does not grow.
    pair = (rows + 100) ** 2 / 50 if order == 2 else _work(order, rows + 2) + 2e5
    if test_rows > (most := max(int(math.sqrt(2 * _COVARIANCE_WORK / pair) / outputs), 1)):
        raise OutOfRange(
            f"{job} takes at most {most:,} test rows beside these training rows, and there are "
            f"{test_rows:,}: use fewer, or a lower order."
        )
    if order > 2:
        require_host_memory(job, rows, lambda rows: _floats(order, rows + 2, outputs))


def _monomials(rows: int, degree: int) -> int:
    return math.comb(rows * (rows + 1) // 2 + degree, degree)


def _work(order: int, rows: int) -> float:
    """The entries of all the Hessians that one polynomial in the kernel of `rows` goes through."""
    return rows**4 * sum(POWERS ** (order - 1 - k) * _monomials(rows, 2 * k) for k in range(order))


def _floats(order: int, rows: int, outputs: int) -> float:
    gradients, hessians = rows**2 * _monomials(rows, 2 * order - 1), _work(order, rows) / rows
    return 8 * (gradients + hessians) + (2 * outputs + 6) * _monomials(rows, 2 * order)
