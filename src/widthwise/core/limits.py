"""Refuse at once a job that cannot fit in memory, and say what would."""

import bisect
import sys
from collections.abc import Callable
from pathlib import Path

import psutil

from widthwise.core.errors import OutOfRange

MAX_DEPTH = 100_000
_USABLE_SHARE = 0.8
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> float:
    """Bytes that one job may use.

    It follows the machine's size and caps, not its load, so the same call gets the same answer.
    """
    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        process = psutil.Process()
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            limits.append(address_space - process.memory_info().vms)
        caps = (path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists())
        limits += [int(cap) for cap in caps if cap.isdigit()]
    return _USABLE_SHARE * min(limits)


def require_memory(job: str, size: int, floats: Callable[[int], float], unit: str = "rows") -> None:
    """Raise `OutOfRange` unless `floats(size)` float64 numbers fit; `floats` must not decrease."""
    limit = memory_limit()
    if (needed := 8 * floats(size)) > limit:
        fitting = bisect.bisect(range(1, size), limit / 8, key=floats)
        raise OutOfRange(
            f"{job} needs {needed / 1e9:,.1f} GB of memory for {size:,} {unit}, and this machine "
            f"allows {limit / 1e9:,.1f} GB: at most {fitting:,} {unit} fit."
        )
