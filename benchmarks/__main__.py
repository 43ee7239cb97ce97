"""Run the benchmarks, all or those named, and write each one's section of docs/benchmarks.md."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
SECTION = re.compile(r"^<!-- (\w+) -->\n.*?(?=^<!-- |\Z)", re.MULTILINE | re.DOTALL)


def main(names):
    for name in names or SECTION.findall(PAGE.read_text()):
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        section = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        print(section, flush=True)
        page = PAGE.read_text()
        (old,) = (match[0] for match in SECTION.finditer(page) if match[1] == name)
        PAGE.write_text(page.replace(old, f"<!-- {name} -->\n{section.strip()}\n\n"))


main(sys.argv[1:])
