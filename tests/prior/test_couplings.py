import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import widthwise as ww
from validation.couplings import (
    INPUTS,
    SCALES,
    differential_couplings,
    discrepancy,
    kernel_couplings,
)

NET = ww.MLP(2, (48, 64), "gelu", **SCALES)
NEXT_ORDER = 0.12  # about 3 depth / width


@pytest.fixture(scope="module")
def theory(seed):
    return ww.couplings(NET, INPUTS, seed=seed)


@pytest.fixture(scope="module")
def measured(seed):
    return kernel_couplings(NET, INPUTS, 4000, seed) | differential_couplings(
        NET, INPUTS, 10_000, seed
    )


@pytest.mark.parametrize("name", "VDFABPQRSTU")
def test_each_coupling_matches_real_networks(name, theory, measured):
    tensor = getattr(theory, name)
    off, error = discrepancy(measured[name], tensor if name in "VDFAB" else tensor[0, 1, 2, 3])
    assert off < 3 * error + NEXT_ORDER < 0.4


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
