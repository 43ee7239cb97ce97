import numpy as np
import pytest
from scipy.stats import multivariate_normal

import widthwise as ww
from tests.bayes.autodiff_oracle import first_order_change
from tests.cases import each_case, network_of, remove_shifts
from tests.margins import averaged, rms, spread_over_errors
from widthwise.bayes.first_order import expansion
from widthwise.bayes.problem import as_problem
from widthwise.core.arrays import in_float64
from widthwise.prior.response import response

X, X_TEST = np.split(np.random.default_rng(3).normal(size=(5, 6)) * 0.7, [3])
Y = np.array([[1.0, -0.4], [-0.8, 0.9], [0.3, 1.2]])


def first_order(net, x, y, noise, **options):
    return ww.posterior(net, x, y, noise=noise, method="first-order", **options)


@pytest.mark.parametrize("noise", [0.1, 0.0])
def test_equals_autodiff_with_unequal_widths_and_two_outputs(noise, seed):
    net = ww.MLP(3, [12, 30, 20], weight_variance=1.1, bias_variance=0.1, output_scale=1.3)
    evidence, mean, covariance = first_order_change(net, X, Y, X_TEST, noise)
    fit, limit = (
        first_order(net, X, Y, noise, seed=seed),
        ww.posterior(net, X, Y, noise=noise, method="infinite"),
    )
    found, base = fit.predict(X_TEST, covariance=True), limit.predict(X_TEST, covariance=True)
    assert abs(fit.log_evidence - limit.log_evidence - evidence) < 4 * fit.log_evidence_se
    assert fit.log_evidence_se < abs(evidence) / 20
    assert (abs(found.mean - base.mean - mean) < 4 * found.mean_se).all()
    assert rms(found.mean_se) < rms(mean) / 8
    assert rms(found.covariance - base.covariance - covariance) < 2 * rms(found.variance_se)
    assert rms(found.variance_se) < rms(covariance) / 4
    np.testing.assert_allclose(sum(found.terms.values()), found.mean)


@each_case(
    "posteriors", lambda case: case["activation"] == "relu" if "activation" in case else True
)
def test_matches_the_reference(case, seed):
    problem = network_of(case), case["x_train"], case["y_train"], case["noise"]
    fits = [first_order(*problem, seed=seed + run) for run in range(2)]
    fit, found = averaged(fits), averaged(each.predict(case["x_test"]) for each in fits)
    expected = case["first_order"]
    for name, source in (("mean", found), ("variance", found), ("log_evidence", fit)):
        error = np.hypot(getattr(source, f"{name}_se"), expected[f"{name}_se"])
        assert rms((getattr(source, name) - np.array(expected[name])) / error) < 3


@in_float64
def test_the_kernels_shift_acts_as_on_the_gaussian_process(monkeypatch):
    """It is too small a part for sampled tests to see. On the same neurons it is exact."""
    net, y = ww.MLP(2, 256, "erf", bias_variance=0.1), Y[:, 0]
    prior = response(net, np.vstack([X, X_TEST]))

    def process(share):
        kernel = prior.nngp + share * prior.nngp_shift
        train = kernel[:3, :3] + 0.1 * np.eye(3)
        gain = np.linalg.solve(train, kernel[:3, 3:]).T
        variance = np.diag(kernel[3:, 3:] - gain @ kernel[:3, 3:])
        return np.r_[gain @ y, variance, multivariate_normal(cov=train).logpdf(y)]

    def change():
        found = expansion.PosteriorExpansion(as_problem(net, X, y, 0.1), 0)
        mean, variance, _ = found.at(X_TEST, False)
        return np.r_[mean.value[:, 0], variance.value[:, 0], found.log_evidence().value]

    shifted = change()
    remove_shifts(monkeypatch, expansion)
    np.testing.assert_allclose(shifted - change(), (process(1) - process(-1)) / 2, rtol=0.01)


def test_the_error_falls_as_the_square_of_the_width(seed):
    widths, errors = np.array([16, 32, 64]), []
    for width in widths:
        net = ww.MLP(2, int(width), "linear")
        exact = ww.posterior(net, X, 2 * Y[:, 0], noise=0.3).log_evidence
        fits = (first_order(net, X, 2 * Y[:, 0], 0.3, effort=4, seed=seed + s) for s in range(3))
        errors.append(abs(averaged(fits).log_evidence - exact))
    assert np.polyfit(np.log(widths), np.log(errors), 1)[0] == pytest.approx(-2, abs=0.3)


def test_approaches_the_large_depth_limit(seed):
    gaps = []
    for depth in (2, 16):
        net = ww.ShapedMLP(depth, 20 * depth, psi=-1.0, eta=0.3)
        fits = [
            ww.posterior(net, X, Y, noise=0.1, method=m, seed=seed)
            for m in ("first-order", "large-depth")
        ]
        sampled, closed = (fit.predict(X_TEST).terms["first order"] for fit in fits)
        gaps.append(rms(sampled - closed) / rms(closed))
    assert gaps[1] < 0.1 < gaps[0]
    assert fits[0].expansion_parameter == pytest.approx(fits[1].expansion_parameter, rel=0.1)


def test_repeated_relu_rows_act_as_one_with_less_noise(seed):
    net, y = ww.MLP(2, 24, "relu", bias_variance=0.1), Y[:, 0]
    x_test = np.vstack([X_TEST, X[:1], -X[:1]])
    once = first_order(net, X, y, 0.1, seed=seed).predict(x_test)
    twice = first_order(
        net, np.vstack([X, X]), np.r_[y + 0.2, y - 0.2], 0.2, seed=seed + 1
    ).predict(x_test)
    assert rms((once.mean - twice.mean) / np.hypot(once.mean_se, twice.mean_se)) < 2.5
    assert (
        rms((once.variance - twice.variance) / np.hypot(once.variance_se, twice.variance_se)) < 2.5
    )
    assert rms(once.mean_se) < rms(once.terms["first order"]) / 5


def test_standard_errors_are_the_spread_over_seeds(seed):
    x, x_test = np.split(np.random.default_rng(0).normal(size=(60, 4)), [40])
    net = ww.MLP(2, 512, bias_variance=0.1)
    runs = [
        first_order(net, x, np.sin(x[:, 0]), 0.05, seed=seed + run, effort=0.1) for run in range(20)
    ]
    runs = [fit.predict(x_test) for fit in runs]
    for name in ("mean", "variance"):
        assert 0.7 < spread_over_errors(runs, name) < 1.4


def test_refuses_a_negative_variance_and_residual_connections():
    with pytest.raises(ww.OutOfRange, match="negative variance"):
        first_order(ww.MLP(2, 1, "linear"), X, 0 * Y[:, 0], 0.1).predict(X_TEST)
    with pytest.raises(ww.OutOfRange, match="residual"):
        first_order(ww.MLP(2, 64, residual=0.5), X, Y, 0.1)
