import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import widthwise as ww
from tests.cases import each_case, network_of
from tests.margins import averaged, spread_over_errors
from validation.couplings import SCALES
from validation.end_of_training import TARGETS, TEST, TRAIN, algorithms, ensemble_corrections
from validation.plain import discrepancy
from widthwise.training.tensors.ensemble import MAX_ROWS, TensorEnsemble

NET = ww.MLP(2, (32, 48), "erf", **SCALES)
FLOW = ww.GradientFlow()


@pytest.fixture(scope="module")
def fit():
    return TensorEnsemble(NET, TRAIN, TARGETS, FLOW, points=256)


@each_case("trained_ensembles", lambda case: "first_order" in case and len(case["x_train"]) <= 12)
def test_reference_ensembles(case, seed):
    x, y = np.array(case["x_train"]), np.array(case["y_train"])
    fits = [TensorEnsemble(network_of(case), x, y, FLOW, seed + run, 1024) for run in range(2)]
    predicted = averaged(fit.predict(case["x_test"]) for fit in fits)
    assert all(
        fit.noise.worst < fit.correction.worst / 3 and fit.expansion_parameter < 0.16
        for fit in fits
    )
    for moment in ("mean", "variance"):
        ours = getattr(predicted, moment).reshape(len(case["x_test"]), -1)
        first, real, infinite, their_error = (
            np.reshape(case[source][name], (len(ours), -1))
            for source, name in [
                ("first_order", moment),
                ("measured", moment),
                ("infinite", moment),
                ("first_order", f"{moment}_se"),
            ]
        )
        error = np.hypot(getattr(predicted, f"{moment}_se").reshape(ours.shape), their_error)
        assert np.sqrt(np.mean(((ours - first) / error) ** 2)) < 2
        assert np.linalg.norm(ours - real) < 0.4 * np.linalg.norm(infinite - real)


def test_the_algorithm_leaves_its_mark_as_in_real_networks(seed):
    """The same networks under two algorithms differ by little but the rule, so few are enough."""
    net = NET.replace(depth=1, width=512)  # the next order is under a standard error
    (descent, one), (direct, other) = (
        ensemble_corrections(net, 2 * TARGETS, algorithms(net, 1.0)[name], 4800, seed)
        for name in ("descent", "direct")
    )
    for moment in ("mean", "covariance"):
        off, error = discrepancy(direct[moment] - descent[moment], other[moment] - one[moment])
        assert off < 4 * error < 0.35


def test_standard_errors_are_the_spread_over_seeds(seed):
    """The rows' errors go together, so it takes many runs, and hence a small problem."""
    problem = NET.replace(depth=1, width=32), TRAIN[:2], TARGETS[:2], FLOW
    runs = [TensorEnsemble(*problem, seed + run, 64).predict(TEST) for run in range(50)]
    for moment in ("mean", "variance"):
        assert 0.7 < spread_over_errors(runs, moment) < 1.4


def test_a_row_does_not_depend_on_the_others(fit):
    many = np.vstack([np.random.default_rng(0).standard_normal((300, 3)), TEST])
    together, alone = (
        fit.predict(many),
        pickle.loads(pickle.dumps(fit)).predict(TEST[-1:], covariance=True),
    )
    assert_allclose(together.mean[-1:], alone.mean, atol=1e-9)
    assert_allclose(together.variance[-1:], alone.variance, atol=1e-9)
    assert_allclose(sum(together.terms.values()), together.mean, atol=1e-12)


def test_training_rows_are_fitted_exactly_and_equal_rows_are_fully_correlated(fit):
    predicted = fit.predict(np.vstack([TRAIN, TEST[:1], TEST[:1]]), covariance=True)
    assert_allclose(predicted.mean[:3], TARGETS, atol=1e-7)
    assert_allclose(predicted.covariance[:3], 0, atol=1e-7)
    assert_allclose(predicted.covariance[3, :, 4], predicted.covariance[3, :, 3], atol=1e-7)


def test_repeated_rows_count_as_often_as_they_occur():
    """Doubling every row doubles the loss, which is gradient descent with twice the step."""
    rule = algorithms(NET)["descent"]
    twice = np.vstack([TRAIN, TRAIN]), np.vstack([TARGETS + 1, TARGETS - 1])
    doubled = TensorEnsemble(NET, *twice, ww.GradientDescent(rule.rate / 2), points=64)
    single = TensorEnsemble(NET, TRAIN, TARGETS, rule, points=64)
    assert_allclose(doubled.predict(TEST).variance, single.predict(TEST).variance, rtol=1e-9)
    assert doubled.expansion_parameter == pytest.approx(single.expansion_parameter)


def test_diagnostics_of_one_row_have_closed_forms(seed):
    # f = sum_i u_i v_i / sqrt(n) has H = 2, Var(NTK) = 4 / n, and moves u_i by v_i d / (2 sqrt(n)).
    fit = TensorEnsemble(
        ww.MLP(1, 100, "linear"), np.ones((1, 1)), np.array([3.0]), FLOW, seed, 4096
    )
    assert fit.jitter == pytest.approx(4 / 100 / 2**2, rel=1e-3)
    assert fit.move == pytest.approx((3**2 + 1) / 4 / 100)


def test_what_has_no_expansion_is_refused():
    with pytest.raises(ww.OutOfRange, match="corner"):
        TensorEnsemble(NET.replace(activation="relu"), TRAIN, TARGETS, FLOW)
    x = np.random.default_rng(0).standard_normal((MAX_ROWS + 1, 3))
    with pytest.raises(ww.OutOfRange, match="distinct rows"):
        TensorEnsemble(NET, x, x[:, 0], FLOW)
