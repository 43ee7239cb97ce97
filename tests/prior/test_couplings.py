import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import widthwise as ww
from validation.couplings import INPUTS, SCALES

NET = ww.MLP(2, (48, 64), "gelu", **SCALES)


@pytest.fixture(scope="module")
def theory(seed):
    return ww.couplings(NET, INPUTS, seed=seed)


def test_the_shifts_are_those_of_a_sine_network_that_is_solved_exactly():
    """With two hidden layers, the means are products over the first one's neurons, at any width."""
    n, x = 10_000, INPUTS[1:3]
    net = ww.MLP(2, (n, 7), "sin", **SCALES)
    cw, cb, rate, bias_rate, scale = SCALES.values()
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    weights = np.outer(weights, weights).ravel() / (2 * np.pi)
    z = np.linalg.cholesky(cb + cw * x @ x.T / 3) @ np.reshape(np.meshgrid(nodes, nodes), (2, -1))
    (a, b), pulled = np.sin(z), np.prod(np.cos(z), axis=0) * (bias_rate + rate * x[0] @ x[1] / 3)
    sines = slopes = 0
    for sign in (-1, 1):  # sin a sin b and cos a cos b are sums of cos(a - b) and cos(a + b)
        square = cw * (a + sign * b) ** 2 / n
        one = weights * np.exp(-square / 2)
        others = np.exp(-cb * (1 + sign) ** 2 / 2) * one.sum() ** (n - 1) / 2
        sines -= sign * others * one.sum()
        slopes += others * one @ (bias_rate + rate * a * b + cw * pulled * (1 - square))
    exact = scale**2 * np.array([cb + cw * sines, bias_rate + rate * sines + cw * slopes])
    found = ww.couplings(net, x)
    assert_allclose(
        [found.nngp_shift[0, 1], found.ntk_shift[0, 1]],
        exact - [found.nngp[0, 1], found.ntk[0, 1]],
        rtol=1e-3,
    )


def test_relu_has_its_known_vertex_and_only_five_couplings(seed):
    found = ww.couplings(ww.MLP(3, (100, 200, 50), "relu"), [[1.0, 2.0]], seed=seed)
    assert found.V / found.nngp**2 == pytest.approx(5 / 100 + 5 / 200 + 5 / 50, rel=1e-4)
    assert found.names == tuple("VDFAB")
    for name in "PQRSTU":
        with pytest.raises(ww.OutOfRange, match="second derivative"):
            getattr(found, name)


def test_many_inputs_of_a_linear_network_match_wicks_theorem(seed):
    x = np.random.default_rng(0).standard_normal((11, 20))
    found = ww.couplings(ww.MLP(1, 50, "linear"), x, seed=seed)
    k = x @ x.T / 20
    exact = (np.einsum("ac,bd->abcd", k, k) + np.einsum("ad,bc->abcd", k, k)) / 50
    off, error = np.linalg.norm(found.V - exact), np.linalg.norm(found.standard_error("V"))
    assert 0.7 * error < off < 1.4 * error < 0.03 * np.linalg.norm(exact)
    assert not found.U.any()


def test_couplings_scale_with_the_width_and_vanish_without_one(theory, seed):
    assert_allclose(
        ww.couplings(NET.replace(width=(96, 128)), INPUTS, seed=seed).R, theory.R / 2, rtol=1e-9
    )
    infinite = ww.couplings(NET.replace(width=None), INPUTS)
    assert not (infinite.V.any() or infinite.ntk_shift.any())


def test_repeated_and_zero_rows_are_ordinary():
    x = np.vstack([INPUTS[:1], INPUTS[:1], np.zeros(3)])
    found = pickle.loads(pickle.dumps(ww.couplings(NET.replace(bias_variance=0), x)))
    for name in found.names:
        assert_allclose(found[name][0, 1, 0, 1], found[name][0, 0, 0, 0], rtol=1e-6)
        assert np.isfinite(found[name]).all()


def test_bad_requests_say_why(theory):
    with pytest.raises(ww.InvalidInput, match="Unknown coupling"):
        theory["W"]
    with pytest.raises(ww.OutOfRange, match="rows fit"):
        ww.couplings(NET, np.ones((1000, 2)))
