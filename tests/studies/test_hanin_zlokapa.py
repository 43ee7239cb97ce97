"""Each reproduction holds a function to something independent; its verdicts are the assertions."""

import io

import pytest

import widthwise as ww
from widthwise.plots.findings import plot_findings

# For each claim in turn: h holds, d differs. The d's are the corrections of docs/papers.md.
VERDICTS = {
    "effective-depth": "hh",
    "feature-map": "hhd",
    "linearity": "h",
    "phases-cold": "hhdhhh",
    "graph-process": "h",
    "prior-variance": "dh",
    "self-loops": "hhhh",
    "self-averaging": "dhh",
    "data-dependent-kernel": "hhhdh",
    "benign-overfitting": "hhhhhh",
    "phases-warm": "hdh",
    "appendix-a": "hhdhhdh",
}


def test_every_reproduction_of_the_paper_is_judged():
    entries = ww.studies.catalogue().values()
    assert {entry.name for entry in entries if "Hanin" in entry.source} == set(VERDICTS)


@pytest.mark.parametrize("name", VERDICTS)
def test_verdicts(name, seed):
    findings = ww.studies.reproduce(name, seed=seed)
    assert "".join(claim.verdict[0] for claim in findings.claims) == VERDICTS[name], findings.claims
    figure = plot_findings(findings)
    figure.savefig(io.BytesIO(), dpi=20)  # malformed mathtext only fails when drawn
    for panel, ax in zip(findings.panels, figure.axes, strict=False):
        if panel.field:
            left, right = ax.get_xlim()
            assert left < min(panel.field.x) < max(panel.field.x) < right
