"""Choose the noise, output scale and bias variance by the evidence, on standardised data."""

import math
from collections.abc import Collection
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.bayes.problem import Problem, as_problem
from widthwise.bayes.scale_mixture import modes_of
from widthwise.core.checks import as_choice, as_count, as_inputs, as_number, as_targets
from widthwise.networks.mlp import MLP, ShapedMLP
from widthwise.prior.kernels import kernel_diagonals
from widthwise.studies.tuning_width import for_finite_width
from widthwise.tables.fitting.evidence import (
    MOST_ROWS,
    Numbers,
    Prior,
    evidence_and_gradient,
    maximise,
)

TUNABLE = ("bias_variance", "output_scale")
# The noise, of a standardised target, leaves room for error where the rows show none.
_LOWEST = {"noise": 1e-4, "bias_variance": 1e-3, "output_scale": 0.0}
_VAGUE = 4.0  # in logs: the priors only keep a flat direction from running away


class Tuned(NamedTuple):
    """A network and noise, and the evidence of the rows that chose them."""

    net: MLP
    noise: float
    log_evidence: float


def tune(
    net: MLP,
    x: Annotated[ArrayLike, "rows features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    *,
    noise: float | None = None,
    choose: Collection[str] = TUNABLE,
    seed: int = 0,
) -> Tuned:
    """Maximise the evidence over `noise`, if it is None, and the arguments named in `choose`.

    A shaped network has no biases to choose. Past 1,000 rows, a seeded sample chooses.
    The search is at infinite width; a finite `net` then refines it.
    """
    inputs = as_inputs(x)
    targets = as_targets(y, len(inputs)).reshape(len(inputs), -1)
    noise = None if noise is None else as_number(noise, "noise", at_least=0)
    names = [choose] if isinstance(choose, str) else choose
    choose = [as_choice(name, "setting", TUNABLE) for name in names]
    order = np.random.default_rng(as_count(seed, "seed", at_least=0)).permutation(len(inputs))
    sample = np.sort(order[:MOST_ROWS])
    asked = as_problem(net, inputs[sample], targets[sample], 1.0 if noise is None else noise)
    rows, y = asked.x, asked.y
    size = math.log(np.mean(y**2) or 1.0)
    prior_size = math.log(kernel_diagonals(net, rows).nngp.mean() or 1.0) - 2 * math.log(
        net.output_scale
    )
    priors = {
        "noise": Prior(size - 2, _VAGUE, 0.5),
        "bias_variance": Prior(-1.0, _VAGUE),
        "output_scale": Prior((size - prior_size) / 2, _VAGUE, 0.5),
    }
    is_open = {"noise": noise is None, "bias_variance": not isinstance(net, ShapedMLP)}
    priors = {n: priors[n] for n in priors if n in ("noise", *choose) and is_open.get(n, True)}

    def trial(logs: Numbers) -> Problem:
        values = {name: _LOWEST[name] + math.exp(log) for name, log in logs.items()}
        own_noise = values.pop("noise", noise)
        return Problem(net.replace(**values), rows, y, own_noise)  # type: ignore[arg-type]

    def evidence(logs: Numbers) -> tuple[float, Numbers]:
        mlp, noises = (problem := trial(logs)).mlp, np.full(len(rows), problem.noise)
        variances = np.full(rows.shape[1], mlp.weight_variance / rows.shape[1])
        value, by = evidence_and_gradient(mlp, rows, variances, y, noises)
        return value, {
            "noise": by.noise.sum() * math.exp(logs.get("noise", 0)),
            "bias_variance": by.bias_variance * math.exp(logs.get("bias_variance", 0)),
            "output_scale": by.log_scale,
        }

    logs = maximise(evidence, priors, slack=0.01) if priors else {}
    best = trial(logs)
    # Without a target to fit, a finite network's evidence has no maximum.
    if net.widths is None or not (modes := modes_of(best)).inside.any():
        return Tuned(best.net, best.noise, evidence(logs)[0])  # type: ignore[arg-type]
    return Tuned(*for_finite_width(best, modes, {name: _LOWEST[name] for name in priors}, seed))
