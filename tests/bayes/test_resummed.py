import pickle

import numpy as np
import pytest

import widthwise as ww
from tests.cases import each_case, load, network_of, true_error
from tests.margins import averaged, rms
from widthwise.bayes.corrected import Remainder, Resummed
from widthwise.bayes.evidence import log_evidence
from widthwise.bayes.problem import as_problem
from widthwise.core.arrays import in_float64
from widthwise.routes.route import as_demand

NARROW = next(case for case in load("posteriors") if case["name"] == "wine-relu-d2-w64-p32")
X, X_TEST = np.split(np.random.default_rng(0).normal(size=(320, 4)), [20])
Y = np.column_stack([np.sin(X[:, 0]), X[:, 1] * X[:, 2] / 2])
NET = ww.MLP(2, 512, bias_variance=0.1)


def posterior_of(case, **options):
    net = network_of(case).replace(width=options.pop("width", case["width"]))
    return ww.posterior(net, case["x_train"], case["y_train"], noise=case["noise"], **options)


@each_case("posteriors", lambda case: case != NARROW)
def test_matches_real_networks(case, seed):
    # With 300 rows, one run's sampling error is a third of the correction.
    fits = [posterior_of(case, seed=seed + run) for run in range(1 + len(case["x_train"]) // 100)]
    fit, found = averaged(fits), averaged(each.predict(case["x_test"]) for each in fits)
    real, limit = case["measured"], case["infinite"]
    assert {each.method for each in fits} == {"resummed"}

    def errors(mean, variance):
        shift = (np.array(mean) - real["mean"]) / np.sqrt(real["variance"])
        return np.array([rms(shift), rms(np.array(variance) / real["variance"] - 1)])

    left = errors(found.mean, found.variance)
    assert (left < 0.03).all() and (left < 2 * np.array(fits[0].error)).all()
    assert (left < errors(limit["mean"], limit["variance"]) / 2).all()
    if "log_evidence" in real:
        assert fit.log_evidence == pytest.approx(real["log_evidence"], abs=0.05)


@each_case("posteriors", lambda case: case["name"] == "diabetes-erf-d1-w32-p40")
@in_float64
def test_the_damping_and_the_tilt_each_bring_it_nearer_to_real_networks(case, monkeypatch, seed):
    problem = as_problem(network_of(case), case["x_train"], case["y_train"], case["noise"])
    remainder = Remainder(problem, seed)
    remainder.expansion.refine(as_demand(None, 0))

    def left():
        return sum(true_error(Resummed(remainder).predict(case["x_test"]), case["measured"]))

    with_both = left()
    with monkeypatch.context() as patch:
        patch.setattr("widthwise.bayes.corrected._DAMPING", 0)
        assert with_both < left()
    monkeypatch.setattr(remainder.expansion, "scale_slope", lambda: 0.0)
    assert with_both < left()


@pytest.mark.parametrize("options", [{"method": "resummed"}, {"budget": 0.01, "tolerance": 0.05}])
def test_a_refusal_names_a_width_that_works(options, seed):
    with pytest.raises(ww.OutOfRange, match=r"expansion parameter.*a width of") as refusal:
        posterior_of(NARROW, seed=seed, **options)
    assert (
        posterior_of(NARROW, width=refusal.value.width, seed=seed, **options).method == "resummed"
    )


def test_the_size_that_a_memory_refusal_names_fits(monkeypatch):
    monkeypatch.setattr("widthwise.core.limits.memory_limit", lambda: 8 * 36 * 100**2)
    with pytest.raises(ww.OutOfRange, match=r'"infinite".*at most 100 rows'):
        ww.posterior(NET, X_TEST, X_TEST[:, 0], noise=1.0, budget=0)
    assert ww.posterior(NET, X_TEST[:100], X_TEST[:100, 0], noise=1.0).method == "resummed"


def test_a_residual_refusal_does_not_advise_the_method_that_failed():
    with pytest.raises(ww.OutOfRange, match="residual") as refusal:
        ww.posterior(ww.MLP(2, 10**5, residual=0.5), X, Y, noise=0.1, budget=0)
    assert "auto" not in str(refusal.value)


def test_a_row_that_blows_up_is_not_handed_over():
    with pytest.raises(ww.OutOfRange, match="blows up"):
        ww.posterior(ww.ShapedMLP(8, 16, psi=1.0), 5 * X, Y, noise=0.1)


@in_float64
def test_a_deep_linear_network_leaves_no_remainder(seed):
    net = ww.MLP(2, [6, 10], "linear")
    remainders = [Remainder(as_problem(net, X, 4 * Y[:, 0], 4.0), seed + run) for run in range(2)]
    for remainder in remainders:
        remainder.expansion.refine(as_demand(None, 0))
    fits, exact = [*map(Resummed, remainders)], ww.posterior(net, X, 4 * Y[:, 0], noise=4.0)
    sampled, found = averaged(fits), averaged(fit.predict(X_TEST[:9]) for fit in fits)
    expected = exact.predict(X_TEST[:9])
    assert rms((found.mean - expected.mean) / found.mean_se) < 3
    assert rms((found.variance - expected.variance) / found.variance_se) < 3
    assert abs(sampled.log_evidence - exact.log_evidence) < 4 * sampled.log_evidence_se


def test_rows_are_independent_and_fits_pickle():
    fit = ww.posterior(NET, X, Y, noise=0.1)
    together = fit.predict(X_TEST)
    rows = [299, 7, 130]
    alone = pickle.loads(pickle.dumps(fit)).predict(X_TEST[rows], covariance=True)
    for name in ("mean", "variance", "mean_se"):
        np.testing.assert_allclose(getattr(alone, name), getattr(together, name)[rows], atol=1e-8)
    assert np.linalg.eigvalsh(alone.covariance.reshape(6, 6)).min() > 0
    assert ww.posterior(NET, X, Y, noise=0.1).log_evidence == fit.log_evidence


def test_without_noise_it_interpolates():
    found = ww.posterior(NET.replace(width=2048), X, Y, noise=0).predict(X)
    np.testing.assert_allclose(found.mean, Y, atol=1e-4)
    assert found.variance.max() < 1e-12


def test_the_targets_unit_does_not_matter(seed):
    unit = 1e30  # past float32
    plain = ww.posterior(NET, X, Y, noise=0.1, seed=seed).predict(X_TEST[:9])
    net = NET.replace(output_scale=unit)
    scaled = ww.posterior(net, X, unit * Y, noise=0.1 * unit**2, seed=seed).predict(X_TEST[:9])
    assert rms((scaled.mean / unit - plain.mean) / plain.mean_se) < 3


@pytest.mark.parametrize(
    ("x", "y", "noise"),
    [(X[:1], Y[:1], 0), (0 * X, Y, 0), (0 * X + 1, Y, 0.5), (X, 0 * Y, 0.1), (X, Y, 1e12)],
    ids=["one row", "zero inputs", "equal inputs", "zero targets", "all noise"],
)
def test_degenerate_data_stay_near_the_limit(x, y, noise, seed):
    net = ww.MLP(2, 4096)
    found = ww.posterior(net, x, y, noise=noise, seed=seed).predict(X_TEST[:9])
    limit = ww.posterior(net, x, y, noise=noise, method="infinite").predict(X_TEST[:9])
    np.testing.assert_allclose(found.mean, limit.mean, atol=2e-3)
    np.testing.assert_allclose(found.variance, limit.variance, rtol=0.01)


def test_the_quick_evidence_agrees_and_is_smooth(seed):
    quick, full = (f(NET, X, Y, noise=0.1, seed=seed) for f in (log_evidence, ww.posterior))
    assert quick.trusted
    assert abs(quick.value - full.log_evidence) < 4 * np.hypot(quick.error, full.log_evidence_se)
    nets = [NET.replace(bias_variance=variance) for variance in np.linspace(0.1, 0.104, 5)]
    values = [log_evidence(net, X, Y, noise=0.1, seed=seed).value for net in nets]
    assert abs(np.diff(values, 3)).max() < quick.error / 50
