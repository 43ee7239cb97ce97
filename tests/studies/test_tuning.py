import numpy as np
import pytest

import widthwise as ww
from benchmarks.features import table
from widthwise.bayes.evidence import log_evidence
from widthwise.studies.tuning import tune

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = np.tanh(2 * X[:, :1] + 1) + 0.2 * RNG.normal(size=(60, 1))


def evidence(net, noise):
    return log_evidence(net, X, Y, noise=noise).value


def test_finds_a_maximum_of_the_infinite_width_evidence():
    net, noise, best = tune(ww.MLP(2), X, Y)
    assert best == pytest.approx(evidence(net, noise))
    assert noise == pytest.approx(0.04, rel=0.5)
    for factor in (0.7, 1.4):
        assert evidence(net, factor * noise) < best
        assert evidence(net.replace(output_scale=factor * net.output_scale), noise) < best
        assert evidence(net.replace(bias_variance=factor * net.bias_variance), noise) < best


def test_keeps_what_was_given():
    net = ww.MLP(2, 32, bias_variance=0.3, output_scale=2.0)
    assert tune(net, X, Y, noise=0.1, choose=())[:2] == (net, 0.1)
    assert tune(net, X, Y, choose=["output_scale"]).net.bias_variance == 0.3


def test_a_deep_linear_network_gets_its_exact_optimum():
    net, noise, best = tune(ww.MLP(2, 8, "linear"), X, Y, choose=["output_scale"])
    assert best == pytest.approx(evidence(net, noise))
    for factor in (0.95, 1.05):
        assert evidence(net.replace(output_scale=factor * net.output_scale), noise) < best


def test_a_narrow_network_gains_on_the_infinite_width_choice_smoothly():
    limit, narrow = tune(ww.MLP(2), X, Y), tune(ww.MLP(2, 64), X, Y)
    assert evidence(*narrow[:2]) > evidence(limit.net.replace(width=64), limit.noise) + 0.02
    assert tune(ww.MLP(2, 64), X, Y) == narrow
    nudged = tune(ww.MLP(2, 64), X + 1e-4 * RNG.normal(size=X.shape), Y)
    assert nudged.noise == pytest.approx(narrow.noise, rel=0.01)
    assert nudged.net.output_scale == pytest.approx(narrow.net.output_scale, rel=0.01)


@pytest.mark.parametrize(
    ("net", "rows", "y", "noise"),
    [
        (ww.MLP(2, 1064), 1, Y, None),
        (ww.MLP(2, 4), 60, 0 * Y, None),
        (ww.MLP(2, 64), 10, Y, 0.0),
        (ww.MLP(2, 16, residual=0.5), 60, Y, None),
    ],
    ids=["one row", "zero targets", "no noise", "residual"],
)
def test_odd_problems_get_a_finite_choice(net, rows, y, noise):
    found = tune(net, X[:rows], y[:rows], noise=noise)
    assert np.isfinite([found.log_evidence, found.noise, found.net.output_scale]).all()


def test_a_noisy_remainder_does_not_move_the_choice():
    x, y = table(240, outputs=1)
    y = (y - y.mean()) / y.std()
    finite, limit = (tune(ww.MLP(2, width), x, y) for width in (1024, None))
    assert finite.noise == pytest.approx(limit.noise, rel=0.1)


def test_any_array_like_will_do():
    net = ww.MLP(1)
    assert ww.studies.tune(net, X.tolist(), Y[:, 0].tolist()) == tune(net, X, Y[:, :1])
    for bad, cause in (
        ({"y": Y[1:]}, "rows"),
        ({"noise": -1}, "noise"),
        ({"choose": ["x"]}, "Unknown"),
    ):
        with pytest.raises(ww.InvalidInput, match=cause):
            tune(net, X, **{"y": Y} | bad)
