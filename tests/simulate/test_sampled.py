import functools
import pickle

import jax
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import widthwise as ww
from tests.cases import each_case, load, network_of
from tests.simulate import plain
from widthwise import simulate
from widthwise.simulate.sampling import marginal, sampled
from widthwise.simulate.sampling.diagnostics import mixing, standard_error
from widthwise.simulate.sampling.target import Target

LINEAR = load("deep_linear")[0]
NET, (X, Y, X_TEST) = network_of(LINEAR), plain.data_of(LINEAR)


@pytest.fixture(scope="module")
def linear_fit(seed):
    return simulate.posterior(NET, X, Y, noise=LINEAR["noise"], draws=2000, seed=seed)


@each_case("posteriors", lambda case: case["width"] <= 64)
def test_reference_posteriors(case, seed):
    x, y, x_test = plain.data_of(case)
    # One hidden layer is cheap, and so near infinite width that it takes more draws to tell.
    options = {"noise": case["noise"], "draws": 4000 if case["depth"] == 1 else 1000, "seed": seed}
    prediction = simulate.posterior(network_of(case), x, y, **options).predict(x_test)
    plain.assert_agrees(prediction, case["measured"])
    assert np.abs(plain.scores(prediction, case["infinite"])).max() > 5


def test_the_exact_deep_linear_posterior_and_evidence(linear_fit):
    fit = linear_fit
    plain.assert_agrees(fit.predict(X_TEST), LINEAR)
    assert abs(fit.log_evidence - LINEAR["log_evidence"]) < 4 * fit.log_evidence_se < 0.08


def test_against_importance_sampling_from_the_prior(seed):
    """Wide layers, more features than rows, a residual, two outputs and a repeated row."""
    net = ww.MLP(2, 16, "tanh", bias_variance=0.1, residual=0.5, output_scale=0.4)
    x, y, x_test = plain.table(3, features=6, outputs=2)
    x, y, noise = x[[0, 1, 2, 0]], np.r_[y, y[:1] + 0.2], 0.1
    kernels = (
        0.4**2 * simulate.prior(net, np.r_[x, x_test], networks=80_000, seed=seed).kernels[:, -1]
    )
    train = kernels[:, :4, :4] + noise * np.eye(4)
    gains = np.linalg.solve(train, kernels[:, :4, 4:]).mT
    logs = -np.sum(y * np.linalg.solve(train, y), axis=(1, 2)) / 2
    logs -= np.linalg.slogdet(2 * np.pi * train)[1]
    weights, means = np.exp(logs - logsumexp(logs)), (gains @ y).reshape(-1, 6)
    conditional = kernels[:, 4:, 4:] - gains @ kernels[:, :4, 4:]
    within = np.tensordot(weights, conditional, 1)
    covariance = np.kron(within, np.eye(2)) + np.cov(means.T, aweights=weights)

    fit = simulate.posterior(net, x, y, noise=noise, draws=3000, seed=seed)
    prediction = fit.predict(x_test, covariance=True)
    truth = {"mean": weights @ means, "variance": np.diag(covariance)}
    each = np.einsum("naa->na", conditional).repeat(2, axis=1) + (means - truth["mean"]) ** 2
    for name, values in ("mean", means), ("variance", each):
        truth[f"{name}_se"] = np.sqrt(weights**2 @ (values - truth[name]) ** 2)
    plain.assert_agrees(prediction, {name: a.reshape(3, 2) for name, a in truth.items()})
    unweighted = (means.mean(axis=0) - truth["mean"]) / prediction.mean_se.ravel()
    assert np.abs(unweighted).max() > 5  # so the data do move the hidden layers
    error = 4 * prediction.variance_se.max()
    np.testing.assert_allclose(prediction.covariance.reshape(6, 6), covariance, atol=error)
    error = np.hypot(fit.log_evidence_se, np.linalg.norm(weights - weights.mean()))
    assert abs(fit.log_evidence - logsumexp(logs) + np.log(len(logs))) < 4 * error < 0.15
    np.testing.assert_allclose(fit.predict(x_test[2:]).variance, prediction.variance[2:], rtol=1e-9)


@pytest.mark.parametrize("widths", [(40, 12), (5, 3)])
def test_the_likelihood_and_its_force(widths):
    x, y, _ = plain.table(6, outputs=2)
    target = Target(ww.MLP(2, widths, "erf", bias_variance=0.1), x, y, 0.3)
    position = target.position(np.random.default_rng(0).normal(size=target.size))

    @jax.jit
    def both(at):
        arguments = target.data, at
        automatic = jax.value_and_grad(marginal.log_likelihood, 1)(*arguments)
        return *automatic, marginal.force(*arguments), marginal.features(*arguments)[:6]

    with jax.enable_x64(True):
        value, gradient, force, features = jax.device_get(both(position))
    density = multivariate_normal(cov=features @ features.T + 0.3 * np.eye(6))
    assert value + target.constant == pytest.approx(density.logpdf(y.T).sum())
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-9), force, gradient)


def test_without_noise_the_span_is_fitted_exactly(seed):
    x, y = np.r_[X, X[:1] + X[1:2], X[:1]], np.r_[Y, 0.3, Y[0] + 0.4]
    fit = simulate.posterior(NET, x, y, noise=0, seed=seed)
    at_rows = fit.predict(x)
    np.testing.assert_allclose(at_rows.mean, x @ np.linalg.lstsq(x, y)[0], atol=1e-8)
    assert at_rows.variance.max() < 1e-10
    # A linear network's mean is the minimum-norm fit at any width.
    elsewhere = fit.predict(X_TEST)
    assert (
        np.abs(elsewhere.mean - X_TEST @ np.linalg.lstsq(x, y)[0]) < 4 * elsewhere.mean_se
    ).all()
    with pytest.raises(ww.OutOfRange, match="give some noise"):
        simulate.posterior(ww.MLP(1, 2, "tanh"), X, Y, noise=0)


def test_draws_that_are_not_kept_give_the_same_numbers(monkeypatch, linear_fit, seed):
    expected = linear_fit.predict(X_TEST)
    monkeypatch.setattr(sampled, "KEPT_BYTES", 2e5)
    monkeypatch.setattr(sampled, "_CHECKED_DRAWS", 512)  # so that both fits judge mixing alike
    fit = simulate.posterior(NET, X, Y, noise=LINEAR["noise"], draws=2000, seed=seed)
    assert len(pickle.dumps(fit)) < len(pickle.dumps(linear_fit)) / 5
    assert np.array_equal(pickle.loads(pickle.dumps(fit)).predict(X_TEST).mean, expected.mean)


def test_chains_that_do_not_mix_are_an_error(monkeypatch):
    with pytest.raises(ww.OutOfRange, match="mix"):
        simulate.posterior(NET, X, 1e9 * Y, noise=0.1)
    with pytest.raises(ww.OutOfRange, match="budget"):
        simulate.posterior(NET, X, Y, noise=0.1, draws=10**6, budget=5)
    # Chains that barely move, as they do in a stiff posterior.
    monkeypatch.setattr("widthwise.simulate.sampling.hamiltonian._ANGLES", (0.01, 0.02))
    with pytest.raises(ww.OutOfRange, match=r"not mixed \(R-hat"):
        simulate.posterior(NET, X, Y, noise=0.1, draws=250)


def test_the_evidence_keeps_to_the_budget(monkeypatch):
    monkeypatch.setattr(sampled, "_EVIDENCE_BUDGETS", 1e-4)
    fit = simulate.posterior(NET, X, Y, noise=0.1, budget=10)
    with pytest.raises(ww.OutOfRange, match=r"evidence.*budget"):
        _ = fit.log_evidence


def test_diagnostics_on_a_known_autoregression(seed):
    series = np.random.default_rng(seed).normal(size=(4, 4096, 256))
    for index in range(1, 4096):
        series[:, index] = 0.9 * series[:, index - 1] + 0.19**0.5 * series[:, index]
    quarters = np.concatenate(np.split(series, 4, axis=1), axis=2)
    errors = standard_error(quarters.reshape(4, 32, 32, -1).mean(axis=2))
    assert np.mean(errors**2) == pytest.approx(19 / 4096, rel=0.2)
    assert mixing(series[..., :3])[0] < 1.05
    assert mixing(series[..., :3] + np.array([0, 0, 0, 1])[:, None, None])[0] > 1.05
