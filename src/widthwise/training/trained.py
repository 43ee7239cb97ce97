"""The ensemble at the end of training."""

from concurrent.futures import Executor
from typing import Annotated

from numpy.typing import ArrayLike

from widthwise.core.arrays import in_float64
from widthwise.core.checks import as_count
from widthwise.core.executors import as_executor
from widthwise.core.results import Fit
from widthwise.networks.algorithms import Algorithm
from widthwise.networks.network import Network
from widthwise.routes.route import BUDGET, as_demand
from widthwise.training.problem import as_problem
from widthwise.training.routes import solve


@in_float64
def trained(
    net: Network,
    x: Annotated[ArrayLike, "rows *features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    *,
    algorithm: Algorithm | None = None,
    ridge: float = 0.0,
    method: str = "auto",
    tolerance: float | None = None,
    budget: float = BUDGET,
    seed: int = 0,
    samples: int | None = None,
    effort: float = 1.0,
    executor: Executor | None = None,
) -> Fit:
    """The ensemble of networks that are trained from independent starts on half the squared error.

    Args:
        algorithm: By default, gradient flow to convergence.
        ridge: A pull towards the initial weights; at infinite width it adds to the NTK's diagonal.
        method: "first-order" is the 1/width formula as it stands, "guided" trains a few real
            networks, "simulated" many, and "infinite" is the frozen NTK. "auto" takes the formula
            where it soon meets the tolerance, and otherwise the cheapest that does.
        tolerance: The error wanted: of the mean in standard deviations, and of the variance as a
            share of it. Left out it is 0.1, and gives way up to 0.25 rather than refuse.
        budget: The nominal core-seconds that real networks may take; 0 forbids them.
        samples: How many neurons the formula for gradient flow samples. By default, enough for a
            standard error well under the correction.
        effort: Multiplies the work that this default may take.
        executor: Where real networks are trained; by default on this machine's cores.

    Raises:
        OutOfRange: No method meets the tolerance within the budget, or gradient descent diverges.
    """
    problem, demand = (
        as_problem(net, x, y, algorithm, ridge, seed),
        as_demand(tolerance, budget, effort),
    )
    samples = None if samples is None else as_count(samples, "samples")
    return solve(problem, method, demand, samples, as_executor(executor))
