"""Files appear whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from widthwise.core.errors import InvalidInput


def replace_file(path: Path, content: bytes) -> None:
    """Write `content`, and keep the permissions of any file that it replaces."""
    if path.exists() and not path.is_file():
        raise InvalidInput(f"Cannot write {path}: it is not a file of its own.")
    with scratch_beside(path) as scratch:
        scratch.write_bytes(content)
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path.resolve())


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A temporary name on the same file system, from which a rename is atomic."""
    try:
        with tempfile.TemporaryDirectory(prefix=".widthwise-", dir=path.resolve().parent) as folder:
            yield Path(folder, path.name)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from error
