"""The map of the papers names only what exists, and leaves no reproduction out."""

import operator
import re
from pathlib import Path

import widthwise as ww

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "papers.md").read_text()


def test_every_named_test_exists():
    named = re.findall(r"`(\S+\.py)::(\w+)`", PAGE)
    assert named
    assert [n for n in named if f"def {n[1]}(" not in (ROOT / "tests" / n[0]).read_text()] == []


def test_every_named_function_is_public():
    rows = [line.split(" | ") for line in PAGE.splitlines() if line.startswith("| ")]
    names = [name for row in rows for name in re.findall(r"`([\w.]+)`", row[1])]
    assert names
    assert all(callable(operator.attrgetter(name)(ww)) for name in names)


def test_every_reproduction_is_mapped_and_pictured():
    for name in ww.studies.catalogue():
        assert f"`{name}`" in PAGE
        assert f"(images/{name}.png)" in PAGE
        assert (ROOT / "docs" / "images" / f"{name}.png").exists()
