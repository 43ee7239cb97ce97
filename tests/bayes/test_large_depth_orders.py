import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import cumulative_trapezoid

import widthwise as ww
from tests.bayes.diffusion_oracle import series_by_kicks
from tests.bayes.test_large_depth import NET, data
from tests.cases import each_case
from widthwise.bayes.large_depth import posterior as large_depth
from widthwise.bayes.large_depth.any_order import AnyOrder
from widthwise.bayes.large_depth.diffusion import ordered_strengths
from widthwise.prior.shaped.features import feature_map, feedback, strengths


def fit(net, x, y, noise, order):
    return ww.posterior(net, x, y, noise=noise, method="large-depth", order=order)


def figures(post, x_test):
    prediction = post.predict(x_test)
    return np.hstack([post.log_evidence, prediction.mean.ravel(), prediction.variance.ravel()])


def log_normal_limit(net, x, y, x_test, noise):
    """Without psi, one output is Gaussian with the kernel s K, and log s is Normal(-lam, 2 lam)."""
    lam, (z, weights) = strengths(net).lam0, np.polynomial.hermite_e.hermegauss(80)
    s = np.exp(np.sqrt(2 * lam) * z - lam)[:, None]
    train, test = feature_map(net, x), feature_map(net, x_test)
    values, vectors = np.linalg.eigh(train @ train.T)
    spread, y, cross = s * values + noise, y @ vectors, test @ train.T @ vectors
    log_z = -np.sum(y**2 / spread + np.log(2 * np.pi * spread), axis=1) / 2
    weights = weights / weights.sum() * np.exp(log_z - log_z.max())
    means = s * y / spread @ cross.T
    variances = s * np.vecdot(test, test) - s**2 / spread @ cross.T**2
    mean = np.average(means, 0, weights)
    variance = np.average(variances + (means - mean) ** 2, 0, weights)
    return np.hstack([log_z.max() + np.log(weights.sum()), mean, variance])


@each_case("second_order")
def test_matches_the_reference(case):
    net = ww.ShapedMLP(10, 200, case["psi"], case["eta"])
    fits = [fit(net, case["x_train"], case["y_train"], case["noise"], k) for k in range(4)]
    terms = np.diff([figures(each, case["x_test"]) for each in fits[:3]], axis=0, prepend=0)
    expected = np.transpose([*case["coefficients"].values()]) * 0.05 ** np.arange(3)[:, None]
    assert_allclose(terms, expected, rtol=1e-9)
    for post in fits[2:]:
        means = [*post.predict(case["x_test"]).terms.values()]
        assert_allclose(post.evidence_series[:3], expected[:, 0], rtol=1e-9)
        assert_allclose(np.ravel(means)[:3], expected[:, 1], rtol=1e-9)


@pytest.mark.parametrize(
    ("rows", "order", "width"), [*((1, k, 1000) for k in range(5)), (3, 3, 1000), (200, 2, 50_000)]
)
def test_what_an_order_leaves_of_a_linear_network_is_of_the_next(rows, order, width):
    x, y, x_test = data(rows=rows, features=rows + 5)
    left = []
    for net in (ww.ShapedMLP(4, each, eta=0.2) for each in (width, 2 * width)):
        exact = log_normal_limit(net, x, y, x_test[:1], 0.1)
        left.append(figures(fit(net, x, y, 0.1, order), x_test[:1]) - exact)
    assert_allclose(np.log2(left[0] / left[1]), order + 1, atol=0.1)


@pytest.mark.parametrize(
    ("order", "rows", "features", "nodes"), [(2, 8, 2, 8), (2, 200, 3, 8), (3, 2, 2, 5)]
)
def test_matches_the_diffusion_of_a_nonlinear_network(order, rows, features, nodes):
    net = ww.ShapedMLP(10, 10_000, psi=-0.3, eta=0.2)
    x, y, x_test = data(rows, features, outputs=(2,))
    y, x_test = y + np.sin(x[:, :2]), x_test[:2]
    expected = series_by_kicks(net, x, y, x_test, 0.3, order, nodes)
    last, before = (figures(fit(net, x, y, 0.3, k), x_test) for k in (order, order - 1))
    assert_allclose(last - before, np.hstack([each[-1].ravel() for each in expected]), rtol=1e-5)


def test_unequal_widths_weight_the_times():
    share = (np.arange(40_000) + 0.5) / 40_000
    rates = feedback(NET, share) ** np.arange(3)[:, None] * 4 / np.repeat(NET.width[::-1], 10_000)
    inner = np.ones((1, len(share)))
    for found in ordered_strengths(NET, 3):
        inner = cumulative_trapezoid((inner[:, None] * rates).reshape(-1, 40_000), share, initial=0)
        assert_allclose(found, inner[:, -1], rtol=1e-3)
    assert_allclose(ordered_strengths(NET, 3)[0], strengths(NET))


@pytest.mark.parametrize(("psi", "features", "noise"), [(-0.8, 7, 0.0), (0.0, 2, 0.1)])
def test_diagrams_and_polynomials_agree_on_the_joint_moments(monkeypatch, psi, features, noise):
    x, y, x_test = data(3, features, outputs=(2,))

    def second_order():
        first, second = (fit(NET.replace(psi=psi), x, y, noise, order) for order in (1, 2))
        less, more = (each.predict(x_test, covariance=True) for each in (first, second))
        return second.log_evidence, second.error, more.mean, more.covariance - less.covariance

    by_diagrams = second_order()
    monkeypatch.setattr(large_depth, "SecondOrder", AnyOrder)
    for one, other in zip(by_diagrams, second_order(), strict=True):
        assert_allclose(one, other, rtol=1e-7)


@pytest.mark.parametrize(("order", "term"), [(0, 1), (2, 2), (3, 3)])
def test_the_error_is_the_last_term_at_left_out_rows(order, term):
    """Its slope and curvature in a target are the changes in that row's mean and variance."""
    x, y, _ = data(rows=1)
    deviation, step = np.linalg.norm(feature_map(NET, x)), 1e-3
    below, at, above = (
        fit(NET, x, y + each * step * deviation, 0.0, term).evidence_series[term]
        for each in (-1, 0, 1)
    )
    expected = (above - below) / (2 * step), (above - 2 * at + below) / step**2
    assert_allclose(fit(NET, x, y, 0.0, order).error, np.abs(expected), rtol=1e-4)


@pytest.mark.parametrize("order", [2, 3])
def test_higher_orders_keep_the_habits_of_the_first(order):
    x, y, x_test = data(rows=2)
    post = pickle.loads(pickle.dumps(fit(NET, x, y, 0.0, order)))
    together = post.predict(np.vstack([x_test[:1], x, 0 * x[:1]]))
    assert_allclose(together.mean[1:], [*y, 0], atol=1e-12)
    assert_allclose(together.variance[1:], 0, atol=1e-12)
    scaled = fit(NET.replace(output_scale=30.0), [*x, -x[0]], 30 * np.append(y, -y[0]), 0.0, order)
    alone = scaled.predict(x_test[:1])
    assert_allclose(
        [alone.mean / 30, alone.variance / 900], [together.mean[:1], together.variance[:1]]
    )
    assert post.sample(x_test[:2], 5).shape == (5, 2)


def test_rounding_spoils_no_answer_for_nearly_dependent_rows():
    x, _, x_test = data(features=2)
    net, y = ww.ShapedMLP(4, 4000), x[:, 0] / 2
    exact = log_normal_limit(net, x, y, x_test, 1e-5)
    assert_allclose(figures(fit(net, x, y, 1e-5, 3), x_test), exact, rtol=1e-8)
    for order in (2, 3):
        with pytest.raises(ww.OutOfRange, match=f"rounding spoils order {order}"):
            fit(net.replace(psi=-0.3), x[:4], 0 * y[:4], 1e-8, order)


def test_order_zero_is_the_limit_even_where_first_order_has_no_value():
    x, y, x_test = data(rows=9, features=3)
    post, limit = fit(NET, x, y, 0.0, 0), fit(NET.replace(width=None), x, y, 0.0, 7)
    assert_allclose(figures(post, x_test), figures(limit, x_test))
    assert np.isnan(post.error).all() and limit.error == (0, 0)


def test_errors_name_their_cause_and_the_size_that_fits():
    x, y, _ = data(rows=501)
    with pytest.raises(ww.InvalidInput, match='order is for method="large-depth"'):
        ww.posterior(NET, x, y, noise=0.1, order=1)
    for order in (-1, 1.5, True):
        with pytest.raises(ww.InvalidInput, match="order must be a whole number"):
            fit(NET, x, y, 0.1, order)
    with pytest.raises(ww.OutOfRange, match=r"at most 500 training rows.*order=1"):
        fit(NET, x, y, 0.1, 2)
    with pytest.raises(ww.OutOfRange, match=r"at most 6 training rows.*order=2"):
        fit(NET, x[:7], y[:7], 0.1, 3)
    with pytest.raises(ww.OutOfRange, match=r"even for one row.*order=12"):
        fit(NET, x[:1], y[:1], 0.1, 10**9)
    for order in (2, 3):
        with pytest.raises(ww.OutOfRange, match=r"at most [\d,]+ test rows"):
            fit(NET, x[:2], y[:2], 0.1, order).sample(np.tile(x, (7, 1)))
    with pytest.raises(ww.OutOfRange, match="linearly dependent"):
        fit(NET, x[:9], y[:9], 0.0, 2)
    with pytest.raises(ww.OutOfRange, match="overflows"):
        fit(NET, x[:2], 1e60 * y[:2], 0.1, 3)
