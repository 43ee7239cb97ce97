"""Text as levels: which spellings are one level, and which markers are no level."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import numpy as np

from widthwise.tables.reading.cells import Cells, is_marker, typed

MAX_LEVELS = 50
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+|\d([.,]\d+)?[eE][+-]?\d\d?)")
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_REPEATED_LETTERS = re.compile(r"(?:([a-z])/?\1+\W?)+", re.IGNORECASE)  # genotypes, bond ratings
_ANSWERS = [{"y", "n"}, {"yes", "no"}, {"m", "f"}, {"t", "f"}, {"true", "false"}, {"on", "off"}]
_NEVER_A_LEVEL = re.compile(r"(?i:n[/.]a\.?|<na>|null|\\n|#\w.*)|\?|NaN|nan|NAN|NaT")
_MAY_BE_A_CODE = re.compile("na|[-.\N{EN DASH}\N{EM DASH}]+", re.IGNORECASE)
# A marker with this share of the other levels' mean count, and this many rows, is one of them.
_FAIR_SHARE, _FEWEST_ROWS = 0.6, 5
_STRAY = 10  # a spelling that occurs once, against this many of another, is a slip


@dataclass(frozen=True)
class Category:
    """Text with these `levels`. Any other cell is missing."""

    levels: tuple[str, ...]
    kind: Literal["category"] = "category"

    def spellings(self, cells: Cells) -> dict[str, str]:
        """For each cell, its level; an unseen level stands for itself, and a marker for ""."""
        sole = {key: group[0] for key, group in _groups(self.levels).items() if len(group) == 1}
        return {
            text: text
            if text in self.levels
            else sole.get(_key(text), "" if is_marker(text) else text)
            for text in dict.fromkeys(cells.texts)
        }

    def read(self, cells: Cells) -> np.ndarray:
        """One indicator for each level, or a row of NaN."""
        numbers = {level: number for number, level in enumerate(self.levels)}
        rows = {text: numbers.get(level, -1) for text, level in self.spellings(cells).items()}
        indicators = np.vstack([np.eye(len(numbers)), np.full(len(numbers), np.nan)])
        return indicators[[rows[text] for text in cells.texts]]


def as_category(cells: Cells, *, verbatim: bool = False) -> Category:
    """The column's levels, each in its commonest spelling. `verbatim` takes markers as text."""
    counts = Counter(filter(None, cells.texts))
    for marker in _missing(counts, verbatim):
        del counts[marker]
    groups = _groups([text for text, _ in counts.most_common()])
    answers = any(groups.keys() <= pair for pair in _ANSWERS) and len(groups) == 2
    levels: list[str] = []
    for key, group in sorted(groups.items()):
        slip = counts[group[0]] >= _STRAY and all(counts[text] == 1 for text in group[1:])
        if _NUMBER.fullmatch(key):
            merged = not any(map(_MAY_BE_THOUSANDS.fullmatch, group))
        else:
            merged = answers or slip or (key == "no" and "yes" in groups) or _is_typing(group)
        levels += group[:1] if merged else sorted(group)
    return Category(tuple(levels))


def doubts(category: Category, cells: Cells) -> Iterator[str]:
    """Remarks on the levels that might have been read otherwise."""
    column, spelled = repr(cells.name), category.spellings(cells)
    if merged := [f"{t!r} as {label!r}" for t, label in spelled.items() if label not in ("", t)]:
        yield f"In {column}, read {', '.join(merged[:3])}{', and so on' * (len(merged) > 3)}."
    for group in _groups(category.levels).values():
        if len(group) > 1:
            yield f"In {column}, kept {' and '.join(map(repr, group))} apart."
    for level in filter(_MAY_BE_A_CODE.fullmatch, category.levels):
        yield f"In {column}, took {level!r} as a level: --missing {level!r} says otherwise."


def _key(text: str) -> str:
    """What is equal for the spellings that may be one level."""
    text = typed(text)
    if _NUMBER.fullmatch(text):
        digits = f"{Decimal(text.replace(',', '.')):f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return text if _REPEATED_LETTERS.fullmatch(text) else text.casefold()


def _groups(texts: Collection[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[_key(text)].append(text)
    return groups


def _is_typing(group: list[str]) -> bool:
    """Whether case is idle in these spellings, as in Oak and oak, but not in mM and MM."""
    spellings = {typed(text) for text in group}
    word = min(spellings).casefold()
    letters = sum(map(str.isalpha, word))
    usual = spellings <= {word, word.upper(), word.title(), word.capitalize()}
    return len(spellings) == 1 or letters > 4 or (usual and letters > 2)


def _missing(texts: Counter[str], verbatim: bool) -> set[str]:
    """The markers that are no level. NA is one beside EU and AS, or as often as they are."""
    markers = set(filter(is_marker, texts))
    values = [text for text in texts if text not in markers]
    if len(values) > 1 and all(map(_NUMBER.fullmatch, values)):
        return markers
    if verbatim:
        return set()
    doubtful = set(filter(_MAY_BE_A_CODE.fullmatch, markers))
    certain = {text for text in markers - doubtful if _NEVER_A_LEVEL.fullmatch(text)}
    others = {text for text in texts if text not in doubtful | certain}
    folded = {text.casefold() for text in others}
    codes = all(len(text) <= 2 or (text.isupper() and len(text) <= 5) for text in others)
    answers = folded in _ANSWERS
    if len(folded) < 2 or (codes and not answers):
        return certain if folded else markers
    signed = any(not any(map(str.isalnum, text)) for text in others)  # - is a level beside +
    usual = max(_FAIR_SHARE * sum(texts[text] for text in others) / len(folded), _FEWEST_ROWS)
    common = {text for text in doubtful if texts[text] >= usual and not answers}
    return certain | {text for text in doubtful - common if text.isalpha() or not signed}
