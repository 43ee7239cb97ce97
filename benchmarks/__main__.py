"""Run the benchmarks, all or those named, and write each one's section of docs/benchmarks.md."""

import subprocess
import sys

from benchmarks.pages import Page

page, failed = Page("benchmarks"), []
for name in sys.argv[1:] or page.sections:
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    if (run := subprocess.run(command, stdout=subprocess.PIPE, text=True)).returncode:
        failed.append(name)
    else:
        page.write(name, run.stdout)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
