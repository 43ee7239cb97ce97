import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import widthwise as ww
from validation.couplings import INPUTS, SCALES
from widthwise import studies
from widthwise.studies.reproductions.roberts_yaida_depth import _entropy_deficit

POSITIONS = np.array([-0.5, 0.0, 0.3, 0.5, 1.0, 1.4])
TARGETS = np.array([1.0, 0.4])


def pair(distance):
    return np.array([[1.0, distance / 2], [1.0, -distance / 2]])


def test_bend_and_twist_leave_the_fourth_power_of_the_distance():
    net = ww.MLP(3, None, "erf", **SCALES)
    curves = [studies.interpolation(net, pair(d), TARGETS, POSITIONS) for d in (0.05, 0.025)]
    far, near = (np.abs(c.mean - c.straight - c.bend - c.twist).max() for c in curves)
    assert np.log2(far / near) == pytest.approx(4, abs=0.1)


def test_the_finite_width_mean_is_cubic_in_the_targets():
    net = ww.MLP(2, 64, "erf", **SCALES)
    once, thrice = (studies.interpolation(net, pair(1.5), k * TARGETS, POSITIONS) for k in (1, 3))
    assert_allclose(thrice.mean, 3 * (once.infinite + once.linear) + 27 * once.cubic, atol=1e-10)
    assert np.abs(once.cubic).max() > 1e-4
    assert_allclose(once.mean[[4, 1]], TARGETS, atol=1e-7)


def test_interpolation_needs_two_different_rows():
    with pytest.raises(ww.InvalidInput, match="two rows"):
        studies.interpolation(ww.MLP(1), pair(0.0), TARGETS, POSITIONS)


@pytest.mark.parametrize("neurons", [1, 4])
def test_the_entropy_is_right_to_third_order(neurons):
    def error(vertex):
        exact = _entropy_deficit(1 + np.array([-1, 1]) * vertex**0.5, neurons)
        return abs(studies.entropy(neurons, 0) - studies.entropy(neurons, vertex) - exact)

    assert np.log2(error(0.004) / error(0.002)) == pytest.approx(4, abs=0.2)


@given(st.integers(1, 20), st.integers(1, 20), st.floats(0, 0.1))
def test_mutual_information_is_the_entropy_that_two_groups_share(m1, m2, vertex):
    shared = (
        studies.entropy(m1, vertex) + studies.entropy(m2, vertex) - studies.entropy(m1 + m2, vertex)
    )
    assert studies.mutual_information(m1, m2, vertex) == pytest.approx(shared, abs=1e-12)


def test_nu_and_the_optimal_aspect_ratio():
    assert studies.vertex_growth("tanh") == pytest.approx(2 / 3, rel=1e-3)
    assert studies.vertex_growth("relu") == pytest.approx(5)
    # A linear layer adds 2 (1 - g^2)^2, and shares a part g^2 of it with each further layer.
    assert studies.vertex_growth("linear", 0.9) == pytest.approx(2 * (1 - 0.9**4))
    best = studies.optimal_aspect_ratio("relu", 10)
    assert best == pytest.approx(0.016)
    assert np.argmax(studies.mutual_information(4, 6, 5 * best * np.array([0.99, 1, 1.01]))) == 1
    with pytest.raises(ww.OutOfRange, match="critical point"):
        studies.vertex_growth("sigmoid")


def test_vertex_ratios_match_real_residual_networks(seed):
    net = ww.MLP(4, 512, "relu", weight_variance=0.8, bias_variance=0.05, residual=0.7)
    real = ww.simulate.prior(net, [[1.2]], networks=8000, seed=seed).kernels[:, :, 0, 0]
    measured = real.var(axis=0) / real.mean(axis=0) ** 2
    assert_allclose(studies.vertex_ratios(net, 1.2**2), measured, rtol=4 * np.sqrt(2 / 8000))


def test_ratios_grow_as_depth_over_width_and_agree_with_the_recursion():
    shallow, deep = (studies.coupling_ratios(ww.MLP(d, 100, "relu")) for d in (8, 16))
    assert_allclose([deep[name] / shallow[name] for name in "VDFAB"], 2, rtol=0.06)
    net = ww.MLP(3, (20, 40, 30), "erf", **SCALES)
    assert studies.coupling_ratios(net, 2.0)["V"] == pytest.approx(
        studies.vertex_ratios(net, 2.0)[-1], rel=1e-4
    )


def test_model_complexity_counts_the_distinct_entries():
    net = ww.MLP(2, (5, 7), "erf", **SCALES)
    found = ww.couplings(net, INPUTS[:3])
    tensors = [found.nngp, found.ntk, *(found[name] for name in found.names)]
    distinct = [1 + np.sum(np.diff(np.sort(t.ravel())) > 1e-12) for t in tensors]
    counts = studies.model_complexity(net, 3, rows=2, test_rows=1, outputs=4)
    assert counts == (4 * 5 + 6 * 7 + 8 * 4, 8 + sum(distinct[:2]), 8 + sum(distinct))


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [("mutual-information", [True, True, True, False]), ("model-complexity", [True, True])],
)
def test_reproductions_reach_their_verdicts(name, verdicts, seed):
    assert [claim.holds for claim in studies.reproduce(name, seed=seed).claims] == verdicts
