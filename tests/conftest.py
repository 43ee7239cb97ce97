import jax
import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="redraw the statistical tests' samples")


@pytest.fixture(scope="session")
def seed(request):
    """The seed of whatever a test samples. `seed + 1` and so on, below 1000, are its too."""
    return 1000 * request.config.getoption("seed")


def pytest_itemcollected(item):
    if "seed" in item.fixturenames:
        item.add_marker("statistical")


def pytest_configure(config):
    # Test workers, and later runs, share what any of them has compiled.
    jax.config.update("jax_compilation_cache_dir", str(config.rootpath / ".jax_cache"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
