import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import widthwise as ww
from tests.cases import each_case, network_of
from widthwise.bayes.scale import scale_posterior

X, X_TEST = np.split(np.random.default_rng(0).normal(size=(7, 6)), [4])
Y = np.array([1.0, -2.0, 0.5, 1.5])


@each_case("deep_linear")
def test_matches_the_reference(case):
    fit = ww.posterior(network_of(case), case["x_train"], case["y_train"], noise=case["noise"])
    found = fit.predict(case["x_test"])
    assert fit.method == "resummed"
    assert fit.log_evidence == pytest.approx(case["log_evidence"], abs=1e-8)
    np.testing.assert_allclose(found.mean, case["mean"], rtol=1e-8)
    np.testing.assert_allclose(found.variance, case["variance"], rtol=1e-8)


@given(
    st.lists(st.sampled_from([1, 2, 3, 17, 1000, 10**7, 10**13]), min_size=1, max_size=4),
    st.sampled_from([1, 5, 400]),
    st.sampled_from([0, 1, 3, 200]),
)
def test_the_scale_has_the_moments_of_a_chi_squared_product(widths, repeats, power):
    expected = repeats * np.log1p(2 * np.arange(power)[:, None] / widths).sum()
    found = scale_posterior(widths * repeats, lambda log_scales: power * log_scales)
    assert found.log_evidence == pytest.approx(expected, abs=1e-4, rel=1e-9)


@pytest.mark.parametrize("width", [1, 5])
def test_one_layer_is_a_chi_squared_mixture(width):
    kernel = np.vstack([X, X_TEST]) @ np.vstack([X, X_TEST]).T / 6

    def weighted(root):
        scaled = root**2 * kernel
        train = scaled[:4, :4] + 0.2 * np.eye(4)
        gain = np.linalg.solve(train, scaled[:4, 4:]).T
        second = scaled[4:, 4:] - gain @ scaled[:4, 4:] + np.outer(gain @ Y, gain @ Y)
        prior = stats.chi.pdf(root, width, scale=width**-0.5)
        return (
            prior * stats.multivariate_normal.pdf(Y, cov=train) * np.r_[1, gain @ Y, second.ravel()]
        )

    evidence, mean, second = np.split(integrate.quad_vec(weighted, 0, 12)[0], [1, 4])
    mean = mean / evidence
    fit = ww.posterior(ww.MLP(1, width, "linear"), X, Y, noise=0.2)
    found = fit.predict(X_TEST, covariance=True)
    assert fit.log_evidence == pytest.approx(np.log(evidence[0]), abs=1e-7)
    np.testing.assert_allclose(found.mean, mean, rtol=1e-6)
    expected = second.reshape(3, 3) / evidence - np.outer(mean, mean)
    np.testing.assert_allclose(found.covariance, expected, rtol=1e-6)


def test_unequal_widths_match_real_networks(seed):
    net = ww.ShapedMLP(3, [2, 9, 4], eta=0.4, output_scale=1.5)
    kernels = 1.5**2 * ww.simulate.prior(net, X, networks=20_000, seed=seed).kernels[
        :, -1
    ] + 0.5 * np.eye(4)
    likelihoods = np.exp(-np.linalg.solve(kernels, Y) @ Y / 2) / np.sqrt(
        np.linalg.det(2 * np.pi * kernels)
    )
    error = stats.sem(likelihoods) / likelihoods.mean()
    found, infinite = (
        ww.posterior(net, X, Y, noise=0.5, method=method).log_evidence - np.log(likelihoods.mean())
        for method in ("auto", "infinite")
    )
    assert abs(found) < 4 * error < abs(infinite) / 2


@pytest.mark.parametrize("size", [1e-100, 1e-6, 1e6, 1e100])
def test_extreme_targets_are_interpolated(size):
    fit = ww.posterior(ww.MLP(3, 2, "linear"), X, size * Y, noise=0)
    assert np.isfinite(fit.log_evidence)
    np.testing.assert_allclose(fit.predict(X).mean, size * Y)


def test_many_rows_need_no_kernel_matrix(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(100_000, 3))
    fit = ww.posterior(ww.MLP(4, 8, "linear"), x, x @ [1, 2, 3] + rng.normal(size=len(x)), noise=1)
    found = fit.predict(np.eye(3))
    np.testing.assert_allclose(found.mean, [1, 2, 3], atol=0.015)
    np.testing.assert_allclose(found.variance, 1 / len(x), rtol=0.03)


def test_an_infinite_evidence_is_refused():
    with pytest.raises(ww.OutOfRange, match="add noise"):
        ww.posterior(ww.MLP(2, 2, "linear"), X, 0 * Y, noise=0)
