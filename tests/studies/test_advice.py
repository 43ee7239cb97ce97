from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import widthwise as ww
from widthwise import simulate
from widthwise.bayes.evidence import log_evidence
from widthwise.plots.advice import plot_advice
from widthwise.plots.canvas import new_figure
from widthwise.studies.advice.diagnosis import criticality
from widthwise.studies.advice.report import advise
from widthwise.studies.advice.sweep import _MOST_SAMPLES

NET = ww.MLP(1, 128, "erf")
GRID = {"activations": ["linear"], "depths": [1, 2], "widths": [64, 256], "budget": 0}
RNG = np.random.default_rng(0)
X, JITTER = 1.5 * RNG.normal(size=(60, 3)), 0.05 * RNG.normal(size=60)
CURVED = simulate.network(NET.replace(bias_variance=0.5), 3)(X)[:, 0] + JITTER


@pytest.fixture(scope="module")
def advice(seed):
    return advise(NET, X, CURVED, seed=seed, **GRID)


def test_the_family_that_made_the_data_wins(advice, seed):
    assert {tie.activation for tie in advice.ties} == {"erf"}
    assert advice.yours in advice.ties and "keep it" in advice.sentences()[0]
    assert 0.001 < advice.best.noise < 0.006 and advice.effective_depth == pytest.approx(60 / 128)
    straight = advise(NET, X, X @ [0.5, -0.3, 0.2] + JITTER, seed=seed, **GRID)
    assert straight.best.activation == "linear" and not straight.depth_helps


def test_an_interpolated_width_has_the_evidence_that_is_measured(seed):
    grid = {"activations": [], "depths": [1], "widths": [8192], "budget": 0}
    advice = advise(NET.replace(width=1024), X, CURVED, seed=seed, **grid)
    (wide,) = (each for each in advice.ranking if each.net.width == 8192)
    same = seed * _MOST_SAMPLES  # the sweep's own neurons, so that noise cancels
    measured, limit = (
        log_evidence(net, X, CURVED, noise=wide.noise, seed=same).value
        for net in (wide.net, wide.net.replace(width=None))
    )
    assert wide.log_evidence != measured  # or it was not interpolated
    assert wide.log_evidence - limit == pytest.approx(measured - limit, rel=0.2)


def test_units_copies_and_executors_change_nothing(advice, seed):
    plain = advice.best
    with ThreadPoolExecutor(2) as pool:
        x, y = np.r_[X, X[:9]], 1e3 * np.r_[CURVED, CURVED[:9]]
        other = advise(NET, x, y, executor=pool, seed=seed, **GRID).best
    assert str(other) == str(plain) and other.noise == pytest.approx(1e6 * plain.noise, rel=1e-3)
    assert other.log_evidence == pytest.approx(plain.log_evidence - 60 * np.log(1e3), abs=0.01)


def test_a_network_beyond_theory_is_never_recommended():
    advice = advise(ww.MLP(2, 128, residual=0.5), X, CURVED, **GRID)
    assert not advice.yours.trusted and advice.best.trusted and not advice.critical
    assert "does not hold" in str(advice) and "?" in advice.table()[1][0][2]
    ax = plot_advice(advice, ax=new_figure()[1][0])
    assert len(ax.get_yticklabels()) == 4


def test_real_networks_judge_yours_where_theory_cannot(seed):
    grid = {"activations": [], "depths": [], "widths": []}
    advice = advise(ww.MLP(2, 24, residual=0.5), X[:12], CURVED[:12], budget=6, seed=seed, **grid)
    yours, limit = advice.yours, next(c for c in advice.ranking if c.net.is_infinite)
    assert yours.guided and yours.trusted and "real ones judged" in str(advice)
    assert 0 < abs(yours.log_evidence - limit.log_evidence) < 2 and 0 < yours.error < 1


@pytest.mark.parametrize("gain", [-300, 50, 300])
def test_rough_chains_judge_only_what_they_clearly_show(monkeypatch, gain):
    def by_chains(problem, *_):
        limit = problem.net.replace(width=None)
        return gain + log_evidence(limit, problem.x, problem.y, noise=problem.noise).value, 80.0

    monkeypatch.setattr("widthwise.studies.advice.sweep.by_chains", by_chains)
    advice = advise(ww.MLP(2, 24, residual=0.5), X, CURVED, activations=[], depths=[], widths=[])
    assert (advice.yours in advice.ties) == ("known only to ± 80" in advice.sentences()[0])
    assert (advice.yours in advice.ties) == ("± 80 *" in str(advice)) == (gain == 300)


@pytest.mark.parametrize(("size", "used"), [(400, "On 400 rows"), (200_000, "of the 200,000 rows")])
def test_a_table_is_used_whole_unless_it_is_long(size, used):
    x = np.random.default_rng(0).normal(size=(size, 3))
    options = {"activations": [], "depths": [], "widths": []} | ({"rows": 50} if size > 400 else {})
    assert used in advise(NET.replace(width=None), x[:, :2], x.sum(1), **options).sentences()[0]


def test_criticality_matches_the_gradients_of_real_networks(seed):
    assert criticality(ww.MLP(3, None, "relu"), X)[::2] == (True, pytest.approx(1))
    hot = ww.MLP(2, 64, "erf", weight_variance=4.0)
    found = criticality(hot, X[:4])
    # Nearby rows drift apart by that factor in each layer.
    kernels = simulate.prior(hot, np.r_[X[:4], X[:4] + 1e-4], networks=500, seed=seed).kernels.mean(
        axis=0
    )
    apart = [np.diag(k)[:4] + np.diag(k)[4:] - 2 * np.diag(k, 4) for k in kernels]
    assert not found.critical and found.gain == pytest.approx(
        np.mean(apart[1] / apart[0]), rel=0.05
    )


@pytest.mark.parametrize("options", [{"noise": 0}, {"depths": 2}, {"widths": [0]}, {"rows": 1}])
def test_bad_input(options):
    with pytest.raises(ww.InvalidInput, match=next(iter(options))):
        advise(NET, X, CURVED, **options)
