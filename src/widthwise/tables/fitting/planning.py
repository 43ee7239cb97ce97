"""Settle everything that the user of the command or an estimator leaves open."""

from dataclasses import dataclass, replace

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.limits import require_host_memory
from widthwise.core.repeats import DistinctRows
from widthwise.networks.mlp import MLP, ShapedMLP
from widthwise.tables.fitting.copies import Observations
from widthwise.tables.fitting.evidence import MOST_ROWS
from widthwise.tables.fitting.features import Features
from widthwise.tables.fitting.imputation import Inputs
from widthwise.tables.fitting.limits import HeldOut
from widthwise.tables.fitting.recipe import Recipe
from widthwise.tables.fitting.settings import Settings
from widthwise.tables.fitting.standardising import Scaler
from widthwise.tables.fitting.training_time import cross_validate
from widthwise.tables.fitting.warp import Warp

# Of the targets' variance. Indicators are far from Gaussian, and a lower floor fits their steps.
_LEAST_NOISE, _LEAST_CLASS_NOISE = 1e-6, 0.3
_ROWS_FOR_TIME = 1500


@dataclass(frozen=True)
class Plan:
    """One network's question, with every choice made.

    Attributes:
        targets: (rows, outputs), as `warp` gives them.
        weights: A row's noise is `noise` over its weight, and so many times it counts in the loss.
        time: Of gradient flow; None for the posterior.
    """

    net: MLP
    features: Features
    warp: Warp
    targets: Floats
    weights: Floats
    noise: float
    time: float | None

    def rows(self, inputs: Inputs) -> DistinctRows:
        """What the network learns from."""
        x = self.features.apply(inputs.filled(inputs.rows), np.isnan(inputs.rows))
        return DistinctRows(x, self.targets, self.weights)

    def repeated_rows(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """The same for real networks, which see each row as often as its weight says."""
        x, y, weights = self.rows(inputs)
        repeats = np.rint(weights).astype(int)
        require_host_memory("Repeating weighted rows", repeats.sum(), lambda rows: rows * x[0].size)
        return np.repeat(x, repeats, axis=0), np.repeat(y, repeats, axis=0)


def make_plan(
    settings: Settings,
    inputs: Inputs,
    columns: np.ndarray,
    rows: Observations,
    *,
    classes: bool = False,
    may_warp: bool = True,
) -> tuple[Plan, HeldOut | None]:
    """Tune by the evidence and, for training, choose the time by predicting held-out rows."""
    net, gaps, whole = settings.network(), np.isnan(inputs.rows), inputs.filled(inputs.rows)
    features = Features.of(inputs.rows, whole, columns)
    x, sample = features.apply(whole, gaps), slice(MOST_ROWS)
    warp = Warp(_target_scaler(rows, settings.noise, shared=classes))

    open_numbers = ["output_scale", "noise"]
    open_numbers += [] if isinstance(net, ShapedMLP) else ["weight_variance", "bias_variance"]
    choose = [name for name in open_numbers if getattr(settings, name) is None]
    noise = _LEAST_CLASS_NOISE if classes else _LEAST_NOISE
    if settings.noise is not None:
        noise = settings.noise / float(warp.scaler.scale[0]) ** 2
    elif may_warp and not classes and _is_continuous(rows.take(sample)):
        choose.append("warp")
    # Real networks have one noise for all their rows.
    firsts = np.unique(columns, return_index=True)[1]
    noisy = gaps[:, firsts[gaps[:, firsts].any(axis=0) & (settings.is_limit and noise > 0)]]
    question = rows._replace(x=x).take(sample), *features.groups(columns), noisy[sample]
    net, variances, noise, gap_noises, warp = Recipe(net, *question, warp, choose, noise).best()

    gains = np.sqrt(variances * len(variances) / (net.weight_variance or 1))
    features = replace(features, gains=features.gains * gains)
    weights = rows.weights / (1 + noisy @ gap_noises / (noise or 1))
    plan = Plan(net, features, warp, warp.apply(rows.y), weights, noise, None)
    if settings.learning == "bayes":
        return plan, None
    learned = rows._replace(x=x * gains, y=plan.targets, weights=weights)
    choice, variance = cross_validate(net, learned.take(slice(_ROWS_FOR_TIME)), settings.time)
    held_out = HeldOut(slice(_ROWS_FOR_TIME), choice.held_out, variance)
    return replace(plan, time=choice.time), held_out


def _target_scaler(rows: Observations, noise: float | None, *, shared: bool) -> Scaler:
    """One noise in the targets' own units needs one scale for them all."""
    centre, scale = Scaler.of(rows.y, rows.votes, shared=shared or noise is not None)
    # A constant has no scale of its own, and a lone row says nothing of one.
    size = np.where(centre, np.abs(centre), 1.0) * (1e-12 if rows.counts.sum() > 1 else 1.0)
    return Scaler(centre, np.where(scale > 0, scale, noise**0.5 if noise else size))


def _is_continuous(rows: Observations) -> bool:
    """Whether no value holds many rows: a warp would only make a spike at it."""
    counts = np.bincount(np.unique(rows.y, return_inverse=True)[1].ravel(), rows.counts)
    return len(counts) > 3 and counts.max() <= max(counts.sum() / 10, 3)
