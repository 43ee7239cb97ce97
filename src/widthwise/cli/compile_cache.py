"""Keep JAX's compiled programs from run to run, in a folder that mends and limits itself."""

import contextlib
import glob
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

MAX_MEGABYTES = 200
_FAILURE = r"Error (?:reading|writing) persistent compilation cache entry for '(.*?)'"


@contextlib.contextmanager
def compile_cache() -> Iterator[None]:
    """Turn the cache on, before JAX is imported. A cache that fails costs only time.

    JAX never replaces an entry, so one that was cut short is deleted when JAX warns of it, just
    before it compiles and stores the program again.
    """
    own = platformdirs.user_cache_dir("widthwise")
    folder = Path(os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", own))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    show = warnings.showwarning

    def mend(message: Warning | str, *details: Any, **named: Any) -> None:
        if not (failure := re.match(_FAILURE, str(message))):
            return show(message, *details, **named)
        with contextlib.suppress(OSError):  # the warning names the program, but not its hash
            for entry in folder.glob(f"{glob.escape(failure[1])}-*-cache"):
                entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", _FAILURE)
    warnings.showwarning = mend
    try:
        yield
    finally:
        warnings.showwarning = show
    if folder == Path(own):  # one that the user names may serve other programs
        with contextlib.suppress(OSError):
            _trim(folder)


def _trim(folder: Path) -> None:
    """Delete the entries that were used longest ago, down to the limit.

    JAX's own limit scans the folder at every write, and fails on any entry stored without it.
    """
    entries = [(entry.stat(), entry) for entry in folder.glob("*-cache")]
    room = MAX_MEGABYTES * 10**6
    for status, entry in sorted(entries, key=lambda e: -max(e[0].st_atime, e[0].st_mtime)):
        room -= status.st_size
        if room < 0:
            entry.unlink(missing_ok=True)
