import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import widthwise as ww


@given(values=st.lists(st.floats(0.1, 3), min_size=1, max_size=4), share=st.floats(0.05, 1.9))
def test_descent_projectors_are_sums_over_its_steps(values, share):
    values = np.array(values)
    rate = share / values.max()
    # Residuals at each step, and the moves along each eigenvector before it.
    residual = (1 - rate * values) ** np.arange(15_000)[:, None]
    moved = (1 - residual) / values
    z = ww.projectors(values, ww.GradientDescent(rate))
    assert_allclose(z.A, rate * residual.T @ moved, atol=1e-8)
    assert_allclose(z.IA, rate * np.einsum("ta,tb,te->abe", residual, moved, moved) / 2, atol=1e-7)


def test_a_small_step_is_gradient_flow():
    values = [1e-3, 0.5, 2.0]
    for flow, descent in zip(
        ww.projectors(values), ww.projectors(values, ww.GradientDescent(1e-8)), strict=True
    ):
        assert_allclose(descent, flow, rtol=1e-6)


def test_a_divergent_step_is_told_the_largest_stable_one():
    with pytest.raises(ww.OutOfRange, match=r"under 0\.5,"):
        ww.projectors([1.0, 4.0], ww.GradientDescent(0.6))


def test_training_must_have_converged():
    for early in (ww.GradientFlow(time=1.0), ww.GradientDescent(0.1, 10)):
        with pytest.raises(ww.OutOfRange, match="end of training"):
            ww.projectors([1.0, 4.0], early)
    late, endless = (
        ww.projectors([1.0, 4.0], ww.GradientDescent(0.1, steps)) for steps in (500, None)
    )
    assert_allclose(late.IIA, endless.IIA)
    with pytest.raises(ww.InvalidInput, match="positive"):
        ww.projectors([0.0, 1.0])
