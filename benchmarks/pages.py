"""The manual's pages of figures, in which each module's output follows a comment with its name."""

import re
from pathlib import Path

_SECTION = re.compile(r"^<!-- (\w+) -->\n.*?(?=^<!-- |\Z)", re.MULTILINE | re.DOTALL)


class Page:
    def __init__(self, name):
        self._path = Path(__file__).parent.parent / "docs" / f"{name}.md"

    @property
    def sections(self):
        return _SECTION.findall(self._path.read_text())

    def write(self, name, text):
        """Replace one section, and show it."""
        print(text, flush=True)

        def replaced(match):
            return f"<!-- {name} -->\n{text.strip()}\n\n" if match[1] == name else match[0]

        self._path.write_text(_SECTION.sub(replaced, self._path.read_text()))
