import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import widthwise as ww
from tests.cases import each_case, network_of
from widthwise.core.arrays import in_float64
from widthwise.prior.shaped.features import feature_map, strengths

NET = ww.ShapedMLP(4, (300, 500, 200, 900), psi=-0.8, eta=0.3)


def fit(net, x, y, noise):
    return ww.posterior(net, x, y, noise=noise, method="large-depth")


def data(rows=5, features=7, outputs=(), seed=0):
    rng = np.random.default_rng(seed)
    return (
        rng.normal(size=(rows, features)),
        0.5 * rng.normal(size=(rows, *outputs)),
        rng.normal(size=(3, features)),
    )


@jax.jit
def oracle(kernel, y, noise, lam, source):
    """log E[likelihood exp(source.f)] at first order, from E dK and Cov(dK) by autodiff."""
    rows, (lam0, lam1, lam2) = len(y), lam

    def log_h(k):
        k = (k + k.T) / 2
        train, cross = k[:rows, :rows] + noise * jnp.eye(rows), k[:rows, rows:]
        shifted = y - cross @ source
        return (
            jnp.vdot(source, k[rows:, rows:] @ source)
            - jnp.vdot(shifted, jnp.linalg.solve(train, shifted))
            - y.shape[1] * jnp.linalg.slogdet(2 * jnp.pi * train)[1]
        ) / 2

    m = 2 * lam1 * jnp.diag(kernel) + 3 * lam2 * jnp.diag(kernel) ** 2
    shift = kernel * (m[:, None] + m) + 2 * lam2 * kernel**3
    ab, cd = kernel[:, :, None, None], kernel[None, None]
    ac, ad = kernel[:, None, :, None], kernel[:, None, None, :]
    bc, bd = kernel[None, :, :, None], kernel[None, :, None, :]
    cov = (
        lam0 * (ac * bd + ad * bc)
        + 2 * lam1 * (ab * (ac * ad + bc * bd) + cd * (ac * bc + ad * bd))
        + 2 * lam2 * ab * cd * (ac**2 + ad**2 + bc**2 + bd**2)
    )
    gradient = jax.grad(log_h)(kernel)
    curvature = jax.hessian(log_h)(kernel) + jnp.tensordot(gradient, gradient, 0)
    return log_h(kernel) + jnp.vdot(gradient, shift) + jnp.vdot(curvature, cov) / 2


@in_float64
def cumulants_along(direction, net, x, y, x_test, noise):
    """The log evidence, then four cumulants of direction.f: the oracle is quartic in it."""
    features = feature_map(net, np.vstack([x, x_test]))
    steps = np.arange(-2.0, 3.0)
    values = [oracle(features @ features.T, y, noise, strengths(net), s * direction) for s in steps]
    return np.polynomial.polynomial.polyfit(steps, values, 4) * [1, 1, 2, 6, 24]


@each_case("shaped")
@pytest.mark.parametrize("order", ["infinite", "first_order"])
def test_matches_the_reference(case, order):
    net = network_of(case).replace(width=case["width"] if order == "first_order" else None)
    post = fit(net, case["x_train"], case["y_train"], case["noise"])
    prediction = post.predict(case["x_test"])
    assert_allclose(post.log_evidence, case[order]["log_evidence"], rtol=1e-8)
    assert_allclose(prediction.mean, case[order]["mean"], rtol=1e-8)
    assert_allclose(prediction.variance, case[order]["variance"], rtol=1e-8)
    assert (post.expansion_parameter > 0) == (order == "first_order")


@given(st.integers(0, 999), st.sampled_from([(7, 0.0), (7, 0.1), (2, 0.05)]))
def test_joint_moments_of_several_outputs_match_autodiff(seed, setting):
    features, noise = setting
    x, y, x_test = data(features=features, outputs=(3,), seed=seed)
    net = NET.replace(width=[100 * width for width in NET.width])
    direction = np.random.default_rng(seed).normal(size=(3, 3))

    def figures(net):
        post = fit(net, x, y, noise)
        prediction = post.predict(x_test, covariance=True)
        spread = np.einsum("so,sotp,tp", direction, prediction.covariance, direction)
        return np.array([post.log_evidence, np.vdot(direction, prediction.mean), spread])

    limit = figures(net.replace(width=None))
    expected = cumulants_along(direction, net, x, y, x_test, noise)[:3]
    assert_allclose(figures(net) - limit, expected - limit, rtol=1e-5, atol=1e-10)


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_third_and_fourth_cumulants_match_autodiff(noise):
    x, y, x_test = data(outputs=(3,))
    direction = np.zeros((3, 3))
    direction[1, 2] = 1.0
    third, fourth = fit(NET, x, y, noise).higher_cumulants(x_test)
    expected = cumulants_along(direction, NET, x, y, x_test, noise)[3:]
    assert_allclose([third[1, 2], fourth[1, 2]], expected, rtol=1e-6)


def test_expansion_parameter_is_the_change_in_left_out_predictions():
    x, y, _ = data()
    narrow, wide = (fit(NET.replace(width=width), x, y, 0.1) for width in (100, 1000))
    assert_allclose(narrow.expansion_parameter, 10 * wide.expansion_parameter)
    # Without noise or nonlinearity, only variances move: by lam0 (y.K^-1 y - rows - 2 + 2 z^2).
    post = fit(ww.ShapedMLP(4, 400), x, y, 0.0)
    precision = np.linalg.inv(x @ x.T / 7)
    z = precision @ y / np.sqrt(np.diag(precision))
    tilt = y @ precision @ y - 5 - 2
    expected = 0.01 * np.sqrt(np.mean((z * tilt) ** 2 + (tilt + 2 * z**2) ** 2))
    assert_allclose(post.expansion_parameter, expected)


def test_output_scale_only_changes_the_units():
    x, y, x_test = data()
    plain, scaled = fit(NET, x, y, 0.1), fit(NET.replace(output_scale=30.0), x, 30 * y, 90.0)
    assert_allclose(scaled.log_evidence, plain.log_evidence - 5 * np.log(30))
    assert_allclose(scaled.expansion_parameter, plain.expansion_parameter)
    assert_allclose(scaled.predict(x_test).mean, 30 * plain.predict(x_test).mean)
    assert_allclose(scaled.predict(x_test).variance, 900 * plain.predict(x_test).variance)


def test_without_noise_it_interpolates_and_survives_pickling():
    x, y, _ = data(rows=20, features=30)
    prediction = pickle.loads(pickle.dumps(fit(NET, x, y, 0.0))).predict(x)
    assert_allclose(prediction.mean, y, atol=1e-10)
    assert_allclose(prediction.variance, 0, atol=1e-12)


@pytest.mark.parametrize("factor", [1.0, -1.0, 0.0], ids=["repeated", "opposite", "zero"])
def test_a_row_that_says_nothing_new_changes_nothing(factor):
    x, y, x_test = data()
    more = fit(NET, np.vstack([x, factor * x[:1]]), np.append(y, factor * y[0]), 0.0)
    expected, actual = fit(NET, x, y, 0.0).predict(x_test), more.predict(x_test)
    assert_allclose(actual.mean, expected.mean)
    assert_allclose(actual.variance, expected.variance)


def test_dependent_rows_without_noise_need_a_linear_network():
    x, y, x_test = data(rows=9, features=3)
    with pytest.raises(ww.OutOfRange, match=r"linearly dependent.*add noise"):
        fit(NET, x, y, 0.0)
    prediction = fit(NET.replace(psi=0.0), x, y, 0.0).predict(x_test)
    assert_allclose(prediction.mean, x_test @ np.linalg.lstsq(x, y)[0])
    assert_allclose(prediction.variance, 0, atol=1e-12)


def test_errors_name_their_cause():
    x, y, x_test = data()
    with pytest.raises(ww.InvalidInput, match="ShapedMLP"):
        fit(ww.MLP(2, 10, "linear"), x, y, 0.1)
    with pytest.raises(ww.OutOfRange, match="of x blows up"):
        fit(NET.replace(psi=2.0), x, y, 0.1)
    with pytest.raises(ww.OutOfRange, match=r"of x_test blows up.*more than 100\."):
        ramp = np.outer(np.linspace(0, 1000, 2000), np.ones(7))
        fit(NET.replace(psi=0.005, eta=0.0), x, y, 0.1).predict(ramp)
    with pytest.raises(ww.OutOfRange, match="negative variance"):
        fit(ww.ShapedMLP(50, 10), x, 0 * y, 0.0).predict(x_test)
    with pytest.raises(ww.OutOfRange, match="overflows"):
        fit(NET, x, 1e120 * y, 0.1)
    with pytest.raises(ww.OutOfRange, match="rows fit"):
        fit(NET, np.ones((10**6, 1)), np.ones(10**6), 0.1)


def test_the_correction_is_that_of_real_networks(seed):
    """Prior draws weighted by their likelihood, less the Gaussian process of the same depth."""
    net, noise = ww.ShapedMLP(20, 400, psi=-1.0, eta=0.3), 0.1
    x, y, x_test = data(rows=3)
    y, x_test = np.array([1.5, -1.7, 1.1]), 0.4 * x[1:2] - 0.2 * x_test[:1]
    kernels = ww.simulate.prior(net, np.vstack([x, x_test]), networks=12_000, seed=seed).kernels[
        :, -1
    ]
    train, cross = kernels[:, :3, :3] + noise * np.eye(3), kernels[:, :3, 3]
    solved, weights = (np.linalg.solve(train, v[..., None])[..., 0] for v in (cross, y))
    likelihood = np.exp(-weights @ y / 2) / np.sqrt(np.linalg.det(2 * np.pi * train))
    mean, variance = solved @ y, kernels[:, 3, 3] - np.vecdot(solved, cross)
    tilt = likelihood / likelihood.mean()
    centre = np.mean(tilt * mean)
    spread = variance + (mean - centre) ** 2
    real = np.array([np.log(likelihood.mean()), centre, np.mean(tilt * spread)])
    influences = [tilt, tilt * (mean - centre), tilt * (spread - real[2])]
    error = np.std(influences, axis=1) / np.sqrt(len(tilt))

    def figures(post):
        prediction = post.predict(x_test)
        return np.array([post.log_evidence, prediction.mean[0], prediction.variance[0]])

    measured = real - figures(ww.posterior(net, x, y, noise=noise, method="infinite"))
    predicted = figures(fit(net, x, y, noise)) - figures(fit(net.replace(width=None), x, y, noise))
    left_out = (1 / 20 + 20 / 400) * np.abs(predicted)  # of order 1/depth and depth/width
    allowed = 3 * error * np.sqrt(len(tilt) / 8000) + left_out  # the further networks are margin
    assert (np.abs(measured - predicted) < allowed).all()
    assert (np.abs(measured) > 6 * error).all()
