import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import widthwise as ww
from widthwise import studies

NET = ww.ShapedMLP(10, psi=0.5, eta=0.2, output_scale=1.5)


@given(st.floats(-2, 0.2), st.floats(-1, 0.5), st.integers(0, 99))
def test_the_lift_lies_on_its_surface_and_the_map_inverts(psi, eta, seed):
    net, x = NET.replace(psi=psi, eta=eta), np.random.default_rng(seed).uniform(-1, 1, (5, 3))
    height, features = np.hsplit(studies.lift(net, x), [1])
    assert_allclose(height[:, 0] ** 2 + studies.curvature(net) * np.sum(features**2, axis=1), 1)
    assert_allclose(studies.inverse_feature_map(net, features), x)


def test_effective_depth_counts_each_layer():
    assert studies.effective_depth(ww.MLP(2, (100, 400)), 80) == pytest.approx(1.0)
    assert studies.effective_depth(NET, 80) == 0


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_linearity_criterion_is_one_over_the_directions_in_use(shape):
    assert_allclose(studies.linearity_criterion(1e-200 * np.eye(*shape)), 1 / 4)
    assert_allclose(studies.linearity_criterion(np.ones(shape)), 1)


def test_depth_gain_is_the_slope_of_the_exact_deep_linear_evidence():
    x, y, _, _ = studies.power_law_data(12, 1.5, 2)
    limit, wide = (
        ww.posterior(ww.ShapedMLP(5, width), x, y, noise=0.05).log_evidence
        for width in (None, 500_000)
    )
    gain = studies.depth_gain(ww.ShapedMLP(5), x, y, noise=0.05)
    assert_allclose(gain.total, (wide - limit) / 1e-5, rtol=1e-3)
    assert gain.nonlinear == 0


def test_power_law_data_has_its_spectrum_and_direction():
    x, y, x_test, y_test = studies.power_law_data(30, 1.5, 4, net=NET, test_rows=5)
    features = studies.feature_map(NET, x)
    values, vectors = np.linalg.eigh(features @ features.T / 30)
    expected = np.arange(30, 0, -1) ** -1.5
    assert_allclose(values, expected / expected.sum())
    assert_allclose(abs(vectors[:, -4] @ y), np.sqrt(30))
    # The same linear rule makes the test targets.
    rule = np.linalg.lstsq(features, y)[0]
    assert_allclose(studies.feature_map(NET, x_test) @ rule, y_test)


@pytest.mark.parametrize(
    ("exponent", "direction", "helps"),
    [(1.5, 3, True), (1.5, 90, False), (2.5, 1, False), (0.5, 1, False)],
)
def test_the_fit_recovers_the_model(exponent, direction, helps, seed):
    x, y, _, _ = studies.power_law_data(400, exponent, direction, 0.3, net=NET, seed=seed)
    fit = studies.fit_power_law(x, y, NET)
    assert_allclose([fit.exponent, fit.r_squared], [exponent, 1])
    assert (fit.direction, fit.depth_helps) == (direction, helps)
    assert abs(fit.label_noise / 0.3 - 1) < 4.2 * 2.33 / np.sqrt(400)  # a chi-square's median


def test_the_fit_reads_a_table_with_more_rows_than_features(seed):
    rng = np.random.default_rng(seed)
    white = rng.normal(size=(16_000, 20))
    y = white[:, 1] + rng.normal(0, 0.5, 16_000)
    fit = studies.fit_power_law(white * np.arange(1, 21) ** -0.7, y)
    assert_allclose([fit.exponent, fit.label_noise], [1.4, 0.25], atol=0.02)
    assert fit.direction == 2


def test_reference_quantities_are_those_of_the_matrices():
    rows, noise = 12, 0.3
    x, y, _, _ = studies.power_law_data(rows, 1.5, 3)
    kernel = x @ x.T / x.shape[1]
    precision = np.linalg.inv(kernel + noise * np.eye(rows))
    smoother, targets = precision @ kernel, np.outer(y, y) + 0.2 * np.eye(rows)
    expected = {
        "tr M": precision,
        "tr G": smoother,
        "tr(K G) / P": kernel @ smoother / rows,
        "tr G^2": smoother @ smoother,
        "y.M y": precision @ targets,
        "|alpha|^2": precision @ precision @ targets,
        "alpha.f": precision @ smoother @ targets,
        "|f|^2 / P": smoother @ smoother @ targets / rows,
        "f.M f": smoother @ precision @ smoother @ targets,
    }
    found = studies.reference_quantities(rows, 1.5, 3, 0.2, noise=noise)
    assert_allclose([found[name] for name in expected], [np.trace(m) for m in expected.values()])
    assert_allclose(found["tr log M"], np.linalg.slogdet(precision)[1])


def test_the_phases_are_the_same_for_either_sign_of_psi():
    diagram = studies.phase_diagram(ww.ShapedMLP(10, psi=-0.5), [1.3, 3.0], [0.0, 0.9], rows=100)
    assert np.sign(diagram.gain).tolist() == [[1, -1], [1, 1]]
    assert ((diagram.rising > diagram.falling) == (diagram.gain > 0)).all()


def test_errors_name_their_cause():
    x, y, _, _ = studies.power_law_data(6, 1.5)
    narrow = ww.ShapedMLP(10, 20)
    for call, cause in (
        (lambda: studies.power_law_data(6, 1.5, 7), "direction must be at most"),
        (lambda: studies.power_law_data(6, 1.5, net=NET.replace(psi=-9.0)), "Use a psi above"),
        (lambda: studies.fit_power_law(x[:, :1], y), "2 independent features"),
        (lambda: studies.linearity_criterion(0 * x), "all zeros"),
        (lambda: studies.depth_gain(ww.MLP(2), x, y, noise=0.1), "ShapedMLP"),
        (lambda: studies.self_averaged_evidence(NET, x / 9, x, noise=0.1), "one output"),
        (lambda: studies.depth_gain(NET, x / 9, 1e120 * y, noise=0.1), "overflows"),
        (lambda: studies.fit_power_law(x, 1e200 * y), "overflows"),
        (lambda: studies.self_averaged_prediction(narrow, x, 0 * y, x + 1), "negative"),
        (lambda: studies.phase_diagram(NET, [1.5], [1.2]), "between 0 and 1"),
        (lambda: studies.noise_sweep(NET, x / 9, y, x / 9, y[:, None], [0.1]), "y_test must"),
    ):
        with pytest.raises(ww.WidthwiseError, match=cause):
            call()


def test_any_odd_activation_is_shaped_by_small_inputs():
    """Inputs over sqrt(L), and the output times it, make each sine sqrt(L) sin(t / sqrt(L))."""
    depth, x = 100, np.random.default_rng(0).standard_normal((4, 3))
    net = ww.MLP(depth, None, "sin", weight_variance=1, bias_variance=0)
    features = ww.studies.feature_map(ww.ShapedMLP(depth, psi=-0.5), x)
    kernel = depth * ww.kernels(net, x / depth**0.5).nngp
    np.testing.assert_allclose(kernel, features @ features.T, atol=1 / depth)
