"""Hanin and Zlokapa, Figures 2 and 3: where depth helps on power-law data."""

import math

import numpy as np

from widthwise.networks.mlp import ShapedMLP
from widthwise.studies.findings import Claim, Curve, Field, Findings, Panel, growth, reproduction
from widthwise.studies.papers.phases import PhaseDiagram, phase_diagram

_PAPER = "Hanin and Zlokapa, "
_NET = ShapedMLP(100, psi=0.5)
_ROWS = 256
_EXPONENTS = np.linspace(1.1, 3.5, 13)
_ALIGNMENTS = np.log(np.unique(np.geomspace(1, _ROWS, 17).round())) / np.log(_ROWS)
_EXPONENT, _ALIGNMENT = np.meshgrid(_EXPONENTS, _ALIGNMENTS)
_SIGNAL = _EXPONENT * _ALIGNMENT  # k^alpha, as a power of P
# The boundaries are those of P -> infinity. Constants blur them by this much in the powers of P.
_MARGIN = 0.6
_POOLED_ROWS = 5200


@reproduction("phases-cold", "Where depth helps, without noise", _PAPER + "section 2.2.2, Figure 2")
def cold_phases(seed: int) -> Findings:
    diagram = phase_diagram(_NET, _EXPONENTS, _ALIGNMENTS, rows=_ROWS, seed=seed)
    helps, aligned, well_aligned = diagram.gain > 0, _SIGNAL < 1, _SIGNAL < 1 - _MARGIN
    inside = f"k^alpha < P^{1 - _MARGIN:g}"
    claims = [
        _sign_claim(statement, diagram, agrees, region)
        for statement, agrees, region in (
            (
                "Figure 2: for alpha < 2 and k^alpha < P, depth raises the evidence.",
                helps,
                aligned & (_EXPONENT < 2),
            ),
            (
                f"It does well inside that region, for {inside}.",
                helps,
                well_aligned & (_EXPONENT < 2),
            ),
            (
                "(2.18) For alpha > 2 and k^alpha < P, depth lowers it.",
                ~helps,
                aligned & (_EXPONENT > 2),
            ),
            (
                f"It does well inside that region, for alpha > {2 + _MARGIN:g} and {inside}.",
                ~helps,
                well_aligned & (_EXPONENT > 2 + _MARGIN),
            ),
            ("(2.18) For k^alpha > P, depth never raises it.", ~helps, ~aligned),
        )
    ]
    rows, curves = np.array([81, 256, 625, 1296]), []
    for group, (exponent, alignment) in enumerate([(1.3, 0.0), (3.0, 0.0), (3.0, 0.75)]):
        cells = np.array([_mean_cell(exponent, alignment, size, seed) for size in rows])
        gain, (rising, falling) = cells[:, 0], cells[0, 1:]
        power, found = max(rising, falling), growth(rows, np.abs(gain))
        claims.append(
            Claim(
                f"By Corollary 6.10's formula, at alpha = {exponent:g} and k = P^{alignment:g} the "
                f"correction goes as {'+' if rising > falling else '-'}(L/N) P^{power:g}.",
                f"It is positive at {np.sum(gain > 0)} of {len(rows)} sizes, "
                f"and goes as P^{found:.2f}.",
                abs(found - power) < 0.35 and all((gain > 0) == (rising > falling)),
            )
        )
        label = rf"$\alpha = {exponent:g}$, $\gamma = {alignment:g}$: $P^{{{power:g}}}$"
        curves += [
            Curve(label, rows, np.abs(gain), "points", group=group),
            Curve("", rows, abs(gain[-1]) * (rows / rows[-1]) ** power, "dashed", group=group),
        ]
    scaling = Panel("Growth with P", "rows P", "|gain from depth|", curves, log_x=True, log_y=True)
    return Findings(claims, [_diagram_panel("No noise", diagram, math.inf), scaling])


@reproduction("phases-warm", "Where depth helps, with noise", _PAPER + "section 6.5, Figure 3")
def warm_phases(seed: int) -> Findings:
    claims, panels = [], []
    for coldness in (1.5, 2.5):
        gain, rising, falling = diagram = phase_diagram(
            _NET, _EXPONENTS, _ALIGNMENTS, rows=_ROWS, coldness=coldness, seed=seed
        )
        agrees, lead = (gain > 0) == (rising > falling), np.abs(rising - falling)
        # Near k^alpha = tr G, the leading term (alpha.f - tr G)^2 passes through zero.
        valley = np.abs(_SIGNAL - np.minimum(coldness / _EXPONENT, 1)) < _MARGIN
        claims += [
            _sign_claim(
                f"Figure 3: at B = P^{coldness:g}, the larger power of P in Corollary 6.10, with "
                "the loss B^3 k^(-2 alpha) past k^alpha = B, decides the sign of the gain.",
                diagram,
                agrees,
                lead > 1e-9,
            ),
            _sign_claim(
                f"It does where that power leads by {_MARGIN:g}, and k^alpha is as far from tr G.",
                diagram,
                agrees,
                (lead > _MARGIN) & ~valley,
            ),
        ]
        drowned = (falling < rising) & (rising < np.minimum(coldness, _EXPONENT) - _MARGIN / 2)
        if drowned.any():
            statement = (
                f"With the printed loss, B, depth lowers the evidence at B = P^{coldness:g} of "
                "targets that lie far below the noise."
            )
            claims.append(_sign_claim(statement, diagram, gain < 0, drowned))
        panels.append(_diagram_panel(f"$B = P^{{{coldness:g}}}$", diagram, coldness))
    return Findings(claims, panels)


def _mean_cell(exponent: float, alignment: float, rows: int, seed: int) -> np.ndarray:
    """One cell's `PhaseDiagram`, on enough draws of the data to fix its power of P to about 0.08.

    Where the top direction holds the targets and the kernel alike, nothing self-averages: one draw
    is off by half at any size.
    """
    count = _POOLED_ROWS // rows if exponent > 2 and alignment == 0 else 1
    draws = [
        phase_diagram(_NET, exponent, alignment, rows=rows, seed=seed + draw)
        for draw in range(count)
    ]
    return np.mean(draws, axis=0).ravel()


def _past_first_order(diagram: PhaseDiagram) -> np.ndarray:
    """Where the log evidence moves by more than LP/N a row, so that LP/N does not control it."""
    return np.abs(diagram.gain) > _ROWS**2


def _sign_claim(
    statement: str, diagram: PhaseDiagram, agrees: np.ndarray, region: np.ndarray
) -> Claim:
    """It holds only if it does in every cell of the region that it names."""
    wrong = region & ~agrees
    measured = f"True in {np.sum(region & agrees)} of {region.sum()} cells"
    if wrong.any():
        measured += (
            f"; the others have alpha = {_span(_EXPONENT[wrong])} and k^alpha = P to the power "
            f"{_span(_SIGNAL[wrong])}"
        )
    failing = np.sum(region & _past_first_order(diagram))
    return Claim(
        statement,
        f"{measured}. First order fails in {failing} of the {region.sum()}.",
        not wrong.any(),
    )


def _span(values: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(f"{end:.2g}" for end in (values.min(), values.max())))


def _diagram_panel(title: str, diagram: PhaseDiagram, coldness: float) -> Panel:
    exponents = np.linspace(1, 3.6, 60)
    steep = np.linspace(2, 3.6, 40)
    curves = [
        Curve(r"$\alpha = 2$", [2, 2], [-0.1, min(coldness, 2) / 4], group=2),
        Curve(r"$k^\alpha = P$", exponents, 1 / exponents, group=1),
        Curve(r"$k^{2\alpha}$ = tr $M$", steep, np.minimum(coldness, steep) / (2 * steep), group=4),
    ]
    if coldness < math.inf:
        curves += [
            Curve(r"$k^\alpha = B$", exponents, coldness / exponents, "dashed", group=1),
            Curve(r"$P^\alpha = B$", [coldness] * 2, [-0.1, 1.1], "dashed", group=7),
        ]
    size = np.sign(diagram.gain) * np.log1p(np.abs(diagram.gain)) / math.log(_ROWS)
    label = r"gain from depth, as $\pm$ a power of P"
    return Panel(
        f"{title}, P = {_ROWS}; hatched: first order fails",
        r"exponent $\alpha$",
        r"alignment $\gamma$, for $k = P^\gamma$",
        curves,
        Field(label, _EXPONENTS, _ALIGNMENTS, size, True, _past_first_order(diagram)),
    )
