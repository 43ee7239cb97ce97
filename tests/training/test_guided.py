import dataclasses

import numpy as np
import pytest

import widthwise as ww
from tests.cases import load, network_of, true_error
from widthwise.core.arrays import in_float64
from widthwise.layers import Conv, Dense, Flatten, Residual
from widthwise.networks.narrowing import narrowed
from widthwise.routes.route import as_demand
from widthwise.simulate.trainers.pairs import Pairs
from widthwise.training.guided.pooling import Deviations, Pooling
from widthwise.training.guided.steps import GuidedSteps
from widthwise.training.problem import TrainingProblem
from widthwise.training.routes.guided import GuidedRoute

DIGITS = load("paired")[0]


@pytest.fixture(scope="module")
def digits(seed):
    return ww.trained(network_of(DIGITS), DIGITS["x_train"], DIGITS["y_train"], seed=seed)


def test_ten_classes_with_relu_are_answered_within_the_stated_error(digits):
    """Infinite width is off by 1.2 in the variance here."""
    found = true_error(digits.predict(DIGITS["x_test"]), DIGITS["measured"])
    assert digits.method == "guided" and digits.error.worst <= 0.1
    assert np.all(np.less(found, (0.1, 0.15))) and np.all(
        np.less(found, 2 * np.array(digits.error))
    )
    assert [quote.method for quote in digits.considered] == [
        "first-order",
        "guided",
        "simulated",
        "infinite",
    ]
    assert "corner" in str(digits.considered)


def test_a_prediction_trains_nothing_and_ignores_the_other_rows(digits, monkeypatch):
    monkeypatch.setattr(Pairs, "train", None)
    x_test = np.array(DIGITS["x_test"][:12])
    together, alone = digits.predict(x_test, covariance=True), digits.predict(x_test[-1:])
    np.testing.assert_allclose(together.mean[-1:], alone.mean, rtol=1e-7, atol=1e-10)
    np.testing.assert_allclose(together.variance[-1:], alone.variance, rtol=1e-7)
    assert np.linalg.eigvalsh(together.covariance.reshape(120, 120))[0] > -1e-12
    fitted = digits.predict(DIGITS["x_train"][:12])
    np.testing.assert_allclose(fitted.mean, DIGITS["y_train"][:12], atol=1e-4)


def test_draws_have_the_predicted_moments(digits, seed):
    x_test = DIGITS["x_test"][:2]
    draws, prediction = digits.sample(x_test, 4000, seed=seed), digits.predict(x_test)
    assert draws.shape == (4000, 2, 10)
    assert np.abs((draws.mean(axis=0) - prediction.mean) / prediction.std).max() < 5.5 / 4000**0.5
    assert np.abs(draws.var(axis=0) / prediction.variance - 1).max() < 5.5 * (2 / 4000) ** 0.5


@pytest.mark.parametrize(
    ("algorithm", "ridge", "earlier"),
    [(ww.GradientFlow(), 0.0, (0.0, 0.01, 0.4)), (ww.GradientFlow(40.0), 0.3, (1.0,))],
)
@in_float64
def test_guided_steps_converge_to_the_simulators_flow(algorithm, ridge, earlier):
    """The same narrow networks, with repeated rows, at every stop."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, 10))[[*range(12), 0, 0]], rng.normal(size=(14, 2))
    net = ww.MLP(2, 48, "tanh", bias_variance=0.1)
    problem = TrainingProblem(net, x, y, algorithm, ridge, 0, earlier)
    route = GuidedRoute(problem, as_demand(None, 60), None)
    own = route.trainer
    steps = GuidedSteps.of(
        route.guide.modes, problem.rows.counts, route.guide.gains, ridge, algorithm.time, 12
    )

    def outputs(integrator):
        ensemble = route._ensemble(Pairs(own.using(integrator), 0, 4))
        ensemble.grow(4)
        return ensemble.probed

    exact, guidance = outputs(own.integrator.finer().finer()), route.guide.at_probes
    frozen = guidance.mean[:, None] + exact.twin
    coarse, fine = (
        outputs(dataclasses.replace(steps, stiffness=4.0, fineness=fineness)).plus
        for fineness in (1.0, 4.0)
    )
    left, less, whole = (np.linalg.norm(each - exact.plus) for each in (coarse, fine, frozen))
    assert less < left / 2 and less < 0.05 * whole
    np.testing.assert_allclose(
        fine[0] if earlier[0] == 0 else 0, exact.initial[0] * (earlier[0] == 0), atol=1e-5
    )


@pytest.mark.parametrize(("pairs", "spread"), [(6, 0.05), (20, 0.3), (200, 2.0)])
def test_pooling_states_its_error_whether_rows_are_alike_or_not(pairs, spread, seed):
    """Made-up pairs, whose rows have known variances and shifts."""
    rng, stated, found = np.random.default_rng(seed), [], []
    for _ in range(6):
        ratio = 0.5 * np.exp(spread * rng.normal(size=(128, 2)))
        shift = min(spread, 0.5) * np.sqrt(ratio) * rng.normal(size=ratio.shape)
        twin, own, even = rng.normal(size=(3, pairs, 128, 2))
        odd = np.sqrt(0.85 * ratio) * (0.8 * twin + 0.6 * own)
        even = shift + np.sqrt(0.15 * ratio) * even
        rows = Deviations(even, odd, twin, np.ones_like(twin), rng.normal(size=(2, 128, 2)))
        pooling = Pooling(rows)
        mean, variance = pooling.moments(rows)
        stated.append(np.square(pooling.error))
        found.append([np.mean((mean - shift) ** 2 / ratio), np.mean((variance / ratio - 1) ** 2)])
    honesty = np.sqrt(np.mean(found, axis=0) / np.mean(stated, axis=0))
    assert np.all((honesty > 0.4) & (honesty < 1.6))
    # A row's own plain moments would be off by this much.
    assert np.mean(found, axis=0)[1] < 2 / pairs


def test_a_narrower_network_has_the_same_limit():
    layers = Conv(64), Residual("relu", Conv(64)), "relu", Flatten(), Dense(96), "tanh", Dense(3)
    net, x = ww.Network(*layers, parameterization="pytorch"), np.ones((1, 4, 2))
    narrow = narrowed(net, (4, 2), 0.25)
    widths = [layer.fan_out for layer in narrow.layers if hasattr(layer, "fan_out")]
    assert widths == [16, 24, 3]
    numbers = (
        [stack[1][3:] for stack in ww.simulate.network(each, x.shape[1:]).model.stacks]
        for each in (net, narrow)
    )
    assert next(numbers) == next(numbers)


def test_networks_too_wide_to_train_are_answered_from_narrower_ones(seed):
    x, y, x_test = DIGITS["x_train"], DIGITS["y_train"], DIGITS["x_test"]
    net = network_of(DIGITS)
    fit = ww.trained(net.replace(width=1024), x, y, budget=1.0, seed=seed)
    limit = ww.trained(net, x, y, method="infinite").predict(x_test)
    # The reference has 0.46 of the limit's variance at width 128, and the 0.9th power of the
    # widths' ratio makes that 0.89.
    assert fit.method == "guided" and fit.share <= 1 / 4 and fit.error.worst < 0.1
    assert 0.85 < np.mean(fit.predict(x_test).variance / limit.variance) < 0.95
    vast = ww.trained(net.replace(width=10**7), x, y, budget=2.0, seed=seed)
    assert vast.method == "infinite" and 0 < vast.error.worst < 0.02


def test_steps_stay_guided_where_the_ntk_grows_severalfold(seed):
    """From PyTorch's small start the first steps that are tried diverge."""
    net = ww.MLP(2, 128, "relu", parameterization="pytorch")
    x, y = np.array(DIGITS["x_train"][:40]), np.array(DIGITS["y_train"][:40])[:, :5].sum(1)
    sgd = ww.GradientDescent(0.001, 2000)
    fit = ww.trained(
        net, x / x.std() / 1.3, 2 * np.sign(y), algorithm=sgd, tolerance=0.25, seed=seed
    )
    assert isinstance(fit.pairs.trainer.integrator, GuidedSteps)


def test_a_tolerance_finer_than_pooling_allows_goes_to_the_simulator(seed):
    x = np.random.default_rng(0).normal(size=(6, 3))
    options = {"algorithm": ww.GradientDescent(0.02, 20), "tolerance": 0.02, "seed": seed}
    fit = ww.trained(ww.MLP(1, 8, "relu"), x, x[:, 0], **options)
    assert fit.method == "simulated" and fit.error.worst <= 0.02
