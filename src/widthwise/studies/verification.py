"""Infinite width, the finite-width answer and real networks, side by side."""

import functools
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise import simulate
from widthwise.bayes.posterior import posterior
from widthwise.core.arrays import Floats, root_mean_square
from widthwise.core.checks import as_count, as_rows
from widthwise.core.errors import InvalidInput, OutOfRange
from widthwise.core.results import Fit, Prediction
from widthwise.networks.algorithms import Algorithm
from widthwise.networks.network import Network, as_network, require_finite
from widthwise.routes.route import BUDGET
from widthwise.studies.single_verification import verify_single
from widthwise.training.single.network import SingleNetwork
from widthwise.training.trained import trained

_WORK = 20.0  # nominal core-seconds of real networks, by default
_LONGEST_WORK = 240.0  # where the default stops: two minutes on two cores
_FEWEST_SAMPLES = 256
_MOST_SAMPLES = 16_000
# A root mean square of this many standard errors is more than chance gives even to a single row.
_AGREES = 2.5
_ALWAYS_SHOWN = ("infinite", "simulated")


class Gap(NamedTuple):
    """How far a prediction is from real networks, as root mean squares over the test rows.

    Attributes:
        mean_in_se, variance_in_se: In the standard errors of the difference.
        mean: In the real networks' standard deviations.
        variance: As a share of their variance.
    """

    mean_in_se: float
    variance_in_se: float
    mean: float
    variance: float

    @property
    def agrees(self) -> bool:
        return max(self.mean_in_se, self.variance_in_se) < _AGREES


@dataclass(frozen=True, eq=False, repr=False)
class Verification:
    """Three predictions for the same test rows.

    Attributes:
        finite: None if it was refused, and then `refusal` says why.
        samples: The number of real networks, or of draws from their posterior.
        seconds: The wall time of "infinite", "finite" and "real", with any compilation.
    """

    infinite: Prediction
    finite: Prediction | None
    real: Prediction
    samples: int
    seconds: dict[str, float]
    refusal: str | None = None

    @property
    def theories(self) -> dict[str, Prediction]:
        return {"infinite": self.infinite} | ({"finite": self.finite} if self.finite else {})

    def differences(self, theory: str) -> Annotated[tuple[Floats, Floats], "test_rows *outputs"]:
        """The "infinite" or "finite" mean and variance less the real ones, in standard errors."""
        own, real = self.theories[theory], self.real
        # Where networks fit a row exactly, their errors vanish and only their precision is left.
        floor = 1e-4 * np.sqrt(np.mean(real.mean**2 + real.variance)) + 1e-150
        mean_se = np.maximum(np.hypot(own.mean_se, real.mean_se), floor)
        variance_se = np.maximum(np.hypot(own.variance_se, real.variance_se), floor**2)
        return (own.mean - real.mean) / mean_se, (own.variance - real.variance) / variance_se

    def gap(self, theory: str) -> Gap:
        """The summary of `differences`, and their size beside the real networks' spread."""
        own, real = self.theories[theory], self.real
        mean_in_se, variance_in_se = map(root_mean_square, self.differences(theory))
        return Gap(
            mean_in_se,
            variance_in_se,
            mean=root_mean_square(own.mean - real.mean) / (root_mean_square(real.std) or 1.0),
            variance=root_mean_square(own.variance - real.variance)
            / (root_mean_square(real.variance) or 1.0),
        )

    def verdict(self) -> str:
        """What the comparison shows, in a sentence or two."""
        infinite = self.gap("infinite")
        if self.finite is None:
            outcome = "agree with" if infinite.agrees else "differ from"
            return (
                f"Real networks {outcome} infinite width. There is no other answer: {self.refusal}"
            )
        finite = self.gap("finite")
        if finite.agrees and infinite.agrees:
            return (
                "Both widths agree with real networks. To tell them apart takes more samples, "
                "or a narrower network."
            )
        if finite.agrees:
            return "Finite width agrees with real networks, and infinite width does not."
        mean, variance = (
            f"{getattr(finite, name):.1%} (infinite width: {getattr(infinite, name):.1%})"
            for name in ("mean", "variance")
        )
        return (
            f'Real networks resolve an error in method "{self.finite.method}": its mean is off by '
            f"{mean} of a standard deviation, and its variance by {variance}. It states "
            f"{self.finite.error.mean:.1%} and {self.finite.error.variance:.1%}."
        )

    def __repr__(self) -> str:
        lines = [f"{'':<10}{'mean, in se':>13}{'variance, in se':>17}{'seconds':>9}"]
        for name in self.theories:
            mean, variance, _, _ = self.gap(name)
            lines.append(f"{name:<10}{mean:>13.1f}{variance:>17.1f}{self.seconds[name]:>9.2f}")
        return "\n".join([*lines, f"{'real':<40}{self.seconds['real']:>9.2f}", self.verdict()])


def verify(
    net: Network | SingleNetwork,
    x: Annotated[ArrayLike, "rows *features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    x_test: Annotated[ArrayLike, "test_rows *features"],
    *,
    noise: float | None = None,
    algorithm: Algorithm | None = None,
    method: str = "auto",
    tolerance: float | None = None,
    budget: float = BUDGET,
    samples: int | None = None,
    seed: int = 0,
    executor: Executor | None = None,
) -> Any:
    """Check theory against real networks: the posterior if `noise` is given, otherwise training.

    It gives a `Verification` or, for a `SingleNetwork`, a `SingleVerification` of its formulas.

    Args:
        method, tolerance, budget: Those of the finite-width answer. The simulator never stands in
            for it.
        samples: How many real networks, or draws. By default about 20 core-seconds of them,
            and a job that would pass a few minutes is refused.
        executor: Where the real networks run.
    """
    if isinstance(net, SingleNetwork):
        if noise is not None or samples is not None:
            raise InvalidInput("One network has no posterior and no samples: give an algorithm.")
        return verify_single(net, x, y, x_test, algorithm, method, _LONGEST_WORK)
    require_finite(net := as_network(net))
    x_test = as_rows(x_test, "x_test", as_rows(x).shape[1:])
    if noise is not None and algorithm is not None:
        raise InvalidInput(
            "Give a noise, for the posterior, or an algorithm, for training: not both."
        )
    if method in _ALWAYS_SHOWN:
        raise InvalidInput(f'Method "{method}" is always shown: choose another, to check it.')
    longest = math.inf
    if samples is None:
        longest = _LONGEST_WORK
        if (work := least_work(net, x, y, noise=noise, algorithm=algorithm)) > longest / 2:
            raise OutOfRange(
                f"Even {_FEWEST_SAMPLES} real networks would take about {work:,.0f} core-seconds: "
                "use fewer rows or a smaller network, or give the number of samples to wait for."
            )
        affordable = int(_FEWEST_SAMPLES * _WORK / work) // 128 * 128
        samples = min(max(affordable, _FEWEST_SAMPLES), _MOST_SAMPLES)
    samples, seed = as_count(samples, "samples"), as_count(seed, "seed", at_least=0)
    seconds: dict[str, float] = {}

    def timed(name: str, learn: Callable[..., Fit], **options: Any) -> Prediction:
        start = time.perf_counter()
        prediction = learn(net, x, y, **options).predict(x_test)
        seconds[name] = time.perf_counter() - start
        return prediction

    theory: Callable[..., Fit]
    real: Callable[..., Fit]
    if noise is None:
        theory = functools.partial(trained, algorithm=algorithm, seed=seed)
        real = functools.partial(simulate.trained, algorithm=algorithm, networks=samples)
    else:
        theory = functools.partial(posterior, noise=noise, seed=seed)
        real = functools.partial(simulate.posterior, noise=noise, draws=samples)
    infinite, finite, refusal = timed("infinite", theory, method="infinite"), None, None
    try:
        demand = {"method": method, "tolerance": tolerance, "budget": budget}
        found = timed("finite", theory, executor=executor, **demand)
        if found.method == "simulated":
            found = timed("finite", theory, executor=executor, **demand | {"method": "guided"})
        if found.method in _ALWAYS_SHOWN:
            refusal = f'the default is method "{found.method}" here.'
        else:
            finite = found
    except OutOfRange as error:
        refusal = str(error)
    # With the same seed, guided training would be checked against its own networks.
    truth = timed("real", real, executor=executor, budget=longest, seed=seed + 1)
    return Verification(infinite, finite, truth, samples, seconds, refusal)


def least_work(
    net: Network, x: ArrayLike, y: ArrayLike, *, noise: float | None, algorithm: Algorithm | None
) -> float:
    """That of the fewest real networks, or draws, that make a check."""
    if noise is None:
        work = simulate.trained_work(net, x, y, algorithm=algorithm, networks=1000)
    else:
        work = simulate.posterior_work(net, x, y, noise=noise, draws=1000)
    return work * _FEWEST_SAMPLES / 1000
