"""Find and run the reproductions."""

import importlib
import pkgutil
import re

import widthwise.studies.reproductions as reproductions
from widthwise.core.arrays import in_float64
from widthwise.core.checks import as_choice, as_count
from widthwise.studies.findings import Findings, Reproduction


def catalogue() -> dict[str, Reproduction]:
    """Every result of the papers that `reproduce` can recompute, by name, a paper at a time."""
    modules = pkgutil.iter_modules(reproductions.__path__, f"{reproductions.__name__}.")
    found = [
        value
        for module in modules
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, Reproduction)
    ]
    return {entry.name: entry for entry in sorted(found, key=_place)}


@in_float64
def reproduce(name: str, *, seed: int = 0) -> Findings:
    """Recompute one figure or table: the paper's claims beside what is measured, and the panels."""
    entries = catalogue()
    return entries[as_choice(name, "reproduction", entries)].run(as_count(seed, "seed", at_least=0))


def _place(entry: Reproduction) -> str:
    """The source, padded so that slide 9 comes before slide 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(3), entry.source)
