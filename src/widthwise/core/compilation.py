"""`jax.jit` for programs whose shapes follow the user's network, so that there is no end of them.

JAX keeps every program that it has compiled, and each holds up to a few hundred memory maps. Linux
allows a process 65,530, and ends it with a segmentation fault after that.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

_MOST_PROGRAMS = 100
_programs: list[Any] = []


def bounded_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, except that all such programs are let go once there are too many."""

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        _programs.append(compiled)  # Python runs here only for a program that is new
        return function(*args, **kwargs)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(_programs) >= _MOST_PROGRAMS:
            stale, _programs[:] = set(_programs), []
            for each in stale:
                each.clear_cache()
        return compiled(*args, **kwargs)

    compiled = jax.jit(traced, **options)
    return call
