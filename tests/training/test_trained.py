import jax
import numpy as np
import pytest

import widthwise as ww
from tests.cases import each_case, network_of
from widthwise.training.flow import sample as neuron_sample
from widthwise.training.tensors.ensemble import TensorEnsemble
from widthwise.training.trust import TRUSTED

NET = ww.MLP(2, 256, "erf", weight_variance=1.5, bias_variance=0.1)
X = np.random.default_rng(0).normal(size=(12, 4))
Y = np.sin(2 * X[:, 0])


@each_case("trained_ensembles", lambda case: case["activation"] == "relu")
def test_relu_goes_to_real_networks(case, seed):
    fit = ww.trained(network_of(case), case["x_train"], case["y_train"], budget=10, seed=seed)
    prediction, real = fit.predict(case["x_test"]), case["measured"]
    assert prediction.method == "simulated"
    for moment in ("mean", "variance"):
        error = np.hypot(getattr(prediction, f"{moment}_se"), real[f"{moment}_se"])
        assert np.all(np.abs(getattr(prediction, moment) - real[moment]) < 3.5 * error)


def test_a_refusal_names_a_width_from_which_theory_holds(seed):
    narrow = NET.replace(width=8)
    with pytest.raises(ww.OutOfRange, match=r"expansion parameter.*width") as caught:
        ww.trained(narrow, X, Y, budget=0, seed=seed)
    options = {"method": "first-order", "samples": 1, "seed": seed}
    fit = ww.trained(NET.replace(width=caught.value.width), X, Y, **options)
    assert TRUSTED / 8 < fit.expansion_parameter <= TRUSTED
    assert ww.trained(narrow, X, Y, **options).expansion_parameter > TRUSTED


def test_networks_too_large_to_simulate_do_not_hide_why_theory_fails():
    with pytest.raises(ww.OutOfRange, match=r"corner.*memory"):
        ww.trained(NET.replace(activation="relu", width=10**7), X, Y)


def test_a_drowned_correction_is_refused(monkeypatch):
    monkeypatch.setattr(neuron_sample, "_WORK", np.zeros(3))
    with pytest.raises(ww.OutOfRange, match="sampling noise"):
        ww.trained(NET, X, Y, budget=0)


def test_a_noisy_correction_is_scaled_down_rather_than_do_harm(seed):
    wide, x_test = NET.replace(width=65536), np.random.default_rng(1).normal(size=(20, 4))
    truth = ww.trained(wide, X, Y, method="first-order", samples=30_000, seed=seed).predict(x_test)

    def squared_error(method, run):
        fit = ww.trained(wide, X, Y, method=method, samples=1, seed=seed + run)
        return np.mean((fit.predict(x_test).mean - truth.mean) ** 2)

    safe, plain = (
        np.mean([squared_error(m, s) for s in range(1, 9)]) for m in ("auto", "first-order")
    )
    assert safe < min(plain, squared_error("infinite", 0))


@pytest.mark.parametrize(
    ("net", "algorithm", "cause"),
    [
        (NET.replace(activation="relu"), None, "corner"),
        (NET.replace(residual=0.5), None, "residual"),
        (NET, ww.GradientDescent(0.05, 5), "small steps"),
    ],
)
def test_what_has_no_formula_is_refused_with_its_cause(net, algorithm, cause):
    for options in ({"method": "first-order"}, {"budget": 0}):
        with pytest.raises(ww.OutOfRange, match=cause):
            ww.trained(net, X, Y, algorithm=algorithm, **options)


def test_a_divergent_step_is_not_handed_to_real_networks():
    with pytest.raises(ww.OutOfRange, match="largest stable rate"):
        ww.trained(NET, X, Y, algorithm=ww.GradientDescent(10.0, 5))


def test_direct_optimisation_takes_the_tensors():
    fit = ww.trained(NET, X[:3], Y[:3], algorithm=ww.DirectOptimization())
    assert fit.method == "first-order"
    oracle = TensorEnsemble(NET, X[:3], Y[:3], ww.DirectOptimization())
    np.testing.assert_array_equal(fit.predict(X[3:4]).mean, oracle.predict(X[3:4]).mean)


def test_small_steps_of_descent_follow_the_flow(seed):
    """Against the tensors, which know the step, at the largest rate that counts as small."""
    x, y, x_test = X[:4], 2 * Y[:4], X[6:]
    rate = 0.249 / np.linalg.eigvalsh(ww.kernels(NET, x).ntk)[-1]
    exact = TensorEnsemble(NET, x, y, ww.GradientDescent(rate), seed, 1024).predict(x_test)
    flow = TensorEnsemble(NET, x, y, ww.GradientFlow(), seed, 1024).predict(x_test)
    correction = exact.mean - exact.terms["infinite width"]
    assert np.linalg.norm(flow.mean - exact.mean) < 0.1 * np.linalg.norm(correction)

    steps = ww.GradientDescent(rate, 7)
    ours, frozen, flowing = (
        ww.trained(NET, x, y, algorithm=algorithm, method=method, samples=1, seed=seed).predict(
            x_test
        )
        for algorithm, method in (
            (steps, "first-order"),
            (steps, "infinite"),
            (ww.GradientFlow(7 * rate), "first-order"),
        )
    )
    np.testing.assert_allclose(ours.terms["infinite width"], frozen.mean)
    correction = flowing.mean - flowing.terms["infinite width"]
    assert np.linalg.norm(ours.mean - frozen.mean - correction) < 0.2 * np.linalg.norm(correction)


def test_a_slow_mode_that_training_speeds_up_is_not_trusted(seed):
    """Jitter + move is 0.12 here, yet first order is twice as far off as infinite width."""
    x = np.random.default_rng(0).normal(size=(160, 4))
    net, algorithm = ww.MLP(2, 384, bias_variance=0.1), ww.GradientFlow(10.0)
    with pytest.raises(ww.OutOfRange, match="expansion parameter") as caught:
        ww.trained(net, x, np.sin(2 * x[:, 0]), algorithm=algorithm, budget=0, seed=seed)
    assert caught.value.width >= 2048


def test_real_networks_report_why_theory_failed_and_need_no_kernel():
    options = {"algorithm": ww.GradientFlow(1.0), "budget": 0.5}
    assert ww.trained(ww.MLP(1, 2), X, Y, **options).expansion_parameter > TRUSTED
    assert ww.trained(ww.MLP(1, 2, jax.nn.elu), X, Y, **options).method == "simulated"


def test_overflowing_targets_are_refused():
    with pytest.raises(ww.OutOfRange, match="rescale"):
        ww.trained(NET, X, 1e200 * Y, method="first-order")


@pytest.mark.parametrize(
    "options",
    [{"ridge": 0.1}, {"method": "resummed"}, {"samples": 0}, {"seed": -1}, {"algorithm": "adam"}],
)
def test_bad_options_are_named(options):
    with pytest.raises(ww.InvalidInput, match=next(iter(options))):
        ww.trained(NET, X, Y, **options)


def test_the_weights_are_those_of_the_frozen_mean():
    x, y = X[[0, 1, 2, 0]], Y[:4]
    fit = ww.trained(NET, x, y, algorithm=ww.GradientFlow(1.0), method="infinite")
    np.testing.assert_allclose(fit.weights(X[5:]) @ y, fit.predict(X[5:]).mean)
