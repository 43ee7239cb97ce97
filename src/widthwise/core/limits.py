"""Refuse at once a job that cannot fit in memory, and say what would."""

import bisect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from widthwise.core.arrays import default_device
from widthwise.core.errors import OutOfRange

MAX_DEPTH = 100_000
_USABLE_SHARE = 0.8
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_TREE = Path("/sys/fs/cgroup")
# By controller, which version 2 leaves unnamed. Past memory.high a job lives, but crawls.
_CGROUP_CAPS = {"": ("memory.max", "memory.high"), "memory": ("memory.limit_in_bytes",)}


def memory_limit() -> float:
    """Bytes that one job may use, on this machine and on JAX's default device.

    It follows their size and caps, not their load, so the same call gets the same answer.
    """
    device = default_device().memory_stats() or {}  # a CPU reports none
    return min(_host_limit(), _USABLE_SHARE * device.get("bytes_limit", float("inf")))


def require_memory(job: str, size: int, floats: Callable[[int], float], unit: str = "rows") -> None:
    """Raise `OutOfRange` unless `floats(size)` float64 numbers fit; `floats` must not decrease."""
    _require(memory_limit(), job, size, floats, unit)


def require_host_memory(
    job: str, size: int, floats: Callable[[int], float], unit: str = "rows"
) -> None:
    """`require_memory` for arrays that stay in NumPy, which a small GPU does not limit."""
    _require(_host_limit(), job, size, floats, unit)


def _require(limit: float, job: str, size: int, floats: Callable[[int], float], unit: str) -> None:
    if (needed := 8 * floats(size)) <= limit:
        return
    fitting, host = bisect.bisect(range(1, size), limit / 8, key=floats), _host_limit()
    holder = default_device().device_kind if limit < host else "machine"
    raise OutOfRange(
        f"{job} needs {needed / 1e9:,.1f} GB of memory for {size:,} {unit}, and this {holder} "
        f"allows {limit / 1e9:,.1f} GB: at most {fitting:,} {unit} fit"
        + (", or all of them with JAX_PLATFORMS=cpu." if needed <= host else ".")
    )


def _host_limit() -> float:
    limits = [psutil.virtual_memory().total, *_cgroup_caps()]
    if sys.platform == "linux":
        process = psutil.Process()
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            limits.append(address_space - process.memory_info().vms)
    return _USABLE_SHARE * min(limits)


def _cgroup_caps() -> Iterator[int]:
    """The caps of this process's cgroup and of all above it: a container, a job, a slice."""
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controller, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for name in _CGROUP_CAPS.get(controller, ()):
            for level in (group, *group.parents):
                if (cap := _read(_CGROUP_TREE / controller / level / name)).isdigit():
                    yield int(cap)


def _read(path: Path) -> str:
    with suppress(OSError):  # a container sees only its own part of the tree
        return path.read_text().strip()
    return ""
