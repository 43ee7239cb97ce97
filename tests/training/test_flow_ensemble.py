import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm

import widthwise as ww
from tests.cases import each_case, network_of, remove_shifts
from tests.margins import averaged, rms, spread_over_errors
from widthwise.core.accuracy import probe_rows
from widthwise.prior.response import response
from widthwise.training.flow import draws, expansion
from widthwise.training.flow import sample as neuron_sample
from widthwise.training.tensors.ensemble import TensorEnsemble

NET = ww.MLP(2, 256, "erf", weight_variance=1.5, bias_variance=0.1)


def table(rows, outputs=(), seed=0, tests=4):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows + tests, 4))
    return x[:rows], random.normal(size=(rows, *outputs)), x[rows:]


def first_order(net, x, y, time=np.inf, **options):
    return ww.trained(net, x, y, algorithm=ww.GradientFlow(time), method="first-order", **options)


@each_case("trained_ensembles", lambda case: "first_order" in case and len(case["x_train"]) < 20)
def test_agrees_with_the_reference_and_with_its_real_networks(case, seed):
    problem = network_of(case), case["x_train"], case["y_train"]
    fits = [first_order(*problem, samples=40_000, seed=seed + run) for run in range(2)]
    prediction = averaged(fit.predict(case["x_test"]) for fit in fits)
    for moment in ("mean", "variance"):
        ours, error = getattr(prediction, moment), getattr(prediction, f"{moment}_se")
        theirs, real, infinite = (case[k][moment] for k in ("first_order", "measured", "infinite"))
        assert rms((ours - theirs) / np.hypot(error, case["first_order"][f"{moment}_se"])) < 2
        # What is left is of second order, as the reference's own formula shows, or sampling noise.
        assert rms(ours - real) < rms(np.subtract(theirs, real)) + 2 * rms(error)
        assert rms(error) / 2**0.5 < rms(np.subtract(infinite, real)) / 4  # that of the average


def test_terms_and_covariance_agree_with_the_tensors(seed):
    net = ww.MLP(
        2,
        (48, 96),
        "erf",
        weight_variance=2.0,
        bias_variance=0.2,
        weight_rate=0.7,
        output_scale=0.7,
    )
    x, y, x_test = table(3, (2,), tests=2)
    x, y = x[[0, 1, 2, 0]], 3 * np.vstack([y, [1.0, -1.0]])
    oracle = TensorEnsemble(net, x, y, ww.GradientFlow(), seed, 2048)
    fits = [first_order(net, x, y, samples=80_000, seed=seed + run) for run in range(2)]
    theirs, *runs = (each.predict(x_test, covariance=True) for each in (oracle, *fits))
    ours = averaged(runs)
    infinite = ww.trained(net, x, y, method="infinite").predict(x_test, covariance=True)

    np.testing.assert_allclose(sum(runs[0].terms.values()), runs[0].mean)
    for name, term in theirs.terms.items():
        assert rms(np.mean([run.terms[name] for run in runs], axis=0) - term) < 0.15 * rms(term), (
            name
        )
    assert rms((ours.mean - theirs.mean) / np.hypot(ours.mean_se, theirs.mean_se)) < 2
    error = ours.covariance - theirs.covariance
    assert rms(error) < min(
        2 * rms(ours.variance_se), rms(theirs.covariance - infinite.covariance) / 4
    )
    assert rms(error[:, 0, :, 1]) < rms(theirs.covariance[:, 0, :, 1]) / 3
    assert fits[0].expansion_parameter == pytest.approx(oracle.expansion_parameter, rel=0.1)


@pytest.mark.parametrize(
    ("moment", "size", "networks"), [("mean", 0.5, 8000), ("variance", 1.5, 4000)]
)
def test_stopping_early_agrees_with_real_networks(moment, size, networks, seed):
    """Small targets keep the mean's next order small; large ones lift the variance out of noise."""
    net, algorithm = NET.replace(width=32), ww.GradientFlow(1.0)
    x, y, x_test = table(6)
    x[5], y, x_test = x[0], size * y, np.vstack([x_test, x[:3]])
    infinite = ww.trained(net, x, y, algorithm=algorithm, method="infinite")
    real = ww.simulate.trained(
        net, x, y, algorithm=algorithm, networks=networks, control=infinite.weights, seed=seed
    ).predict(x_test)
    ours = first_order(net, x, y, 1.0, samples=20_000, seed=seed).predict(x_test)
    left, before = (
        rms(getattr(p, moment) - getattr(real, moment)) for p in (ours, infinite.predict(x_test))
    )
    assert left < before / 3


def test_the_kernels_shifts_act_as_on_the_frozen_ensemble(monkeypatch):
    """They are too small a part for sampled tests to see. On the same neurons they are exact."""
    x, y, x_test = table(5)
    prior, tests = response(NET, np.vstack([x_test, x])), len(x_test)

    def frozen(share):
        nngp, ntk = prior.nngp + share * prior.nngp_shift, prior.ntk + share * prior.ntk_shift
        train = ntk[tests:, tests:]
        weights = ntk[:tests, tests:] @ np.linalg.solve(train, np.eye(5) - expm(-train))
        covector = np.hstack([np.eye(tests), -weights])
        return np.array([weights @ y, np.diag(covector @ nngp @ covector.T)])

    def moments():
        found = first_order(NET, x, y, 1.0, samples=1).predict(x_test)
        return np.array([found.mean, found.variance])

    shifted = moments()
    remove_shifts(monkeypatch, expansion)
    for found, expected in zip(shifted - moments(), (frozen(1) - frozen(-1)) / 2, strict=True):
        assert rms(found - expected) < 0.02 * rms(expected)


def test_a_long_time_is_convergence(seed):
    x, y, x_test = table(6)
    slowest = np.linalg.eigvalsh(ww.kernels(NET, x).ntk)[0]
    late, end = (
        averaged(first_order(NET, x, y, time, seed=seed + run).predict(x_test) for run in range(2))
        for time in (12 / slowest, np.inf)
    )
    assert rms((late.mean - end.mean) / np.hypot(late.mean_se, end.mean_se)) < 2
    assert rms((late.variance - end.variance) / np.hypot(late.variance_se, end.variance_se)) < 2


def test_standard_errors_match_the_spread_over_seeds(seed):
    x, y, x_test = table(10, tests=30)
    runs = [
        first_order(NET, x, y, 3.0, seed=seed + s, samples=1000).predict(x_test) for s in range(48)
    ]
    for moment in ("mean", "variance"):
        assert 0.8 < spread_over_errors(runs, moment) < 1.25


def test_the_stated_error_includes_the_sampling_error(seed):
    """From so few neurons of a wide network, that is nearly all of it."""
    x, y, _ = table(10)
    fit = first_order(NET.replace(width=4096), x, y, 3.0, seed=seed, samples=1)
    found = fit.predict(probe_rows(x))
    sampling = rms(found.mean_se / found.std), rms(found.variance_se / found.variance)
    np.testing.assert_allclose(np.divide(fit.error, sampling), 1, atol=0.3)


def test_the_default_resolves_its_correction(seed):
    x, y, x_test = table(12, tests=30)
    ours, frozen = (
        ww.trained(NET.replace(width=1024), x, y, method=m, seed=seed).predict(x_test)
        for m in ("auto", "infinite")
    )
    assert ours.method == "first-order"
    assert rms(ours.mean_se) < rms(ours.mean - frozen.mean) / 3
    assert rms(ours.variance_se) < rms(ours.variance - frozen.variance) / 3


def test_converged_networks_fit_their_training_rows():
    x, y, _ = table(10, (2,))
    prediction = first_order(NET, x, y, samples=500).predict(x, covariance=True)
    np.testing.assert_allclose(prediction.mean, y, atol=1e-6)
    np.testing.assert_allclose(prediction.covariance, 0, atol=1e-9)


def test_a_row_is_the_same_in_any_company_and_after_pickling_or_redrawing(monkeypatch):
    x, y, x_test = table(8, (2,), tests=300)
    fit = first_order(NET, x, y, 2.0, samples=500)
    monkeypatch.setattr(neuron_sample, "_KEPT_BYTES", 0)
    redrawn = pickle.loads(pickle.dumps(first_order(NET, x, y, 2.0, samples=500)))
    together, few = fit.predict(x_test), redrawn.predict(x_test[[299, 7]], covariance=True)
    for name in ("mean", "variance", "mean_se"):
        np.testing.assert_allclose(getattr(together, name)[[299, 7]], getattr(few, name), 1e-9)


def test_the_path_for_accelerators_gives_the_same(monkeypatch):
    x, y, x_test = table(5)
    plain = first_order(NET, x, y, 1.0, samples=1).predict(x_test)
    monkeypatch.setattr(draws, "default_device", lambda: SimpleNamespace(platform="gpu"))
    compiled = first_order(NET, x, y, 1.0, samples=1).predict(x_test)
    assert 0 < rms(compiled.mean - plain.mean) < 1e-3 * rms(plain.mean_se)


@settings(max_examples=5)
@given(scale=st.sampled_from([0.125, 2.0, 32.0]), time=st.floats(0.1, 5))
def test_the_output_scale_only_changes_units(seed, scale, time):
    """Powers of two round alike, so both fits draw the same neurons and no noise hides a slip."""
    x, y, x_test = table(5)
    plain = first_order(NET, x, y, time, samples=1, seed=seed).predict(x_test)
    scaled = first_order(
        NET.replace(output_scale=scale), x, scale * y, time / scale**2, samples=1, seed=seed
    )
    prediction = scaled.predict(x_test)
    assert rms(prediction.mean / scale - plain.mean) < 0.01 * rms(plain.mean_se)
    assert rms(prediction.variance / scale**2 - plain.variance) < 0.01 * rms(plain.variance_se)


@pytest.mark.parametrize(
    ("net", "x", "time"),
    [
        (NET, table(5)[0], 0.0),
        (NET, table(1)[0], np.inf),
        (NET, np.ones((5, 4)), 3.0),
        (NET.replace(bias_variance=0), np.zeros((3, 4)), np.inf),
        (NET.replace(bias_variance=0), np.vstack([np.zeros(4), table(4)[0]]), np.inf),
        (NET.replace(weight_variance=0), table(5)[0], 1.0),
        (NET.replace(activation="linear", depth=3), table(9)[0], np.inf),
        (NET.replace(depth=1, residual=0.5), 3 * table(5)[0], 0.1),
    ],
)
def test_degenerate_tables_are_ordinary(net, x, time, seed):
    y, x_test = np.linspace(0, 1, len(x)), np.vstack([table(3, seed=1)[0], x[:1]])
    fit = ww.trained(net, x, y, algorithm=ww.GradientFlow(time), budget=0, seed=seed)
    prediction = fit.predict(x_test, covariance=True)
    frozen = ww.trained(net, x, y, algorithm=ww.GradientFlow(time), method="infinite")
    frozen = frozen.predict(x_test)
    np.testing.assert_allclose(prediction.mean, frozen.mean, atol=0.02)
    np.testing.assert_allclose(prediction.variance, frozen.variance, rtol=0.1, atol=1e-3)
