import numpy as np
import pytest

import widthwise as ww
from widthwise.core.repeats import DistinctRows
from widthwise.tables.fitting.copies import Observations
from widthwise.tables.fitting.evidence import Prior, evidence_and_gradient, maximise
from widthwise.tables.fitting.limits import PosteriorLimit, TrainedLimit
from widthwise.tables.fitting.recipe import Recipe
from widthwise.tables.fitting.standardising import Scaler
from widthwise.tables.fitting.warp import Warp

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(150, 4)), RNG.normal(size=(150, 2))  # more than one tile
NET = ww.MLP(2, weight_variance=1.3, bias_variance=0.2, output_scale=0.8)


@pytest.mark.parametrize("net", [NET, NET.replace(activation="relu", depth=3, residual=0.5)])
def test_the_value_is_the_posteriors_and_the_gradient_its_slope(net):
    def evidence(step):
        """Everything moves at once, each number at a rate of its own."""
        moved = net.replace(
            weight_variance=1.3 + step,
            bias_variance=0.2 + 2 * step,
            output_scale=0.8 * np.exp(-step),
        )
        x = X * np.sqrt(4 * variances * np.exp(step * rates) / moved.weight_variance)
        return ww.posterior(moved, x, Y + step * Y**2, noise=0.3 + step / 9).log_evidence

    variances, rates = np.array([0.1, 0.5, 1.0, 0.02]), np.arange(4.0)
    value, by = evidence_and_gradient(net, X, variances, Y, np.full(150, 0.3))
    slope = by.log_variances @ rates + by.weight_variance + 2 * by.bias_variance - by.log_scale
    slope += by.noise.sum() / 9 + np.sum(by.y * Y**2)
    assert value == pytest.approx(evidence(0), rel=1e-9)
    assert slope == pytest.approx((evidence(1e-5) - evidence(-1e-5)) / 2e-5, rel=1e-6)


def test_every_slope_of_the_recipe_matches_a_difference():
    y, counts = np.exp(Y[:40, :1]), np.r_[3.0, 2.0, np.ones(38)]
    rows = Observations(X[:40], y, counts * RNG.uniform(0.5, 2, 40), counts, counts)
    choose = ["weight_variance", "bias_variance", "output_scale", "noise", "warp"]
    groups = np.arange(3), np.array([True, True, False])
    recipe = Recipe(NET, rows, *groups, X[:40, :2] > 1, Warp(Scaler.of(y)), choose, 0.01)
    logs = {name: prior.centre for name, prior in recipe._priors().items()}
    slopes = recipe._evidence(logs)[1]
    for name, log in logs.items():
        step = 1e-5 * RNG.normal(size=np.shape(log))
        up, down = (recipe._evidence(logs | {name: log + s})[0] for s in (step, -step))
        assert np.sum(step * slopes[name]) == pytest.approx((up - down) / 2, rel=1e-4), name


def test_the_maximiser_adds_the_priors_and_backs_off_from_an_overflow():
    def objective(numbers):
        a = numbers["a"]
        return (-50 * (a - 0.4) ** 2 if a < 0.6 else np.nan), {"a": -100 * (a - 0.4), "b": [0, 0]}

    found = maximise(objective, {"a": Prior(0.0, 0.1), "b": Prior(np.ones(2), 1)}, slack=0)
    assert found["a"] == pytest.approx(0.2, abs=1e-4) and found["b"].tolist() == [1, 1]


def test_a_weighted_limit_is_the_limit_on_repeated_rows():
    counts = np.arange(20) % 3 + 1
    rows, repeated = DistinctRows(X[:20], Y[:20], 1.0 * counts), np.repeat(np.arange(20), counts)
    data = NET, X[repeated], Y[repeated]
    for ours, theirs in [
        (PosteriorLimit(NET, rows, 0.3), ww.posterior(*data, noise=0.3)),
        (TrainedLimit(NET, rows, 2.0), ww.trained(*data, algorithm=ww.GradientFlow(2.0))),
    ]:
        found, expected = ours.predict(X[20:30]), theirs.predict(X[20:30])
        np.testing.assert_allclose([found.mean, ours.mean(X[20:30])], [expected.mean] * 2)
        np.testing.assert_allclose(found.variance, expected.variance)

    held = PosteriorLimit(NET, rows, 0.3).held_out(rows.counts, 3)
    for row, mean, variance in zip(range(17, 20), held.mean, held.variance, strict=True):
        rest = np.delete(repeated, np.argmax(repeated == row))
        expected = ww.posterior(NET, X[rest], Y[rest], noise=0.3).predict(X[[row]])
        np.testing.assert_allclose([*mean, variance], [*expected.mean[0], expected.variance[0, 0]])
