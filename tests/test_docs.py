"""Run the Python examples of the README and the manual, and check their links."""

import functools
import importlib.util
import inspect
import re
from pathlib import Path

import pytest

import widthwise as ww

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def reseeded(seed, monkeypatch):
    """The examples leave `seed` at its default, and what they assert must hold for any."""
    for module in ww, ww.simulate, ww.studies:
        for name in module.__all__:
            function = getattr(module, name)
            if inspect.isfunction(function) and "seed" in inspect.signature(function).parameters:
                monkeypatch.setattr(module, name, functools.partial(function, seed=seed))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch, reseeded):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {}
    for example in EXAMPLE.finditer(text):
        if "import torch" in example[1] and not importlib.util.find_spec("torch"):
            if page.name == "README.md":  # its other example stands alone
                continue
            pytest.skip("needs PyTorch")
        padding = "\n" * text.count("\n", 0, example.start(1))  # so that errors show the right line
        exec(compile(padding + example[1], page, "exec"), namespace)


def test_links_lead_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([\w./-]+\.\w+)[#)]", page.read_text())
    ]
    assert links and [link for link in links if not link.exists()] == []
