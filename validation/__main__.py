"""Run the validations, all or those named, and fail if any does."""

import subprocess
import sys
from pathlib import Path

every = [
    path.stem
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))
    if "__main__" in path.read_text()
]
failed = [
    name
    for name in sys.argv[1:] or every
    if subprocess.run([sys.executable, "-m", f"validation.{name}"], check=False).returncode
]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
