import gc
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from widthwise.core import compilation


@pytest.mark.skipif(sys.platform != "linux", reason="it counts Linux's memory maps")
def test_compiled_programs_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(compilation, "_MOST_PROGRAMS", 4)
    monkeypatch.setattr(compilation, "_programs", [])
    program = compilation.bounded_jit(lambda x: jnp.tanh(x).sum())

    def maps_after(sizes):
        assert all(program(np.zeros(size, np.float32)) == 0 for size in sizes)
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    first, four, many = maps_after([1]), maps_after(range(2, 5)), maps_after(range(5, 29))
    assert many - four < 2 * (four - first)
