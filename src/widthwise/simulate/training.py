"""The front of the training simulator."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.accuracy import Error
from widthwise.core.arrays import Floats
from widthwise.core.checks import as_count, as_number, as_rows, as_targets
from widthwise.core.executors import as_executor
from widthwise.core.repeats import row_groups
from widthwise.core.work import require_budget
from widthwise.networks.algorithms import Algorithm, as_algorithm
from widthwise.networks.network import Network, as_network
from widthwise.simulate.trainers.ensemble import with_settled_steps
from widthwise.simulate.trainers.pairs import Pairs
from widthwise.simulate.trainers.pilot import PilotGains
from widthwise.simulate.trainers.simulated import SimulatedEnsemble
from widthwise.simulate.trainers.trainer import Trainer

Control = Callable[[Floats], Floats]

_LOOSEST_TOLERANCE = 0.05
_GUESS_ERROR = 3  # the factor by which work from sizes alone may be off
_NEGLIGIBLE_STEP_ERROR = 0.01
_RETRAINED_SHARE, _FEWEST_RETRAINED, _MOST_RETRAINED = 1 / 16, 4, 32


def trained(
    net: Network,
    x: Annotated[ArrayLike, "rows *features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    *,
    algorithm: Algorithm | None = None,
    ridge: float = 0.0,
    networks: int = 1000,
    seed: int = 0,
    executor: Executor | None = None,
    control: Control | None = None,
    budget: float = math.inf,
) -> SimulatedEnsemble:
    """Train real networks from independent starts.

    The steps of gradient flow are refined until their error, measured on the first networks, is
    under the standard error. `.error` holds both.

    Args:
        algorithm: By default, gradient flow to convergence.
        ridge: A pull towards the initial weights.
        networks: How many; rounded up to an even number of at least 4.
        executor: Where to train them; by default on this machine's cores.
        control: Maps test rows to a gain (test rows, rows) for which a trained network is about
            f0(x_test) + gain @ (y - f0(x)), with f0 its initial output. A good gain shrinks the
            variance's standard error, and a poor one does no harm. By default it comes from the
            tangent kernel of a few untrained networks.
        budget: Refuse once the counted work, in the units of `trained_work`, is seen to pass this.

    Raises:
        OutOfRange: A network diverged or did not converge.
    """
    trainer, x, y, count = _planned(net, x, y, algorithm, ridge, networks)
    seed = as_count(seed, "seed", at_least=0)
    budget = as_number(budget, "budget", above=0, infinite=True)
    executor = as_executor(executor)
    trainer.require_room()
    require_budget("Training real networks", 2 * count * trainer.work / _GUESS_ERROR, budget)
    gains = (
        functools.partial(_merged, control, row_groups(x)) if control else PilotGains(trainer, seed)
    )
    pairs = Pairs.of(trainer, seed)
    retrained = min(max(_RETRAINED_SHARE * count, _FEWEST_RETRAINED), _MOST_RETRAINED)
    retrained = min(math.ceil(retrained / pairs.batch_size) * pairs.batch_size, count)

    def goal(pilot: SimulatedEnsemble) -> Error:
        final = pilot.sampling_error.times(math.sqrt(pilot.count / count))
        return Error(*(max(each / 2, _NEGLIGIBLE_STEP_ERROR) for each in final))

    make = functools.partial(SimulatedEnsemble, x, y, gains, executor)
    ensemble = with_settled_steps(make, pairs, retrained, count, goal, budget)
    ensemble.grow(count, budget - ensemble.spent)
    return ensemble


def trained_work(
    net: Network,
    x: Annotated[ArrayLike, "rows *features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    *,
    algorithm: Algorithm | None = None,
    ridge: float = 0.0,
    networks: int = 1000,
) -> float:
    """Roughly the core-seconds that `trained` needs, from sizes alone."""
    trainer, _, _, count = _planned(net, x, y, algorithm, ridge, networks)
    trainer.require_room()
    return 2 * count * trainer.work


def _planned(
    net: Network, x: ArrayLike, y: ArrayLike, algorithm: Any, ridge: float, networks: int
) -> tuple[Trainer, Floats, Floats, int]:
    net, x = as_network(net), as_rows(x)
    y, ridge = as_targets(y, len(x)), as_number(ridge, "ridge", at_least=0)
    count = max(math.ceil(as_count(networks, "networks") / 2), 2)
    # For a smooth network this keeps the steps' error near a tenth of the mean's standard error.
    tolerance = min(_LOOSEST_TOLERANCE, 4 / math.sqrt(2 * count))
    return Trainer(net, x, y, as_algorithm(algorithm), ridge, tolerance=tolerance), x, y, count


def _merged(control: Control, groups: np.ndarray, x_test: Floats) -> Floats:
    """The user's gain, with equal rows as one."""
    gains = np.zeros((groups.max() + 1, len(x_test)))
    np.add.at(gains, groups, np.transpose(control(x_test)))
    return gains.T[None]
