import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import widthwise as ww
from tests.simulate import plain
from widthwise import simulate

# Everything at once: a scanned stack, residuals, a scale, more features than rows, two outputs.
NET = ww.MLP(5, 16, "tanh", bias_variance=0.2, residual=0.4, output_scale=0.7)
X, Y, X_TEST = plain.table(4, features=6, outputs=2)
X, Y = X[[0, 1, 2, 3, 0]], np.r_[Y, Y[:1] + 0.5]


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("net", [NET, ww.ShapedMLP(3, (5, 7, 7), -0.5, 0.2)])
def test_the_network_is_the_documented_one(net):
    real = simulate.network(net, 6, 2, seed=1)
    expected = plain.apply(net, plain.unstacked(real.parameters), X)
    np.testing.assert_allclose(real(X), expected, rtol=1e-12)


def test_flow_converges_at_second_order_to_a_general_solver():
    net = NET.replace(bias_variance=0.0, weight_rate=0.6, bias_rate=1.5)
    real = simulate.network(net, 6, 2)
    exact = real.apply(plain.flow(real.apply, real.parameters, X, Y, 3.0), X_TEST)
    trained = [real.train(X, Y, ww.GradientFlow(3.0), tolerance=t) for t in (1e-5, 1e-7)]
    loose, tight = (np.abs(network(X_TEST) - exact).max() for network in trained)
    assert tight < 1e-7 and 50 < loose / tight < 200  # a hundredth the tolerance, a tenth the step
    np.testing.assert_allclose(real.apply(trained[1].parameters, X_TEST), exact, atol=1e-7)


def test_flow_to_convergence_fits_repeated_rows_by_their_average():
    real = simulate.network(NET, 6, 2)
    trained = real.train(X, Y)
    np.testing.assert_allclose(trained(X[:4]), Y[:4] + np.c_[[0.25, 0, 0, 0]], atol=1e-6)
    exact = real.apply(plain.flow(real.apply, real.parameters, X, Y, 500.0), X_TEST)
    np.testing.assert_allclose(trained(X_TEST), exact, atol=1e-5)


def test_descent_takes_exactly_its_steps():
    real = simulate.network(NET, 6, 2)
    layers = plain.unstacked(real.parameters)
    gradient = jax.jit(jax.grad(lambda at: jnp.sum((plain.apply(NET, at, X) - Y) ** 2) / 2))
    for _ in range(7):
        layers = jax.tree.map(lambda value, slope: value - 0.05 * slope, layers, gradient(layers))
    trained = real.train(X, Y, ww.GradientDescent(0.05, 7))
    np.testing.assert_allclose(trained(X_TEST), plain.apply(NET, layers, X_TEST), rtol=1e-10)


def test_direct_optimisation_fits_within_the_span_of_the_first_gradients():
    x, y, _ = plain.table(4)
    real = simulate.network(ww.MLP(1, 64, "tanh", bias_variance=0.1), 3)
    trained = real.train(x, y, ww.DirectOptimization())
    start, unravel = ravel_pytree(real.parameters)
    gradients = jax.jit(jax.jacrev(lambda flat: real.apply(unravel(flat), x)[:, 0]))(start)
    move = ravel_pytree(trained.parameters)[0] - start
    np.testing.assert_allclose(trained(x)[:, 0], y, atol=1e-9)
    np.testing.assert_allclose(gradients.T @ np.linalg.lstsq(gradients.T, move)[0], move, atol=1e-9)
