"""What must hold for any network and any data, under default settings."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import widthwise as ww

LEARNERS = {
    "posterior": lambda net, x, y, **options: ww.posterior(net, x, y, noise=0.1, **options),
    "trained": lambda net, x, y, **options: ww.trained(
        net, x, y, algorithm=ww.GradientFlow(2.0), **options
    ),
}
either_way = pytest.mark.parametrize("learn", LEARNERS.values(), ids=LEARNERS)


def ordinary_problem(number):
    rng = np.random.default_rng(number)
    net = ww.MLP(2, 200, "erf", weight_variance=rng.uniform(0.8, 2), bias_variance=rng.random())
    x = rng.standard_normal((15, 5))
    return net, x[:9], np.sin(x[:9, 0]) + 0.3 * rng.standard_normal(9), x[9:]


@either_way
@settings(max_examples=3)
@given(number=st.integers(0, 999))
def test_reordering_and_rotating_change_nothing_beyond_the_standard_error(learn, seed, number):
    net, x, y, x_test = ordinary_problem(number)
    rng = np.random.default_rng(number)
    order, rotation = rng.permutation(len(x)), np.linalg.qr(rng.standard_normal((5, 5)))[0]
    plain = learn(net, x, y, seed=seed).predict(x_test)
    moved = learn(net, x[order] @ rotation, y[order], seed=seed + 1).predict(x_test @ rotation)
    for moment in "mean", "variance":
        error = np.hypot(*(getattr(p, f"{moment}_se") for p in (plain, moved)))
        assert (np.abs(getattr(plain, moment) - getattr(moved, moment)) < 5 * error).all()


@either_way
@settings(max_examples=3)
@given(number=st.integers(0, 999))
def test_corrections_vanish_as_one_over_the_width(learn, seed, number):
    net, x, y, x_test = ordinary_problem(number)
    limit = learn(net, x, y, method="infinite").predict(x_test)
    narrow, wide = (
        learn(net.replace(width=n), x, y, seed=seed).predict(x_test) for n in (1000, 10_000)
    )
    for moment in "mean", "variance":
        sizes = [
            np.linalg.norm(getattr(p, moment) - getattr(limit, moment)) for p in (narrow, wide)
        ]
        assert sizes[0] / sizes[1] == pytest.approx(10, rel=0.1)


@st.composite
def awkward_problems(draw):
    """Tiny or huge, repeated, zero or collinear: anything that is valid input."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    rows, features = draw(st.integers(1, 12)), draw(st.sampled_from([1, 5]))
    scales = st.sampled_from([1.0, 1.0, 0.0, 1e-30, 1e-5, 1e4, 1e30])
    x = draw(scales) * rng.standard_normal((rows, features))
    x[rng.integers(rows)] = draw(st.sampled_from([0, 1, -1, 1 + 1e-9])) * x[0]
    net = ww.MLP(
        draw(st.integers(1, 2)),
        draw(st.sampled_from([None, 1, 64, 10**6])),
        draw(st.sampled_from(["erf", "relu", "linear"])),
        weight_variance=draw(st.sampled_from([None, None, 0.0, 30.0])),
        bias_variance=draw(st.sampled_from([0.0, 0.1])),
    )
    return (
        net,
        x,
        draw(scales) * rng.standard_normal(rows),
        np.vstack([x[:1], 0 * x[:1], x[-1:] + 1]),
    )


def repeated_rows(activation):
    _, x, y, x_test = ordinary_problem(0)
    return (
        ww.MLP(2, 10**6, activation),
        np.vstack([x, x[:1], 0 * x[:1]]),
        np.r_[y, 0, 0],
        x_test[:3],
    )


@settings(max_examples=40)
@example(problem=repeated_rows("relu"), noise=0.1, time=1.0)
@example(problem=repeated_rows("erf"), noise=None, time=1.0)
@given(
    problem=awkward_problems(),
    noise=st.sampled_from([None, None, 0.0, 1e-12, 0.1]),
    time=st.sampled_from([0.0, 1.0, np.inf]),
)
def test_theory_gives_finite_numbers_or_one_of_our_errors(problem, noise, time):
    net, x, y, x_test = problem
    try:
        if noise is None:
            fit = ww.trained(net, x, y, algorithm=ww.GradientFlow(time), budget=0)
        else:
            fit = ww.posterior(net, x, y, noise=noise, budget=0)
            assert np.isfinite(fit.log_evidence)
        found = fit.predict(x_test, covariance=True)
    except ww.OutOfRange:
        # Only a width can be too much for theory, and not a vast one on a mild problem.
        mild = max(np.abs(x).max(), np.abs(y).max(), net.weight_variance) < 10 and (
            noise == 0.1 or (noise is None and time <= 1 and net.activation != "relu")
        )
        assert net.width is not None and not (mild and net.width == 10**6)
        return
    numbers = found.mean, found.covariance, found.mean_se, found.variance_se
    assert all(np.isfinite(part).all() for part in numbers) and (found.variance >= 0).all()
    assert (found.method == "infinite") == (net.width is None)
