"""Hanin and Zlokapa, Corollaries 6.8 and 6.10 and Proposition 6.9: benign overfitting."""

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.networks.mlp import ShapedMLP
from widthwise.studies.findings import Claim, Curve, Findings, Panel, reproduction
from widthwise.studies.papers.phases import NoiseSweep, noise_sweep
from widthwise.studies.papers.power_law import power_law_data

_ROWS, _EXPONENT, _EFFECTIVE_DEPTH = 400, 1.5, 0.2
_COLDNESS = np.linspace(1.0, 3.0, 9)


@reproduction("benign-overfitting", "No noise is best", "Hanin and Zlokapa, section 6.5")
def benign_overfitting(seed: int) -> Findings:
    linear_wide, linear = _sweeps(0.0, _ROWS ** (1 - _EXPONENT) / 20, seed)
    shaped_wide, shaped = _sweeps(0.5, 0.0, seed)
    names = "linear, noisy labels", r"$\psi = 0.5$, clean labels"
    totals = linear.log_evidence, shaped.log_evidence
    gains = totals[0] - linear_wide.log_evidence, totals[1] - shaped_wide.log_evidence
    axis = r"$\delta$, for the noise $P^{1 - \delta}$"

    def panel(title: str, label: str, series: tuple[Floats, Floats]) -> Panel:
        curves = [Curve(name, _COLDNESS, y) for name, y in zip(names, series, strict=True)]
        return Panel(title, axis, label, curves)

    errors = [
        Curve("infinite width", _COLDNESS, linear_wide.error, "dashed", group=0),
        Curve(f"LP/N = {_EFFECTIVE_DEPTH}", _COLDNESS, linear.error, group=0),
    ]
    return Findings(
        [
            *_claims("Corollary 6.8: a linear network's evidence", totals[0], gains[0]),
            *_claims("Proposition 6.9: its error", -linear.error, linear_wide.error - linear.error),
            *_claims("Corollary 6.10: a nonlinear network's evidence", totals[1], gains[1]),
        ],
        [
            panel(rf"Evidence ($\alpha = {_EXPONENT}$, P = {_ROWS})", "log Z", totals),
            panel(f"What LP/N = {_EFFECTIVE_DEPTH} adds to it", "change in log Z", gains),
            Panel("Error of the linear network", axis, "mean squared error", errors, log_y=True),
        ],
    )


def _sweeps(psi: float, label_noise: float, seed: int) -> list[NoiseSweep]:
    """At infinite width, then at a finite effective depth."""
    wide = ShapedMLP(100, psi=psi)
    deep = wide.replace(width=round(wide.depth * _ROWS / _EFFECTIVE_DEPTH))
    data = power_law_data(_ROWS, _EXPONENT, 1, label_noise, net=wide, test_rows=500, seed=seed)
    return [noise_sweep(net, *data, _ROWS ** (1 - _COLDNESS)) for net in (wide, deep)]


def _claims(subject: str, score: Floats, gain: Floats) -> list[Claim]:
    """For a score of which more is better, and what depth adds to it."""
    best = _COLDNESS[score.argmax()]
    return [
        Claim(
            f"{subject} is best at some B > P^alpha.",
            f"It is best at B = P^{best:g}, for alpha = {_EXPONENT:g}.",
            best > _EXPONENT,
        ),
        Claim(
            f"{subject} improves with LP/N at any temperature.",
            f"It does at {np.sum(gain > 0)} of {len(gain)} temperatures, from B = P to P^3.",
            bool(np.all(gain > 0)),
        ),
    ]
