"""Keep the answers of real networks, which take most of a validation's time, between runs."""

from importlib import metadata
from pathlib import Path

import joblib

import widthwise

# The simulators import only these (tests/test_layout.py), so other work keeps the cache.
JUDGES = {"simulate", "models", "networks", "core"}
LIBRARIES = ("blackjax", "jax", "jaxlib", "numpy", "scipy")


def fingerprint(package):
    """A digest of all the code that the answers can depend on."""
    sources = {
        path.relative_to(package).as_posix(): path.read_bytes()
        for path in package.rglob("*.py")
        if path.relative_to(package).parts[0] in JUDGES
    }
    return joblib.hash((sources, [metadata.version(name) for name in LIBRARIES]))


_FOLDER = Path(__file__).parent / ".simulated_cache" / fingerprint(Path(widthwise.__file__).parent)
# joblib adds the decorated function's own source and its arguments to the key.
cached = joblib.Memory(_FOLDER, verbose=0).cache
