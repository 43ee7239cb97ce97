import jax
import jax.numpy as jnp
import numpy as np
import pytest

import widthwise as ww
from tests.prior.whole_covariance import plain_kernels
from widthwise.core.arrays import in_float64
from widthwise.layers import AvgPool, Conv, Dense, Flatten

X = np.array([[0.5, -1.0], [0.5, -1.0], [0.3, 0.8], [0.0, 0.0]])
Y = np.array([[0.2, 1.0], [0.4, 0.9], [-1.0, 0.1], [0.3, -0.6]])


def central_difference(function, point, step=1e-6):
    moves = step * np.eye(point.size).reshape(-1, *point.shape)
    changes = [function(point + move) - function(point - move) for move in moves]
    return np.reshape(changes, point.shape) / (2 * step)


@pytest.mark.parametrize("activation", ["relu", "tanh", lambda z: z / jnp.sqrt(4 + z**2)])
@in_float64
def test_the_evidence_and_its_gradients_match_the_checked_interface(activation):
    net = ww.MLP(2, None, activation, weight_variance=1.0, bias_variance=0.0)

    def traced(x, variances):
        return ww.traceable.log_evidence(
            net, x, Y, noise=0.1, weight_variance=variances[0], bias_variance=variances[1]
        )

    def checked(x, variances):
        changed = net.replace(weight_variance=variances[0], bias_variance=variances[1])
        return ww.posterior(changed, x, Y, noise=0.1).log_evidence

    variances = np.array([1.4, 0.2])
    value, (in_x, in_variances) = jax.jit(jax.value_and_grad(traced, (0, 1)))(X, variances)
    assert value == pytest.approx(checked(X, variances), rel=1e-10)
    expected = central_difference(lambda x: checked(x, variances), X)
    np.testing.assert_allclose(in_x, expected, atol=1e-6)
    expected = central_difference(lambda v: checked(X, v), variances)
    np.testing.assert_allclose(in_variances, expected, atol=1e-6)


@in_float64
def test_relus_ntk_has_the_right_gradient_on_the_diagonal_and_at_equal_rows():
    net = ww.MLP(2, None, "relu", bias_variance=0.1)
    found = jax.grad(lambda x: ww.traceable.kernels(net, x).ntk.sum())(X)
    # Equal rows sit on a symmetric kink, whose two sides a central difference averages.
    expected = central_difference(lambda x: ww.kernels(net, x).ntk.sum(), X, step=1e-4)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_it_maps_over_variances_in_the_callers_float32():
    net, variances = ww.MLP(2, None, "gelu", bias_rate=0.5), jnp.array([0.5, 2.0])
    found = jax.vmap(
        lambda v: ww.traceable.kernels(net, X, X[1:], weight_variance=v, bias_variance=v).ntk
    )(variances)
    assert found.dtype == jnp.float32
    for kernel, v in zip(found, variances.tolist(), strict=True):
        expected = ww.kernels(net.replace(weight_variance=v, bias_variance=v), X, X[1:]).ntk
        np.testing.assert_allclose(kernel, expected, rtol=1e-5)


def test_mismatched_shapes_are_named():
    with pytest.raises(ww.InvalidInput, match="equal features"):
        ww.traceable.kernels(ww.MLP(1), X, X[:, :1])
    with pytest.raises(ww.InvalidInput, match="x has 4 rows"):
        ww.traceable.log_evidence(ww.MLP(1), X, Y[:2], noise=0.1)


def test_float32_callers_get_the_evidence_of_close_rows_with_little_noise():
    net, x = ww.MLP(2, bias_variance=0.1), np.linspace(0, 1, 100, dtype=np.float32)[:, None]
    y, variances = np.sin(x[:, 0]), np.array([1.5, 2.0])

    def traced(variance):
        return ww.traceable.log_evidence(net, x, y, noise=1e-6, weight_variance=variance)

    def checked(variance):
        return ww.log_evidence(net.replace(weight_variance=variance.item()), x, y, noise=1e-6).value

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(traced)))(variances)
    assert values.dtype == slopes.dtype == jnp.float32
    np.testing.assert_allclose(values, [checked(each) for each in variances], rtol=1e-6)
    expected = [central_difference(checked, each, step=1e-3) for each in variances]
    np.testing.assert_allclose(slopes, expected, rtol=1e-4)


@in_float64
def test_a_convolutional_kernel_and_its_gradients_match_the_whole_covariance():
    x = np.random.default_rng(0).standard_normal((3, 4, 1))
    x[2] = x[0]

    def network(variance=None):
        weights = {"weight_variance": variance, "bias_variance": 0.1}
        return ww.Network(Conv(**weights), "erf", AvgPool(), Flatten(), Dense(**weights))

    def traced(x, variance):
        return ww.traceable.kernels(network(), x, weight_variance=variance).ntk.sum()

    def plain(x, variance):
        return plain_kernels(network(variance.item()), x)[1].sum()

    variance = np.array(1.4)
    value, (in_x, in_variance) = jax.jit(jax.value_and_grad(traced, (0, 1)))(x, variance)
    assert value == pytest.approx(plain(x, variance), rel=1e-12)
    np.testing.assert_allclose(in_x, central_difference(lambda x: plain(x, variance), x), atol=1e-7)
    assert in_variance == pytest.approx(central_difference(lambda v: plain(x, v), variance))


def test_matrix_products_ask_for_full_precision():
    program = str(jax.make_jaxpr(lambda x: ww.traceable.kernels(ww.MLP(1), x))(np.ones((2, 20))))
    assert program.count("dot_general") == program.count("precision=(Precision.HIGHEST") > 0
