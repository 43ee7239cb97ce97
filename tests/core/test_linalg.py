import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import lapack
from scipy.stats import multivariate_normal

from widthwise.core import linalg
from widthwise.core.linalg import KernelSolver, spectrum


@given(
    rows=st.integers(1, 30),
    rank=st.integers(1, 40),
    noise=st.sampled_from([0.0, 0.3]),
    seed=st.integers(0, 999),
)
def test_the_solver_is_the_pseudo_inverse(rows, rank, noise, seed):
    rng = np.random.default_rng(seed)
    root = rng.standard_normal((rows, rank))
    kernel = root @ root.T
    covariance, solver = kernel + noise * np.eye(rows), KernelSolver(kernel, noise)
    expected = np.linalg.pinv(covariance, rcond=1e-12)
    np.testing.assert_allclose(solver.inverse(), expected, atol=1e-8 * np.abs(expected).max())
    y = covariance @ rng.standard_normal(rows)
    density = multivariate_normal(cov=covariance, allow_singular=True).logpdf(y)
    assert solver.log_density(y) == pytest.approx(density, rel=1e-8)


def test_a_short_row_is_not_mistaken_for_a_dependent_one():
    solver = KernelSolver(np.diag([1e20, 1e-20, 0.0]))
    np.testing.assert_allclose(solver.solve(np.ones(3)), [1e-20, 1e20, 0])


def test_noise_far_below_the_kernel_still_prices_what_lies_outside_it():
    found = KernelSolver(np.full((2, 2), 1e20), 0.5).log_density(np.array([1.0, -1.0]))
    assert found == pytest.approx(-2 - np.log(2 * np.pi * np.sqrt(2e20 * 0.5)))


def test_the_fast_eigensolver_is_used_as_far_as_lapack_can_count_its_workspace():
    def counts_right(rows):
        return lapack.dsyevd_lwork(rows)[0] == 1 + 6 * rows + 2 * rows**2 < 2**31

    assert counts_right(linalg._MOST_EVD_ROWS) and not counts_right(linalg._MOST_EVD_ROWS + 1)


def test_a_larger_kernel_gets_the_same_spectrum_from_another_solver(monkeypatch):
    root = np.random.default_rng(0).standard_normal((60, 20))
    expected, _ = spectrum(root @ root.T)
    drivers, eigh = [], linalg.scipy.linalg.eigh
    monkeypatch.setattr(linalg, "_MOST_EVD_ROWS", 59)
    monkeypatch.setattr(
        "scipy.linalg.eigh", lambda a, **given: drivers.append(given["driver"]) or eigh(a, **given)
    )
    values, vectors = spectrum(root @ root.T)
    assert drivers == ["evr"] and np.count_nonzero(values) == 20
    np.testing.assert_allclose(values, expected, rtol=1e-12)
    np.testing.assert_allclose(vectors * values @ vectors.T, root @ root.T, atol=1e-11)
