import re

import numpy as np
import pytest

import widthwise as ww
from tests.cases import each_case, network_of, true_error
from tests.margins import rms
from widthwise.training.tensors.ensemble import TensorEnsemble

NET = ww.MLP(2, 256, "erf", weight_variance=1.5, bias_variance=0.1)
X = np.random.default_rng(0).normal(size=(12, 4))
Y = np.sin(2 * X[:, 0])


@each_case("trained_ensembles", lambda case: case["activation"] == "relu" and case["width"] == 64)
@pytest.mark.parametrize("method", ["guided", "simulated"])
def test_real_networks_meet_the_tolerance(case, method, seed):
    x, y = case["x_train"], case["y_train"]
    fit = ww.trained(network_of(case), x, y, method=method, seed=seed)
    prediction = fit.predict(case["x_test"])
    assert prediction.method == method and prediction.error == fit.error and fit.error.worst <= 0.1
    assert np.all(np.less(true_error(prediction, case["measured"]), 3 * np.array(fit.error)))


def test_theory_answers_where_it_is_good_and_states_less_than_its_correction():
    fit = ww.trained(NET, X, Y, algorithm=ww.GradientFlow(1.0))
    prediction = fit.predict(X + 0.5)
    correction = (prediction.mean - prediction.terms["infinite width"]) / prediction.std
    assert fit.method == "first-order" and 0 < fit.error.mean < np.std(correction) / 2
    assert ww.trained(NET.replace(width=None), X, Y).error == (0, 0)
    assert np.isnan(ww.trained(NET, X, Y, method="infinite").error).all()


def test_a_chain_of_dense_layers_gets_the_theory_of_its_mlp():
    options = {"algorithm": ww.GradientFlow(1.0), "samples": 1}
    listed, plain = (ww.trained(net, X, Y, **options) for net in (ww.Network(*NET.layers), NET))
    assert listed.method == "first-order"
    np.testing.assert_array_equal(listed.predict(X + 1).mean, plain.predict(X + 1).mean)


def test_theory_is_not_trusted_where_infinite_width_is_closer(seed):
    """On a line, first order gives 1.045 and 9.1e-5, and real networks 1.121 and 11.5e-5."""
    net, x = ww.MLP(1, 32, bias_variance=0.1), np.array([[-2], [-0.4], [1.2]])
    descent = ww.GradientDescent(1 / np.linalg.eigvalsh(ww.kernels(net, x).ntk)[-1])
    found = ww.trained(net, x, np.sin(x[:, 0]), algorithm=descent, seed=seed).predict([[4.0]])
    assert found.mean[0] == pytest.approx(1.121, abs=0.04)
    x = np.linspace(-2, 2, 6)[:, None]
    found = ww.trained(net.replace(width=64), x, np.sin(x[:, 0]), seed=seed).predict([[-0.8]])
    assert found.method != "first-order" and found.variance[0] == pytest.approx(11.5e-5, rel=0.2)


def test_a_refusal_names_a_width_from_which_theory_holds(seed):
    with pytest.raises(ww.OutOfRange, match=r"would reach.*expansion parameter.*width") as caught:
        ww.trained(NET.replace(width=8), X, Y, budget=0, seed=seed)
    fit = ww.trained(NET.replace(width=caught.value.width), X, Y, budget=0, seed=seed, effort=0.2)
    assert fit.method == "first-order" and fit.error.worst <= 0.1 and caught.value.width <= 8192


def test_the_remedies_of_a_refusal_work(seed):
    net, options = NET.replace(activation="relu", width=48), {"algorithm": ww.GradientFlow(1.0)}
    with pytest.raises(ww.OutOfRange, match=r"budget of 0\.001") as caught:
        ww.trained(net, X, Y, budget=0.001, seed=seed, **options)
    budget = float(re.search(r"budget=([\d.]+\d)", str(caught.value))[1])
    assert ww.trained(net, X, Y, budget=budget, seed=seed, **options).error.worst <= 0.25


@pytest.mark.parametrize(
    ("net", "algorithm", "cause"),
    [
        (NET.replace(activation="relu"), None, "corner"),
        (NET.replace(residual=0.5), None, "residual"),
        (NET.replace(parameterization="pytorch"), None, "layers all agree"),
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


def test_direct_optimisation_leaves_its_own_mark_as_in_real_networks(seed):
    """The part of the mean that is cubic in the targets, in which most of the noise cancels."""
    net, direct = NET.replace(depth=1, width=256), ww.DirectOptimization()

    def cubic(train, algorithm, **options):
        fits = (
            train(net, X[:3], k * Y[:3], algorithm=algorithm, seed=seed, **options) for k in (1, 2)
        )
        once, twice = (fit.predict(X[3:]).mean for fit in fits)
        return twice - 2 * once

    real = cubic(ww.simulate.trained, direct, networks=1200)
    ours, descent = (
        cubic(ww.trained, algorithm, method="first-order")
        for algorithm in (direct, ww.GradientDescent(0.01))
    )
    assert rms(ours - real) < min(rms(real), rms(descent - real)) / 3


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
    with pytest.raises(ww.OutOfRange, match=r"would reach.*expansion parameter") as caught:
        ww.trained(net, x, np.sin(2 * x[:, 0]), algorithm=algorithm, budget=0, seed=seed)
    assert caught.value.width >= 2048


def test_real_networks_report_why_theory_failed():
    fit = ww.trained(ww.MLP(1, 2), X, Y, algorithm=ww.GradientFlow(1.0), budget=0.5)
    assert fit.method != "first-order" and fit.expansion_parameter > 0.2


def test_overflowing_targets_are_refused():
    with pytest.raises(ww.OutOfRange, match="rescale"):
        ww.trained(NET, X, 1e200 * Y, method="first-order")


@pytest.mark.parametrize(
    "options",
    [
        {"ridge": -1},
        {"tolerance": 0},
        {"method": "resummed"},
        {"samples": 0},
        {"seed": -1},
        {"algorithm": "adam"},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ww.InvalidInput, match=next(iter(options))):
        ww.trained(NET, X, Y, **options)


def test_the_weights_are_those_of_the_frozen_mean():
    x, y = X[[0, 1, 2, 0]], Y[:4]
    fit = ww.trained(NET, x, y, algorithm=ww.GradientFlow(1.0), method="infinite")
    np.testing.assert_allclose(fit.weights(X[5:]) @ y, fit.predict(X[5:]).mean)
