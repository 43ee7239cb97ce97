"""Hanin and Zlokapa, Corollaries 6.8 and 6.10 and Proposition 6.9: benign overfitting."""

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.networks.mlp import ShapedMLP
from widthwise.studies.findings import Claim, Curve, Findings, Panel, reproduction
from widthwise.studies.papers.phases import NoiseSweep, noise_sweep
from widthwise.studies.papers.power_law import power_law_data

_ROWS, _EXPONENT, _EFFECTIVE_DEPTH = 400, 1.5, 0.2
_B = _ROWS ** np.linspace(0, 2.5, 11)


@reproduction("benign-overfitting", "No noise is best", "Hanin and Zlokapa, section 6.5")
def benign_overfitting(seed: int) -> Findings:
    linear_wide, linear = _sweeps(0.0, _ROWS ** (1 - _EXPONENT) / 20, seed)
    shaped_wide, shaped = _sweeps(0.5, 0.0, seed)
    linear_gain = linear.log_evidence - linear_wide.log_evidence
    shaped_gain = shaped.log_evidence - shaped_wide.log_evidence
    names, harmed = ("linear, noisy labels", r"$\psi = 0.5$, clean labels"), shaped_gain < 0

    def panel(title: str, label: str, *curves: Curve, log_y: bool = True) -> Panel:
        return Panel(title, "B = P / noise", label, curves, log_x=True, log_y=log_y)

    return Findings(
        [
            *_claims(
                "Corollary 6.8: a linear network's evidence", linear.log_evidence, linear_gain
            ),
            *_claims("Proposition 6.9: its error", -linear.error, linear_wide.error - linear.error),
            *_claims(
                "Corollary 6.10: a nonlinear network's evidence", shaped.log_evidence, shaped_gain
            ),
        ],
        [
            panel(
                rf"Evidence ($\alpha = {_EXPONENT}$, P = {_ROWS})",
                "log Z",
                Curve(names[0], _B, linear.log_evidence),
                Curve(names[1], _B, shaped.log_evidence, "dashed"),
                log_y=False,
            ),
            panel(
                f"What LP/N = {_EFFECTIVE_DEPTH} does to it",
                "|change in log Z|",
                Curve(names[0], _B, linear_gain),
                Curve(names[1], _B[~harmed], shaped_gain[~harmed], "dashed"),
                Curve(
                    "the same, where it falls", _B[harmed], -shaped_gain[harmed], "points", group=3
                ),
            ),
            panel(
                "Error of the linear network",
                "mean squared error",
                Curve("infinite width", _B, linear_wide.error, "dashed", group=0),
                Curve(f"LP/N = {_EFFECTIVE_DEPTH}", _B, linear.error, group=0),
            ),
        ],
    )


def _sweeps(psi: float, label_noise: float, seed: int) -> list[NoiseSweep]:
    """At infinite width, then at a finite effective depth."""
    wide = ShapedMLP(100, psi=psi)
    deep = wide.replace(width=round(wide.depth * _ROWS / _EFFECTIVE_DEPTH))
    data = power_law_data(_ROWS, _EXPONENT, 1, label_noise, net=wide, test_rows=250, seed=seed)
    return [noise_sweep(net, *data, _ROWS / _B) for net in (wide, deep)]


def _claims(subject: str, score: Floats, gain: Floats) -> list[Claim]:
    """For a score of which more is better, and what depth adds to it."""
    best, exceptions = _B[score.argmax()], ", ".join(f"{b:.3g}" for b in _B[gain <= 0])
    return [
        Claim(
            f"{subject} is best at some B > P^alpha.",
            f"From B = {_B[0]:.0f} to {_B[-1]:,.0f} it is best at {best:,.0f}, "
            f"and P^alpha is {_ROWS**_EXPONENT:,.0f}.",
            best > _ROWS**_EXPONENT,
        ),
        Claim(
            f"{subject} improves with LP/N at any temperature.",
            f"It does at {np.sum(gain > 0)} of {len(gain)} temperatures"
            + (f", and worsens at B = {exceptions}." if exceptions else "."),
            not exceptions,
        ),
    ]
