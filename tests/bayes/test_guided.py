import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import widthwise as ww
from tests.cases import errors, load, network_of
from tests.simulate import plain
from widthwise.bayes.guided.chains import _noise
from widthwise.bayes.guided.langevin import Langevin

NARROW = next(case for case in load("posteriors") if case["name"] == "wine-relu-d2-w64-p32")
LINEAR = load("deep_linear")[0]
X, Y, X_TEST = plain.data_of(LINEAR)


def posterior_of(case, **options):
    x, y, _ = plain.data_of(case)
    return ww.posterior(network_of(case), x, y, **{"noise": case["noise"]} | options)


@pytest.fixture(scope="module")
def narrow_fit(seed):
    return posterior_of(NARROW, tolerance=0.07, seed=seed)


def test_it_takes_over_from_theory_and_states_its_error(narrow_fit):
    real = {name: np.array(values) for name, values in NARROW["measured"].items()}
    found = narrow_fit.predict(NARROW["x_test"])
    assert isinstance(narrow_fit, ww.Posterior) and found.method == "guided"
    assert found.expansion_parameter > 0.25 and found.error.worst <= 0.07
    assert (errors(found, real) < 3 * np.array(found.error)).all()  # infinite width has 0.6
    assert [quote.method for quote in narrow_fit.considered][:2] == ["resummed", "guided"]
    assert narrow_fit.rhat < 1.2 and narrow_fit.effective_draws > 20


def test_predictions_run_no_chain_and_agree_with_each_other(narrow_fit, monkeypatch, seed):
    monkeypatch.delattr(Langevin, "advance")
    x_test = np.array(NARROW["x_test"])
    together = narrow_fit.predict(x_test, covariance=True)
    alone = pickle.loads(pickle.dumps(narrow_fit)).predict(x_test[5:])
    np.testing.assert_allclose(alone.variance, together.variance[5:], rtol=1e-9)
    draws = narrow_fit.sample(x_test, draws=4000, seed=seed)
    white = (draws - together.mean) @ np.linalg.inv(np.linalg.cholesky(together.covariance)).T
    np.testing.assert_allclose(white.T @ white / len(white), np.eye(8), atol=0.15)


def test_a_refusal_names_a_tolerance_and_a_budget_that_work(seed):
    asked = {"tolerance": 0.07, "budget": 0.3, "seed": seed}
    with pytest.raises(ww.OutOfRange, match='"guided"') as refusal:
        posterior_of(NARROW, **asked)
    remedies = dict(re.findall(r"(tolerance|budget)=([\d.]*\d)", str(refusal.value)))
    assert len(remedies) == 2
    for name, value in remedies.items():
        changed = asked | {name: float(value)}
        assert posterior_of(NARROW, **changed).error.worst <= changed["tolerance"]


def test_the_exact_deep_linear_posterior_and_evidence_on_any_executor(seed):
    fit = posterior_of(LINEAR, method="guided", budget=2, seed=seed)
    found, exact = fit.predict(X_TEST), posterior_of(LINEAR)
    assert (errors(found, vars(exact.predict(X_TEST))) < 4 * np.array(fit.error)).all()
    assert abs(fit.log_evidence - LINEAR["log_evidence"]) < 5 * fit.log_evidence_se < 1
    with ThreadPoolExecutor(1) as pool:
        again = posterior_of(LINEAR, method="guided", budget=2, seed=seed, executor=pool)
    assert np.array_equal(again.predict(X_TEST).mean, found.mean)


def test_the_evidence_is_that_of_real_networks_beyond_theory(seed):
    x, y, _ = plain.data_of(NARROW)
    question = network_of(NARROW), x, y
    real = ww.log_evidence(*question, noise=NARROW["noise"], budget=2, seed=seed)
    guess = ww.log_evidence(*question, noise=NARROW["noise"], budget=0, seed=seed)
    assert real.trusted and not guess.trusted
    assert real.value > NARROW["infinite"]["log_evidence"] + 10 * real.error


def test_narrower_networks_show_that_infinite_width_will_do(seed):
    x, y, _ = plain.table(6)
    fit = ww.posterior(ww.MLP(2, 10**7, residual=0.5), x, y, noise=0.1, budget=0.5, seed=seed)
    assert fit.method == "infinite" and 0 < fit.error.worst < 0.01


def test_the_error_shows_chains_that_differ_or_drift(seed):
    series = np.random.default_rng(seed).normal(size=(4, 100, 2000))
    assert _noise(series) == pytest.approx(1 / 20, rel=0.3)
    assert _noise(series + np.array([0, 0, 0, 2])[:, None, None]) == pytest.approx(0.5, rel=0.05)
    assert _noise(series + np.linspace(0, 1, 100)[:, None]) == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize("method", ["resummed", "guided", "simulated"])
def test_a_finite_width_method_never_answers_at_infinite_width(method):
    with pytest.raises(ww.InvalidInput, match="finite networks"):
        ww.posterior(ww.MLP(1), X, Y, noise=0.1, method=method)
