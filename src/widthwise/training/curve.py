"""The expected training and test loss along gradient flow: all times from one run."""

import dataclasses
from concurrent.futures import Executor
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.accuracy import Error
from widthwise.core.arrays import Floats, in_float64
from widthwise.core.checks import as_rows
from widthwise.core.errors import InvalidInput
from widthwise.core.executors import as_executor
from widthwise.core.quotes import Considered
from widthwise.networks.algorithms import GradientFlow
from widthwise.networks.network import Network
from widthwise.routes.route import BUDGET, as_demand
from widthwise.training.frozen import FrozenFit
from widthwise.training.loss import Loss, as_test_targets, loss_gap, losses_on_the_way
from widthwise.training.problem import as_problem
from widthwise.training.routes import solve


class TrainingCurve(NamedTuple):
    """The ensemble's expected losses, each with one entry for each of `times`.

    Attributes:
        train, test: At the network's width; `test` is None without test rows.
        infinite_train, infinite_test: At infinite width.
        train_values, test_values: How many squared errors those losses sum: rows times outputs.
        method, expansion_parameter, error, considered: As for a fit, at the worst of the times.
    """

    times: Annotated[Floats, "times"]
    train: Loss
    test: Loss | None
    infinite_train: Loss
    infinite_test: Loss | None
    train_values: int
    test_values: int
    method: str
    expansion_parameter: float
    error: Error
    considered: Considered

    @property
    def generalization_error(self) -> Loss | None:
        """`test` less `train`, with the latter scaled to the number of test rows."""
        return self._gap(self.test, self.train)

    @property
    def infinite_generalization_error(self) -> Loss | None:
        """The same at infinite width."""
        return self._gap(self.infinite_test, self.infinite_train)

    def _gap(self, test: Loss | None, train: Loss) -> Loss | None:
        return None if test is None else loss_gap(test, train, self.test_values / self.train_values)


@in_float64
def training_curve(
    net: Network,
    x: Annotated[ArrayLike, "rows *features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    times: Annotated[ArrayLike, "times"],
    x_test: Annotated[ArrayLike, "test_rows *features"] | None = None,
    y_test: Annotated[ArrayLike, "test_rows *outputs"] | None = None,
    *,
    ridge: float = 0.0,
    method: str = "auto",
    tolerance: float | None = None,
    budget: float = BUDGET,
    seed: int = 0,
    executor: Executor | None = None,
) -> TrainingCurve:
    """The expected loss of networks under gradient flow at each of `times`, which may end in inf.

    The keywords are those of `trained`. Real networks are trained once, and stopped at each time.
    """
    times = np.array([GradientFlow(time).time for time in np.ravel(times)])
    if not times.size:
        raise InvalidInput("times is empty.")
    (*earlier, last), order = np.unique(times, return_inverse=True)
    problem = as_problem(net, x, y, GradientFlow(last), ridge, seed)
    problem = dataclasses.replace(problem, earlier=tuple(map(float, earlier)))
    tables = [(problem.x, problem.y)]
    if (x_test is None) != (y_test is None):
        raise InvalidInput("Give both x_test and y_test, or neither.")
    if x_test is not None and y_test is not None:
        x_test = as_rows(x_test, "x_test", problem.x.shape[1:])
        tables.append((x_test, as_test_targets(y_test, len(x_test), problem.y[0].size)))

    fit = solve(problem, method, as_demand(tolerance, budget), executor=as_executor(executor))
    finite, infinite = (
        [Loss(*np.array(losses_on_the_way(each, *table))[:, order]) for table in tables]
        for each in (fit, fit if isinstance(fit, FrozenFit) else FrozenFit(problem))
    )
    tested = len(tables) > 1
    return TrainingCurve(
        times,
        finite[0],
        finite[1] if tested else None,
        infinite[0],
        infinite[1] if tested else None,
        problem.y.size,
        tables[-1][1].size * tested,
        fit.method,
        fit.expansion_parameter,
        fit.error,
        fit.considered,
    )
