"""Rank networks by their finite-width evidence."""

import contextlib
import functools
import math
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from widthwise.bayes.corrected import THRESHOLD
from widthwise.bayes.evidence import Evidence, by_chains, log_evidence
from widthwise.bayes.first_order.expansion import pilot_work
from widthwise.bayes.guided.evidence import least_work
from widthwise.bayes.problem import as_problem
from widthwise.core.arrays import Floats, in_float64, root_mean_square
from widthwise.core.errors import OutOfRange
from widthwise.core.executors import run_tasks
from widthwise.networks.activations import LINEAR, as_activation
from widthwise.networks.mlp import MLP, ShapedMLP, Width
from widthwise.routes.route import BUDGET
from widthwise.studies.papers.depth import effective_depth
from widthwise.studies.tuning import tune

# Odds of under 7 to 1 are too weak to choose a network by.
TIE = 2.0
_LINEAR_REGIME, _HOPELESS = 0.15, 2 * THRESHOLD  # of the expansion parameter
_MOST_SAMPLES = 3
_LEAST_SHARE = 6.0  # of the budget, in core-seconds, for the chains of one network
# With a larger error a network would tie with any other. It counts only if it is clearly better
# than its own infinite width.
_ROUGH = 5 * TIE


class Candidate(NamedTuple):
    """A network with its noise, output scale and bias variance fitted.

    Attributes:
        error: The standard error of `log_evidence`.
        trusted: Whether theory holds for it, or real networks measured it. If not, its evidence is
            only a guess.
        guided: Whether real networks did.
    """

    net: MLP
    noise: float
    log_evidence: float
    error: float
    expansion_parameter: float
    trusted: bool
    guided: bool = False

    @property
    def activation(self) -> str:
        return activation_name(self.net)

    def beats(self, other: "Candidate") -> bool:
        """Whether its lead is large enough to matter, and more than sampling error."""
        margin = TIE + 2 * math.hypot(self.error, other.error)
        return self.log_evidence - other.log_evidence > margin

    def __str__(self) -> str:
        return f"{self.activation} at depth {self.net.depth}, width {self.net.width or 'infinite'}"


def at_infinity(candidate: Candidate, candidates: list[Candidate]) -> float:
    """The log evidence of the same network at infinite width."""
    limit = candidate.net.replace(width=None)
    return next(c.log_evidence for c in candidates if c.net == limit)


def activation_name(net: MLP) -> str:
    activation = getattr(net, "activation", "shaped")
    return (
        activation
        if isinstance(activation, str)
        else getattr(activation, "__name__", repr(activation))
    )


def sweep(
    own: MLP,
    x: Floats,
    y: Floats,
    grid: tuple[Sequence[Any], Sequence[int], Sequence[Width]],
    noise: float | None,
    budget: float,
    seed: int,
    executor: Executor | None,
) -> tuple[list[Candidate], Candidate]:
    """Every (activation, depth, width) of the grid and `own`, best first; and `own`'s entry.

    Each activation and depth is also tried at infinite width, where theory always holds.
    """
    activations, depths, widths = grid
    families = {as_activation(name): MLP(1, None, name) for name in activations}
    if not isinstance(own, ShapedMLP):
        families[own.phi] = own.replace(width=None)
    jobs: dict[MLP, list[Width]] = {
        family.replace(depth=depth): list(widths)
        for depth in sorted(depths, reverse=True)
        for family in families.values()
    }
    limit = own.replace(width=None)
    jobs[limit] = list(dict.fromkeys([*jobs.get(limit, []), own.width]))
    tasks = [
        (net, its_widths, own.width if net == limit else None) for net, its_widths in jobs.items()
    ]
    # Tuning expects targets of size 1. The scale is fitted, so nothing is lost by giving it those.
    unit = float(root_mean_square(y.ravel()))
    score = functools.partial(_candidates, x, y, unit, noise, bool(budget), seed)
    results = dict(zip(jobs, run_tasks(score, tasks, executor, "Comparing networks"), strict=True))
    yours = next(c for c in results[limit] if c.net.width == own.width)
    others = [each for candidates in results.values() for each in candidates if each is not yours]
    # Real networks judge yours first, and then the others by their promise.
    waiting = [yours, *sorted(others, key=lambda c: -c.log_evidence)]
    ranking = _with_real_networks(waiting, x, y, budget, seed, executor)
    return sorted(ranking, key=lambda c: (not c.trusted, -c.log_evidence)), ranking[0]


@in_float64
def _with_real_networks(
    candidates: list[Candidate],
    x: Floats,
    y: Floats,
    budget: float,
    seed: int,
    executor: Executor | None,
) -> list[Candidate]:
    """The same, where the first that theory cannot judge have the evidence of short chains."""
    found, beyond = [], sum(not each.trusted for each in candidates)
    for candidate in candidates:
        if not candidate.trusted and budget:
            problem = as_problem(candidate.net, x, y, candidate.noise)
            with contextlib.suppress(OutOfRange):  # it stays a guess
                share = max(
                    min(budget / beyond, BUDGET), _LEAST_SHARE, least_work(problem.target())
                )
                if share <= budget:
                    budget -= share
                    value, error = by_chains(problem, seed, executor, share)
                    if error <= _ROUGH or value - 2 * error > at_infinity(candidate, candidates):
                        candidate = candidate._replace(
                            log_evidence=value, error=error, trusted=True, guided=True
                        )
            beyond -= 1
        found.append(candidate)
    return found


def _candidates(
    x: Floats, y: Floats, unit: float, noise: float | None, has_budget: bool, seed: int, task: tuple
) -> list[Candidate]:
    """One network at several widths, of which `measured` is never interpolated.

    The widths share what infinite width chooses: their own choice gains far less than a tie. Once
    the correction is small it is linear in 1 / width, so wider networks need no samples. Nor do
    those that a narrower one shows to be far beyond theory.
    """
    net, widths, measured = task
    fit = functools.partial(tune, x=x, y=y / unit, noise=noise and noise / unit**2, seed=seed)
    tuned = fit(net)
    if net.phi == LINEAR and not isinstance(net, ShapedMLP):
        # Without biases a linear network is solved exactly, at any width.
        bare = fit(net.replace(bias_variance=0.0), choose=["output_scale"])
        tuned = bare if bare.log_evidence > tuned.log_evidence - TIE / 10 else tuned
    net = tuned.net.replace(output_scale=unit * tuned.net.output_scale)
    noise = tuned.noise * unit**2
    limit = log_evidence(net, x, y, noise=noise).value
    found: dict[Width, Evidence] = {None: Evidence(limit, 0.0, 0.0, True)}
    anchor = None
    for finite in sorted(
        (net.replace(width=w) for w in widths if w), key=_narrowness, reverse=True
    ):
        if anchor is not None and finite.width != measured:
            value, error, size, trusted = found[anchor.width]
            share = _narrowness(finite) / _narrowness(anchor)
            if (trusted and size <= _LINEAR_REGIME) or share * size > _HOPELESS:
                value = limit + share * (value - limit)
                found[finite.width] = Evidence(value, share * error, share * size, trusted)
                continue
        exact = finite.is_deep_linear and y.shape[1] == 1
        evidence = None
        if exact or not has_budget or pilot_work(finite, len(x)) <= BUDGET:
            evidence = _measured(finite, x, y, noise, seed)
        found[finite.width] = evidence or Evidence(limit, 0.0, math.inf, False)
        if evidence and not exact and isinstance(finite.width, int):
            anchor = finite
    return [Candidate(net.replace(width=width), noise, *found[width]) for width in found]


def _narrowness(net: MLP) -> float:
    return effective_depth(net, 1)


def _measured(net: MLP, x: Floats, y: Floats, noise: float, seed: int) -> Evidence | None:
    """Theory's evidence, averaged over more samples if one is too rough; None if it has none."""
    samples: list[Evidence] = []
    for repeat in range(_MOST_SAMPLES):
        try:
            own_seed = seed * _MOST_SAMPLES + repeat
            samples.append(log_evidence(net, x, y, noise=noise, budget=0, seed=own_seed))
        except OutOfRange:
            return None
        value, error, size, _ = map(float, np.mean(samples, axis=0))
        error /= math.sqrt(len(samples))
        if error <= TIE / 2 or not samples[-1].trusted:
            break
    return Evidence(value, error, size, all(sample.trusted for sample in samples))
