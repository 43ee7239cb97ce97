"""Dates, with or without a time of day, as days since 1970."""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np

from widthwise.tables.reading.cells import Cells, is_marker

_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(q[1-4]|[a-z]+|\d+)(?:st|nd|rd|th)?(?:[-/., ]+|(?=q))(q[1-4]|[a-z]+|\d+)(?:st|nd|rd|th)?"
    r"(?:[-/., ]+(\d+))?"
    r"(?:(?:t|,? )([01]?\d|2[0-4]):([0-5]\d)(?::([0-6]\d(?:\.\d+)?))? ?([ap]m)?"
    r" ?(?:z|utc|gmt|([+-])(\d\d):?(\d\d)?)?)?"
)
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:letters]: month for month, name in enumerate(_NAMES.split(), 1) for letters in (3, 4, 9)
} | {f"q{quarter + 1}": 3 * quarter + 1 for quarter in range(4)}
# By the kinds of the fields: Y has four digits, n has one or two, and M is a name.
_FIELDS = {
    **{"Ynn": "ymd", "YMn": "ymd", "nMY": "dmy", "nMn": "dmy", "MnY": "mdy", "Mnn": "mdy"},
    **{"Yn": "ym", "YM": "ym", "nY": "my", "MY": "my"},
}
_ORDERS = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}
_EPOCH = date(1970, 1, 1).toordinal()
_YEARS = range(1500, 2500)  # others are codes, or stand for no date as 9999-12-31 does
_SAMPLE = 200


@dataclass(frozen=True)
class Date:
    """Dates. The `order` is for those like 01/02/2024; None means that no cell settled it."""

    order: str | None = None
    kind: Literal["date"] = "date"

    def read(self, cells: Cells) -> np.ndarray:
        """Days since 1970, with NaN for markers."""
        texts, values = cells.plain.split("\n"), {}
        for text in dict.fromkeys(texts):
            days = {day for order, day in _days(text).items() if self.order in (None, order)}
            if len(days) > 1:
                raise cells.error(
                    texts.index(text),
                    "and no cell shows which is the day and which the month: say so with "
                    "--dates day-first or --dates month-first",
                )
            if not days and not is_marker(text):
                raise cells.misfit(texts.index(text), f"{self.order or 'calendar'} dates")
            values[text] = days.pop() if days else np.nan
        return np.array([values[text] for text in texts])


def as_date(cells: Cells, given: str | None = None) -> Date | None:
    """If most values are dates, their reading: in the order that fits most, or else as `given`."""
    # Shapes rule out most text quickly: a date holds a year.
    present = {shape: n for shape, n in cells.shape_counts.items() if not is_marker(shape)}
    if 2 * sum(n for shape, n in present.items() if "99" in shape) <= sum(present.values()):
        return None
    texts = list(dict.fromkeys(cells.plain.split("\n")))
    sample = [text for text in texts[:: len(texts) // _SAMPLE + 1] if not is_marker(text)]
    if 2 * sum(bool(_days(text)) for text in sample) <= len(sample):
        return None
    open_texts = [text for text in texts if not text[:4].isdigit()]
    fits = Counter(order for text in open_texts for order in _days(text))
    best = [order for order in _ORDERS if fits[order] == max(fits.values(), default=0)]
    return Date(best[0] if len(best) == 1 else given if given in best else None)


def as_text(days: float) -> str:
    """A value as 2024-01-31."""
    return str(np.datetime64(int(days // 1), "D"))


def _days(text: str) -> dict[str, float]:
    """The cell's value in each order that gives it one."""
    if not (found := _DATE.fullmatch(text.lower())):
        return {}
    *fields, hour, minute, second, half, sign, zone_hour, zone_minute = found.groups("")
    fields = [field for field in fields if field]
    kinds = "".join(
        "M" if f in _MONTHS else "?nn?Y?"[min(len(f), 5)] if f.isdigit() else "?" for f in fields
    )
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    zone = (int(zone_hour or 0) + int(zone_minute or 0) / 60) * (-1 if sign == "-" else 1)
    time = (hours - zone + int(minute or 0) / 60 + float(second or 0) / 3600) / 24
    if kinds in _FIELDS:
        day = _day(fields, _FIELDS[kinds])
        return {} if day is None else dict.fromkeys(_ORDERS, day + time)
    if kinds not in ("nnY", "nnn"):
        return {}
    # 24-01-31 may start with its year, but 24/01/31 hardly ever does.
    orders = [order for order in _ORDERS if order != "year-first" or "-" in text[:3]]
    days = {order: _day(fields, _ORDERS[order]) for order in orders}
    return {order: day + time for order, day in days.items() if day is not None}


def _day(fields: list[str], roles: str) -> int | None:
    parts = dict(zip(roles, fields, strict=True))
    year, day = int(parts["y"]), parts.get("d", "1")
    if len(parts["y"]) == 2:
        year += 1900 if year >= 50 else 2000  # as Windows has it
    if year not in _YEARS or len(day) > 2:
        return None
    try:
        return date(year, _MONTHS.get(parts["m"]) or int(parts["m"]), int(day)).toordinal() - _EPOCH
    except ValueError:
        return None
