"""Imports run one way, and the library leaves its caller's JAX alone."""

import ast
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import widthwise as ww

LEVELS = [
    {"__init__", "__main__"},
    {"cli", "sklearn", "plots", "traceable", "layers", "torch"},
    {"studies"},
    {"tables"},
    {"bayes", "training"},
    {"routes"},
    {"prior"},
    {"gaussian"},
    {"simulate"},
    {"models"},
    {"networks"},
    {"core"},
]
LEVEL_OF = {name: level for level, names in enumerate(LEVELS) for name in names}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (
            f"{name}.__init__".split(".")[1] for name in names if name.startswith("widthwise")
        )


def test_imports_run_down_the_layout():
    root = Path(ww.__file__).parent
    edges = {
        (path.relative_to(root).parts[0].removesuffix(".py"), part)
        for path in root.rglob("*.py")
        for part in imported_parts(path)
    }
    assert ("bayes", "prior") in edges
    upward = {(a, b) for a, b in edges if a != b and LEVEL_OF.get(b, 0) <= LEVEL_OF[a]}
    assert upward <= {("cli", "plots")}


def test_every_public_name_loads():
    for module in ww, ww.studies, ww.plots, ww.simulate:
        assert all(getattr(module, name) is not None for name in module.__all__)


def answers(seed):
    rng = np.random.default_rng(seed)
    net, x = ww.MLP(2, 512, "erf", bias_variance=0.1), rng.standard_normal((9, 8))
    fits = ww.posterior(net, x[:6], x[:6, 0], noise=0.1), ww.trained(net, x[:6], x[:6, 0])
    return np.concatenate([ww.kernels(net, x).ntk.ravel(), *(f.predict(x[6:]).mean for f in fits)])


def test_the_callers_jax_settings_neither_change_nor_matter():
    before = dict(jax.config.values)
    plain = answers(0)
    assert dict(jax.config.values) == before and jnp.ones(1).dtype == jnp.float32
    with jax.numpy_rank_promotion("raise"), jax.default_prng_impl("rbg"):
        assert np.array_equal(answers(0), plain)


def test_several_threads_get_the_answers_of_one():
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(answers, range(4)))
    np.testing.assert_allclose(together, [answers(seed) for seed in range(4)], rtol=1e-9)
