"""Each reproduction holds a function to something independent, and its verdicts to its picture."""

import functools
import io

import numpy as np
import pytest

import widthwise as ww
from widthwise.plots.findings import plot_findings

# Words of each claim that differs, in order. Every other claim must hold.
DIFFERING = {
    "effective-depth": [],
    "feature-map": ["1 + eta/L"],
    "linearity": [],
    "phases-cold": ["alpha < 2 and k^alpha < P,", "alpha > 2 and k^alpha < P,", "k^alpha > P,"],
    "graph-process": [],
    "prior-variance": ["lam_1 / 2"],
    "self-loops": [],
    "self-averaging": ["as printed"],
    "data-dependent-kernel": ["(6.5)"],
    "benign-overfitting": ["nonlinear network's evidence improves"],
    "phases-warm": ["Figure 3: at B = P^1.5", "printed loss", "Figure 3: at B = P^2.5"],
    "appendix-a": ["y.M y from the label noise", "|f|^2 / P from the label noise"],
}
reproduce = functools.cache(ww.studies.reproduce)


def test_every_reproduction_of_the_paper_is_judged():
    entries = ww.studies.catalogue().values()
    assert {entry.name for entry in entries if "Hanin" in entry.source} == set(DIFFERING)


@pytest.mark.parametrize("name", DIFFERING)
def test_verdicts(name, seed):
    findings = reproduce(name, seed=seed)
    differing = [claim for claim in findings.claims if not claim.holds]
    assert len(differing) == len(DIFFERING[name]) < len(findings.claims), differing
    for words, claim in zip(DIFFERING[name], differing, strict=True):
        assert words in claim.statement, claim
    plot_findings(findings).savefig(io.BytesIO(), dpi=20)  # bad mathtext only fails when drawn


def test_the_cold_verdicts_count_the_cells_that_are_drawn(seed):
    findings = reproduce("phases-cold", seed=seed)
    field = findings.panels[0].field
    exponent, alignment = np.meshgrid(field.x, field.y)
    claimed = (exponent < 2) & (exponent * alignment < 1)
    counted = f"True in {np.sum(field.values[claimed] > 0)} of {claimed.sum()} cells"
    assert counted in findings.claims[0].measured
    # The paper's own bounds on first order, away from where constants blur them.
    assert field.hatched[(exponent * alignment > 1.5) | (exponent > 3) & (alignment < 0.3)].all()
    assert not field.hatched[claimed & (exponent * alignment < 0.8)].any()
    hatching = plot_findings(findings).axes[0].collections[1]
    assert hatching.get_hatch() and len(hatching.get_paths()) == field.hatched.sum()


def test_the_temperatures_at_which_depth_does_harm_are_named_and_drawn(seed):
    findings = reproduce("benign-overfitting", seed=seed)
    harmed = findings.panels[1].curves[-1].x
    assert 1 in harmed and max(harmed) < 400  # Figure 3 starts at B = P
    assert all(f"{b:.3g}" in findings.claims[-1].measured for b in harmed)
