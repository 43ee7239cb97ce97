"""Hanin and Zlokapa, Figures 2 and 3: where depth helps on power-law data."""

import math

import numpy as np

from widthwise.networks.mlp import ShapedMLP
from widthwise.studies.findings import Claim, Curve, Field, Findings, Panel, growth, reproduction
from widthwise.studies.papers.phases import PhaseDiagram, phase_diagram

_PAPER = "Hanin and Zlokapa, "
_NET = ShapedMLP(100, psi=0.5)
_ROWS = 256
_EXPONENTS, _ALIGNMENTS = np.linspace(1.1, 3.5, 17), np.linspace(0, 1, 15)
_EXPONENT, _ALIGNMENT = np.meshgrid(_EXPONENTS, _ALIGNMENTS)
# The boundaries are those of P -> infinity. Constants blur them by this much in the powers of P.
_MARGIN = 0.5
_POOLED_ROWS = 5200


@reproduction("phases-cold", "Where depth helps, without noise", _PAPER + "section 2.2.2, Figure 2")
def cold_phases(seed: int) -> Findings:
    diagram = phase_diagram(_NET, _EXPONENTS, _ALIGNMENTS, rows=_ROWS, seed=seed)
    signal = _EXPONENT * _ALIGNMENT
    aligned = signal < 1 - _MARGIN
    claims = [
        _sign_claim(
            "For alpha < 2 and k < P^(1/alpha), depth raises the evidence.",
            diagram.gain[aligned & (_EXPONENT < 2 - _MARGIN / 2)] > 0,
        ),
        _sign_claim(
            "For alpha > 2 and k < P^(1/alpha), depth lowers it.",
            diagram.gain[aligned & (_EXPONENT > 2 + _MARGIN)] < 0,
        ),
        _sign_claim(
            "(2.18) Depth raises it only there: not for k > P^(1/alpha).",
            diagram.gain[signal > _EXPONENT / 2 + _MARGIN] <= 0,
        ),
    ]
    rows, curves = np.array([81, 256, 625, 1296]), []
    for group, (exponent, alignment) in enumerate([(1.3, 0.0), (3.0, 0.0), (3.0, 0.75)]):
        samples = [_draws(exponent, alignment, size, seed) for size in rows]
        gain = np.abs([np.mean([cell.gain for cell in cells]) for cells in samples])
        power = max(samples[0][0].rising.item(), samples[0][0].falling.item())
        claims.append(
            Claim(
                f"Corollaries 6.6 and 6.10: at alpha = {exponent:g} and k = P^{alignment:g}, "
                f"the correction goes as (L/N) P^{power:g}.",
                f"It goes as P^{growth(rows, gain):.2f}.",
                abs(growth(rows, gain) - power) < 0.35,
            )
        )
        label = rf"$\alpha = {exponent:g}$, $\gamma = {alignment:g}$: $P^{{{power:g}}}$"
        curves += [
            Curve(label, rows, gain, "points", group=group),
            Curve("", rows, gain[-1] * (rows / rows[-1]) ** power, "dashed", group=group),
        ]
    scaling = Panel("Growth with P", "rows P", "|gain from depth|", curves, log_x=True, log_y=True)
    return Findings(claims, [_diagram_panel("No noise", diagram, math.inf), scaling])


@reproduction("phases-warm", "Where depth helps, with noise", _PAPER + "section 6.5, Figure 3")
def warm_phases(seed: int) -> Findings:
    claims, panels = [], []
    for coldness in (1.5, 2.5):
        diagram = phase_diagram(
            _NET, _EXPONENTS, _ALIGNMENTS, rows=_ROWS, coldness=coldness, seed=seed
        )
        gain, rising, falling = diagram
        # Near k^alpha = tr G, the leading term (alpha.f - tr G)^2 passes through zero.
        strong = np.minimum(coldness / _EXPONENT, 1)
        clear = (np.abs(rising - falling) > _MARGIN / 2) & (
            np.abs(_EXPONENT * _ALIGNMENT - strong) > _MARGIN
        )
        claims.append(
            _sign_claim(
                f"Corollary 6.10 at B = P^{coldness:g}, with its loss B^3 k^(-2 alpha) past "
                "k^alpha = B: the larger power of P decides the sign of the gain.",
                ((gain > 0) == (rising > falling))[clear],
            )
        )
        drowned = (falling < rising) & (rising < np.minimum(coldness, _EXPONENT) - _MARGIN / 2)
        if drowned.any():
            claims.append(
                _sign_claim(
                    f"Its printed loss, B, carried over to alpha > 2: at B = P^{coldness:g}, depth "
                    "lowers the evidence of targets that lie far below the noise.",
                    gain[drowned] < 0,
                )
            )
        panels.append(_diagram_panel(f"$B = P^{{{coldness:g}}}$", diagram, coldness))
    return Findings(claims, panels)


def _draws(exponent: float, alignment: float, rows: int, seed: int) -> list[PhaseDiagram]:
    """One cell on enough draws of the data to fix its power of P to about 0.08.

    Where the top direction holds the targets and the kernel alike, nothing self-averages: one draw
    is off by half at any size.
    """
    count = _POOLED_ROWS // rows if exponent > 2 and alignment == 0 else 1
    return [
        phase_diagram(_NET, exponent, alignment, rows=rows, seed=seed + draw)
        for draw in range(count)
    ]


def _sign_claim(statement: str, agrees: np.ndarray) -> Claim:
    measured = f"True in {agrees.sum()} of {agrees.size} cells clear of the boundaries."
    return Claim(statement, measured, agrees.mean() >= 0.95)


def _diagram_panel(title: str, diagram: PhaseDiagram, coldness: float) -> Panel:
    exponents = np.linspace(1, 3.6, 60)
    steep = exponents[exponents >= 2]
    curves = [
        Curve(r"$\alpha = 2$", [2, 2], [0, min(coldness, 2) / 4], group=2),
        Curve(r"$k^\alpha = P$", exponents, 1 / exponents, group=1),
        Curve(r"$k^{2\alpha}$ = tr $M$", steep, np.minimum(coldness, steep) / (2 * steep), group=4),
    ]
    if coldness < math.inf:
        curves += [
            Curve(r"$k^\alpha = B$", exponents, coldness / exponents, "dashed", group=1),
            Curve(r"$P^\alpha = B$", [coldness] * 2, [-0.1, 1.1], "dashed", group=7),
        ]
    size = np.sign(diagram.gain) * np.log1p(np.abs(diagram.gain)) / math.log(_ROWS)
    return Panel(
        f"{title}, P = {_ROWS}",
        r"exponent $\alpha$",
        r"alignment $\gamma$, for $k = P^\gamma$",
        curves,
        Field(r"gain from depth, as $\pm$ a power of P", _EXPONENTS, _ALIGNMENTS, size, True),
    )
