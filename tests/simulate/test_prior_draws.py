import jax
import numpy as np
import pytest

import widthwise as ww
from tests.simulate import plain
from widthwise import simulate

X = plain.table(3, features=5)[0]


def within_errors(draws, expected):
    """Four standard errors of half the draws, which leaves room for a hundred comparisons."""
    return np.abs(draws.mean(axis=0) - expected) < 4 * draws.std(axis=0) / (len(draws) / 2) ** 0.5


def test_deep_linear_draws_have_the_exact_fourth_moment(seed):
    draws = simulate.prior(ww.MLP(3, (6, 12, 12), "linear"), X, networks=60_000, seed=seed)
    kernel = X @ X.T / 5
    fourth = np.diag(kernel) ** 2 * (1 + 2 / 6) * (1 + 2 / 12) ** 2
    last = np.diagonal(draws.kernels[:, -1], axis1=1, axis2=2)
    assert within_errors(draws.kernels, kernel).all()
    assert within_errors(last**2, fourth).all()
    assert within_errors(draws.outputs[..., 0] ** 4, 3 * fourth).all()
    assert not within_errors(last**2, np.diag(kernel) ** 2).any()


@pytest.mark.parametrize(
    "net",
    [
        ww.MLP(2, 8, "gelu", bias_variance=0.3, residual=0.5, output_scale=2.0),
        ww.ShapedMLP(5, 8, -0.5, 0.3),
    ],
)
def test_drawing_only_what_the_rows_see_changes_no_moment(net, seed):
    seen, whole = (
        simulate.prior(net, X / 2, networks=8000, outputs=2, ntk=ntk, seed=seed)
        for ntk in (False, True)
    )
    assert within_errors(seen.kernels - whole.kernels, 0).all()
    assert within_errors(seen.kernels**2 - whole.kernels**2, 0).all()
    assert within_errors(seen.outputs**2 - whole.outputs**2, 0).all()


def test_the_ntk_is_the_gram_matrix_of_the_gradients():
    net = ww.MLP(2, 8, "gelu", bias_variance=0.3, residual=0.5, output_scale=2.0)
    net = net.replace(weight_rate=0.7, bias_rate=0.1)
    # The first network of each call is drawn from the same random numbers.
    draws, real = (
        simulate.prior(net, X, networks=1, outputs=2, ntk=True),
        simulate.network(net, 5, 2),
    )
    with jax.enable_x64(True):
        slopes = jax.tree.leaves(jax.jit(jax.jacrev(real.apply))(real.parameters, X))
    jacobian = np.concatenate([np.reshape(slope, (6, -1)) for slope in slopes], axis=1)
    np.testing.assert_allclose(draws.outputs[0], real(X), rtol=1e-10)
    np.testing.assert_allclose(draws.ntk[0].reshape(6, 6), jacobian @ jacobian.T, rtol=1e-10)


def test_refusals():
    with pytest.raises(ww.InvalidInput, match="finite width"):
        simulate.prior(ww.MLP(2), X)
    with pytest.raises(ww.OutOfRange, match="networks fit"):
        simulate.prior(ww.MLP(2, 8), X, networks=10**12)
    with pytest.raises(ww.OutOfRange, match="overflows"):
        simulate.prior(ww.MLP(3, (6, 12, 12), "linear"), 1e200 * X)
