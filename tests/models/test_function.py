"""The layer-by-layer NTK of users' functions, against their whole Jacobian."""

import equinox
import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import widthwise as ww
from widthwise.models import empirical, jaxprs
from widthwise.models.function import FunctionModel

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def plain_ntk(apply, params, x):
    flat, unravel = ravel_pytree(jax.tree.map(np.float64, params))
    jacobian = jax.jit(jax.jacrev(lambda at: apply(unravel(at), x)))(flat)
    return np.tensordot(jacobian, jacobian, (-1, -1))


def weights_found(apply, params, x):
    model, parameters = FunctionModel.of(apply, params)
    return len(jaxprs.weight_products(model.on_one_row(parameters, x), len(parameters)))


def test_a_flax_convnet():
    convolutions = (
        flax.linen.Conv(4, (3, 2), strides=(2, 1), kernel_dilation=(1, 2)),
        jnp.tanh,
        flax.linen.Conv(2, (2, 2), feature_group_count=2),
    )
    model = flax.linen.Sequential([*convolutions, lambda h: h.mean((1, 2)), flax.linen.Dense(2)])
    x = RNG.normal(size=(3, 4, 3, 2))
    shapes = jax.eval_shape(model.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda leaf: RNG.normal(size=leaf.shape), shapes)
    found = ww.SingleNetwork(model.apply, variables).ntk(x)
    assert_allclose(found, plain_ntk(model.apply, variables, x), atol=1e-11)
    assert weights_found(model.apply, variables, x) == 2


def test_an_equinox_module():
    model, x = equinox.nn.MLP(3, 3, 3, 1, key=jax.random.key(0)), RNG.normal(size=(4, 3))
    arrays, rest = equinox.partition(model, equinox.is_array)
    expected = plain_ntk(lambda at, x: jax.vmap(equinox.combine(at, rest))(x), arrays, x)

    def apply(model, x):
        return jax.vmap(model)(x)

    assert_allclose(ww.SingleNetwork(apply, model).ntk(x), expected, atol=1e-12)
    assert weights_found(apply, model, x) == 2


@jax.jit
def tangled(p, x):
    """Weights that are scaled, transposed, used at two positions, shared, and multiplied."""
    h = jnp.tanh(jnp.einsum("oi,rpi->rpo", 0.3 * p["first"].T / jnp.sqrt(2.0), x))
    h = jnp.sin(h.sum(1) @ p["shared"]) @ p["shared"]
    return h @ (p["left"] @ p["right"])


def test_tiles_panels_and_groups_of_outputs_change_nothing(monkeypatch):
    shapes = {"first": (24, 20), "shared": (20, 20), "left": (20, 2), "right": (2, 3)}
    params = {name: RNG.normal(size=shape) / 3 for name, shape in shapes.items()}
    x, network = RNG.normal(size=(5, 2, 24)), ww.SingleNetwork(tangled, params)
    expected = plain_ntk(tangled, params, x)
    assert weights_found(tangled, params, x) == 3
    for name, value in {"_TILE": 3500, "_PANEL": 5000, "_MOST_TRACED": 2}.items():
        monkeypatch.setattr(empirical, name, value)
    assert_allclose(network.ntk(x), expected, atol=1e-11)
    assert_allclose(network.ntk(x[:2], x), expected[:2], atol=1e-11)
    assert_allclose(network.ntk(x, trace=True), np.einsum("aibi->ab", expected) / 3, atol=1e-11)
