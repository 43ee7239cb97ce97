"""The front of `trained`: check the question, and answer it by theory or by real networks."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats, in_float64
from widthwise.core.checks import as_choice, as_count, as_inputs, as_number, as_targets
from widthwise.core.errors import InvalidInput, OutOfRange, TooNarrow, after_simulation_failed
from widthwise.core.repeats import merge_repeats
from widthwise.core.results import Fit
from widthwise.networks.algorithms import Algorithm, GradientDescent, GradientFlow, as_algorithm
from widthwise.networks.mlp import MLP, as_mlp
from widthwise.training.flow.ensemble import FlowEnsemble
from widthwise.training.flow.expansion import FlowExpansion
from widthwise.training.flow.sample import NeuronSample
from widthwise.training.frozen import Diverges, FrozenFit
from widthwise.training.trust import METHODS, TRUSTED, refuse_as_noisy, require_trusted

_FEWEST_NETWORKS, _AMPLE_NETWORKS, _MOST_NETWORKS = 100, 1000, 8000


@in_float64
def trained(
    net: MLP,
    x: ArrayLike,
    y: ArrayLike,
    *,
    algorithm: Algorithm | None = None,
    ridge: float = 0.0,
    method: str = "auto",
    seed: int = 0,
    samples: int | None = None,
    effort: float = 1.0,
    budget: float = 60.0,
) -> Fit:
    """The ensemble of networks that are trained from independent starts on half the squared error.

    Args:
        algorithm: By default, gradient flow to convergence.
        ridge: Added to the NTK's diagonal; at infinite width only.
        method: "first-order" is the 1/width formula as it stands, and "infinite" the frozen NTK.
            "auto" takes the formula where it can be trusted, and otherwise trains real networks.
        samples: How many neurons the formula for gradient flow samples. By default, enough for a
            standard error well under the correction.
        effort: Multiplies the work that this default may take before it gives up.
        budget: The nominal core-seconds that "auto" may spend on real networks; 0 forbids them.

    Raises:
        OutOfRange: No method can answer reliably within the budget, or gradient descent diverges.
    """
    net, algorithm = as_mlp(net), as_algorithm(algorithm)
    x = as_inputs(x)
    y = as_targets(y, len(x))
    ridge, seed = as_number(ridge, "ridge", at_least=0), as_count(seed, "seed", at_least=0)
    samples = None if samples is None else as_count(samples, "samples")
    effort = as_number(effort, "effort", above=0)
    budget = as_number(budget, "budget", at_least=0, infinite=True)
    if as_choice(method, "method", METHODS) == "infinite" or net.widths is None:
        return FrozenFit(net, x, y, algorithm, ridge)
    if ridge:
        raise InvalidInput(
            'ridge is for infinite width: use method="infinite", or stop a finite network early '
            f"with GradientFlow(time={1 / ridge:.3g}), which does much the same."
        )
    try:
        return _first_order(net, x, y, algorithm, seed, samples, effort, safe=method == "auto")
    except OutOfRange as refusal:
        if method != "auto" or not budget or isinstance(refusal, Diverges):
            raise
        # The traceback would keep the theory's matrices alive.
        reason = refusal.with_traceback(None)
    return _real_networks(net, x, y, algorithm, seed, budget, reason)


def _first_order(
    net: MLP,
    x: Floats,
    y: Floats,
    algorithm: Algorithm,
    seed: int,
    samples: int | None,
    effort: float,
    *,
    safe: bool,
) -> Fit:
    descent = algorithm if isinstance(algorithm, GradientDescent) else None
    if isinstance(algorithm, GradientFlow):
        time = algorithm.time
    else:
        try:
            return _tensors(net, x, y, algorithm, seed, safe=safe)
        except OutOfRange as refusal:
            if descent is None or isinstance(refusal, TooNarrow):
                raise
        # Too many rows or too few steps for the tensors: small steps follow the flow.
        time = math.inf if descent.steps is None else descent.rate * descent.steps
    rows = merge_repeats(x, y.reshape(len(y), -1))
    with np.errstate(all="ignore"):  # an overflow shows in the expansion parameter
        sample = NeuronSample(FlowExpansion(net, rows, np.array([time]), seed, descent), effort)
        if sample.parameter == math.inf or (safe and sample.parameter > TRUSTED):
            require_trusted(net, sample.parameter, sample.projected_error_ratio(sample.grow(1)))
        fit = FlowEnsemble(x, y, sample, samples, safe=safe)
    if safe and fit.noise.error_ratio > 1:
        refuse_as_noisy(net, sample.projected_error_ratio(fit.noise), fit.expansion_parameter)
    return fit


def _tensors(net: MLP, x: Floats, y: Floats, algorithm: Algorithm, seed: int, *, safe: bool) -> Fit:
    from widthwise.training.tensors.ensemble import TensorEnsemble

    fit = TensorEnsemble(net, x, y, algorithm, seed)
    if safe:
        require_trusted(net, fit.expansion_parameter)
        if not fit.resolved:
            refuse_as_noisy(net, 4.0, fit.expansion_parameter)
    return fit


def _real_networks(
    net: MLP,
    x: Floats,
    y: Floats,
    algorithm: Algorithm,
    seed: int,
    budget: float,
    reason: OutOfRange,
) -> Fit:
    """As many as the budget buys, with infinite width as their control variate."""
    from widthwise import simulate

    # A divergent step is the better reason to refuse, so look for one first.
    control = _control(net, x, y, algorithm) if isinstance(algorithm, GradientDescent) else None
    try:
        each = simulate.trained_work(net, x, y, algorithm=algorithm, networks=1000) / 1000
    except OutOfRange:
        raise after_simulation_failed(reason, "They would not fit in memory.") from None
    if not each * _FEWEST_NETWORKS <= budget:
        raise after_simulation_failed(
            reason,
            f"{_FEWEST_NETWORKS} of them need about {each * _FEWEST_NETWORKS:,.0f} core-seconds, "
            f"and the budget is {budget:g}.",
        )
    # Past an ample number, more networks are only worth a small share of the budget.
    networks = int(min(max(budget / 5 / each, _AMPLE_NETWORKS), budget / each, _MOST_NETWORKS))
    control = control or _control(net, x, y, algorithm)
    try:
        fit = simulate.trained(
            net,
            x,
            y,
            algorithm=algorithm,
            networks=networks,
            seed=seed,
            control=control,
            budget=2 * budget,
        )
    except OutOfRange as failure:
        raise after_simulation_failed(reason, str(failure)) from None
    if isinstance(reason, TooNarrow):
        fit.expansion_parameter = reason.expansion_parameter
    return fit


def _control(
    net: MLP, x: Floats, y: Floats, algorithm: Algorithm
) -> Callable[[Floats], Floats] | None:
    try:
        return FrozenFit(net, x, y, algorithm).weights
    except Diverges:
        raise
    except OutOfRange:  # no kernel, as for a very steep activation: the simulator finds its own
        return None
