"""A network written the obvious way, from the documented formula, as an oracle."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.integrate import solve_ivp


def table(rows, features=3, outputs=1, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows + 3, features))
    y = np.sin(x[:rows] @ rng.normal(size=(features, outputs)))
    return x[:rows], y if outputs > 1 else y[:, 0], x[rows:]


def unstacked(parameters):
    return [layer for stack in parameters for layer in zip(*stack, strict=True)]


def apply(net, layers, x):
    h, z = x, None
    for index, (weight, bias) in enumerate(layers):
        new = (net.weight_variance / h.shape[-1]) ** 0.5 * h @ weight
        new += net.bias_variance**0.5 * bias
        z = new + net.residual * z if 0 < index < net.depth and net.residual else new
        h = net.phi(z)
    return net.output_scale * z


def flow(function, parameters, x, y, time):
    """The parameters after gradient flow, by a general-purpose solver."""
    start, unravel = ravel_pytree(parameters)
    loss = lambda flat: jnp.sum((function(unravel(flat), x) - y.reshape(len(y), -1)) ** 2) / 2  # noqa: E731
    gradient = jax.jit(jax.grad(loss))
    path = solve_ivp(lambda _, flat: -gradient(flat), (0, time), start, rtol=1e-9, atol=1e-11)
    return unravel(path.y[:, -1])


def scores(estimate, truth):
    """The errors of the mean and of the variance, in standard errors."""
    return [
        (getattr(estimate, name) - truth[name])
        / np.hypot(getattr(estimate, f"{name}_se"), truth.get(f"{name}_se", 0))
        for name in ("mean", "variance")
    ]


def assert_agrees(estimate, truth):
    for score in scores(estimate, truth):
        assert np.abs(score).max() < 4


def data_of(case):
    return [np.array(case[name]) for name in ("x_train", "y_train", "x_test")]
