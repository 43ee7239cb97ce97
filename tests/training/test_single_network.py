import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import widthwise as ww
from validation.couplings import SCALES
from validation.end_of_training import TARGETS, TEST, TRAIN, algorithms, single_residuals
from widthwise.training.single import series

WEIGHTS = np.random.default_rng(0).standard_normal(8)


def tiny(weights, x):
    hidden = jnp.tanh(x @ weights[:6].reshape(3, 2))
    return jnp.stack([hidden @ weights[6:], jnp.sin(hidden[:, 0]) * weights[7]], axis=1)


def mirrored(weights, x):
    """Two equal halves cancel the dNTK, whose square would hide the ddNTKs' third order."""
    return tiny(weights[:8], x) - tiny(weights[8:], x)


descent = jax.jit(jax.grad(lambda w, x, y: -jnp.sum((tiny(w, x) - y) ** 2) / 2))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def test_tensors_match_full_derivatives():
    derivatives = [functools.partial(tiny, x=TRAIN[:2])]
    for _ in range(3):
        derivatives.append(jax.jacfwd(derivatives[-1]))
    f, g, h, t = jax.device_get(jax.jit(lambda w: [d(w) for d in derivatives])(WEIGHTS))
    network = ww.SingleNetwork(tiny, WEIGHTS)
    first, second = network.ddntks(TRAIN[:2])
    close = functools.partial(assert_allclose, atol=1e-11)
    close(network(TRAIN[:2]), f)
    close(network.ntk(TRAIN[:2]), np.einsum("aip,bjp->aibj", g, g))
    close(network.dntk(TRAIN[:2]), np.einsum("aipq,bjp,ckq->aibjck", h, g, g))
    close(first, np.einsum("aipqr,bjp,ckq,dlr->aibjckdl", t, g, g, g, optimize=True))
    close(second, np.einsum("aipq,ckq,bjpr,dlr->aibjckdl", h, g, h, g, optimize=True))


@pytest.mark.parametrize("name", ["flow", "descent", "direct"])
@pytest.mark.parametrize(("apply", "order"), [(tiny, 3), (mirrored, 5)])
def test_any_function_is_predicted_to_high_order_in_its_residual(name, apply, order):
    initial = WEIGHTS if apply is tiny else np.tile(WEIGHTS, 2)
    x, network = TRAIN[:2], ww.SingleNetwork(apply, initial)
    outputs = jax.jit(lambda w: apply(w, x).ravel())
    jacobian = jax.jit(jax.jacobian(outputs))
    start = np.asarray(jacobian(initial))
    rate = 1.3 / np.linalg.eigvalsh(start @ start.T)[-1]

    def error(size):
        y, w = network(x) + size * TARGETS[:2], initial

        def force(_, w):
            return np.asarray(jacobian(w)).T @ (y.ravel() - np.asarray(outputs(w)))

        if name == "flow":
            algorithm, w = (
                None,
                solve_ivp(force, (0, 1e5), w, "LSODA", rtol=1e-12, atol=1e-13).y[:, -1],
            )
        elif name == "descent":
            algorithm = ww.GradientDescent(rate)
            while np.abs(step := rate * force(0, w)).max() > 1e-14:
                w = w + step
        else:
            algorithm = ww.DirectOptimization()
            for _ in range(10):
                w = w + start.T @ np.linalg.solve(jacobian(w) @ start.T, y.ravel() - outputs(w))
        return np.abs(
            network.trained(x, y, algorithm, "first-order").predict(TEST[:2]).mean
            - apply(w, TEST[:2])
        ).max()

    assert np.log2(error(2e-2) / error(1e-2)) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize("algorithm", [ww.GradientFlow(0.7), ww.GradientDescent(0.1, 6)])
@pytest.mark.parametrize(("method", "order"), [("linear", 2), ("first-order", 3)])
def test_the_formulas_hold_part_of_the_way(algorithm, method, order):
    x, network = TRAIN[[0, 1, 1]], ww.SingleNetwork(tiny, WEIGHTS)

    def error(size):
        y, w = network(x) + size * TARGETS[:3], WEIGHTS
        if isinstance(algorithm, ww.GradientFlow):
            flow = solve_ivp(lambda _, w: descent(w, x, y), (0, 0.7), w, rtol=1e-11, atol=1e-13)
            w = flow.y[:, -1]
        for _ in range(getattr(algorithm, "steps", 0)):
            w = w + 0.1 * descent(w, x, y)
        found = network.trained(x, y, algorithm, method).predict(TEST[:2]).mean
        return np.abs(found - tiny(w, TEST[:2])).max()

    assert np.log2(error(0.04) / error(0.02)) == pytest.approx(order, abs=0.3)


def test_integrating_over_time_gives_the_projectors_terms(monkeypatch):
    network = ww.SingleNetwork(tiny, WEIGHTS)

    def terms():
        fit = network.trained(TRAIN[:2], TARGETS[:2], method="first-order")
        return np.array([*fit.predict(TEST[:2]).terms.values()])

    projected = terms()
    monkeypatch.setattr(series, "_MOST_PROJECTED", 0)
    for found, expected in zip(terms(), projected, strict=True):
        assert_allclose(found, expected, atol=0.01 * np.abs(expected).max())


def test_far_from_the_formulas_the_default_trains_or_refuses():
    """As PyTorch draws a tanh network, on few features: its NTK is all but singular."""
    rng = np.random.default_rng(0)
    x, shapes = rng.normal(size=(25, 2)), [(2, 32), (32,), (32,)]
    y = np.sin(2 * x[:20, 0]) + x[:20, 1] / 2
    start = rng.uniform(-1, 1, 128) * np.repeat([2, 2, 2, 32], 32) ** -0.5

    def apply(w, x):
        first, bias, last = map(jnp.reshape, jnp.split(w, [64, 96]), shapes)
        return jnp.tanh(x @ first + bias) @ last

    force = jax.jit(jax.grad(lambda w: -jnp.sum((apply(w, x[:20]) - y) ** 2) / 2))
    slope = jax.jit(jax.jacfwd(force))
    flow = solve_ivp(lambda _, w: force(w), (0, 300), start, "LSODA", jac=lambda _, w: slope(w))
    network, truth = ww.SingleNetwork(apply, start), apply(flow.y[:, -1], x[20:])
    fit = network.trained(x[:20], y, ww.GradientFlow(300))
    assert fit.method == "simulated" and fit.error.mean < 0.05
    assert_allclose(fit.predict(x[20:]).mean, truth, atol=0.05)
    with pytest.raises(ww.OutOfRange, match="changes the NTK too much"):
        network.trained(x[:20], y, budget=0)


def test_the_error_for_our_networks_falls_as_the_square_of_the_width(seed):
    net = ww.MLP(1, None, "erf", **SCALES)
    rule = algorithms(net, step=1.0)["descent"]
    narrow, wide = (single_residuals(net.replace(width=n), rule, 50, seed) for n in (128, 4096))
    assert np.log(wide / narrow) / np.log(32) == pytest.approx([-2, -1], abs=0.3)


def test_terms_add_up_and_fit_the_training_rows():
    network = ww.SingleNetwork.draw(ww.MLP(1, 128, "erf", **SCALES), 3)
    fit = network.trained(TRAIN, TARGETS[:, 0], method="first-order")
    predicted = pickle.loads(pickle.dumps(fit)).predict(TRAIN)
    assert list(predicted.terms) == ["initial", "NTK", "dNTK", "ddNTK-I", "ddNTK-II"]
    assert_allclose(sum(predicted.terms.values()), TARGETS[:, 0], atol=1e-12)
    assert not predicted.variance.any()


def test_a_module_with_settings_takes_images():
    module = {"w": np.ones((2, 2), np.float32), "act": jnp.sin, "gain": 2.0, "on": True}

    def apply(module, images):
        return (
            module["gain"] * module["act"](images * module["w"]).sum((1, 2))
            if module["on"]
            else None
        )

    images = np.arange(8.0).reshape(2, 2, 2)
    g = (2 * images * np.cos(images)).reshape(2, 4)
    assert_allclose(ww.SingleNetwork(apply, module).ntk(images), g @ g.T)


def test_bad_requests_say_why():
    network = ww.SingleNetwork(tiny, WEIGHTS)
    with pytest.raises(ww.InvalidInput, match="fails for x of shape"):
        network.ntk(np.ones((2, 5)))
    with pytest.raises(ww.InvalidInput, match="outputs have"):
        network.trained(TRAIN, TARGETS[:, 0])
    with pytest.raises(ww.OutOfRange, match="largest stable rate"):
        network.trained(TRAIN[:2], TARGETS[:2], ww.GradientDescent(100.0))
    with pytest.raises(ww.OutOfRange, match="corner"):
        relu = ww.SingleNetwork.draw(ww.MLP(1, 8, "relu"), 3)
        relu.trained(TRAIN, TARGETS[:, 0], method="first-order")
    with pytest.raises(ww.InvalidInput, match="depends on the other rows"):
        ww.SingleNetwork(lambda w, x: tiny(w, x - x.mean(0)), WEIGHTS).ntk(TRAIN)
