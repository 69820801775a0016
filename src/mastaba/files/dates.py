"""Dates as people write them, with or without a time. One with an offset becomes UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mastaba.engine.arrays import Array
from mastaba.files.arrow import Cells, flags

STAMP = "datetime64[us]"
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {m[:n]: number for number, m in enumerate(_MONTHS.split(), 1) for n in (3, 4, 9)}
_NAMES = "|".join(_MONTH_NUMBERS)
_DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<a>\d{{4}}|\d\d?|{_NAMES})(?:st|nd|rd|th)?(?P<sign>[-/. 年]) ?"
    rf"(?P<b>\d\d?|{_NAMES})(?:st|nd|rd|th)?[-/., 月] ?(?P<c>\d{{4}}|\d\d?)日?"
    r"(?:(?:[T:]|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<east>[-+])(?P<zone>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_RUN_TOGETHER = rf"(?i)^(\d\d)({_NAMES})(\d)"  # 04MAR2023
_CENTURY_TURN = 50  # a year of two digits lies in 1950 to 2049
_SERIAL_ZERO = np.datetime64("1899-12-30", "us")
_SERIALS = (10_000, 80_000)  # 1927 to 2119
_TRIAL_CELLS = 200


def plain(cells: Cells) -> Array | None:
    """The cells as timestamps, if all are ISO dates."""
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            cells[:_TRIAL_CELLS].cast(kind)
            return cells.cast(kind).to_numpy()
        except pa.ArrowInvalid:
            continue
    return None


def from_numbers(values: Array) -> Array:
    """A spreadsheet's count of days, or 20240131. Any other number is NaT."""
    serial = (values >= _SERIALS[0]) & (values < _SERIALS[1])
    seconds = np.round(np.where(serial, values, 0) * 86_400).astype("timedelta64[s]")
    digits = np.where((values > 1e7) & (values < 1e8) & (values == np.floor(values)), values, 0).astype(int)
    return np.where(
        serial, _SERIAL_ZERO + seconds, _days(digits // 10_000, digits // 100 % 100, digits % 100)
    )


class Parts:
    """The fields of each distinct cell, before the order of day and month is known."""

    def __init__(self, text: Cells) -> None:
        encoded = pc.dictionary_encode(text.fill_null("")).combine_chunks()
        self._rows = np.asarray(encoded.indices)
        spaced = pc.replace_substring_regex(encoded.dictionary, _RUN_TOGETHER, r"\1 \2 \3")
        found = pc.extract_regex(spaced, _DATE)
        self._fields = {field.name: part for field, part in zip(found.type, found.flatten(), strict=True)}
        self._long = {name: self._is(name, r"^\d{4}$") for name in "ac"}
        self._named = {name: self._is(name, r"^\D") for name in "ab"}
        self._a, self._b, self._c = (self._number(name).astype(int) for name in "abc")
        padded = self._is("c", r"^\d\d") & (self._is("b", r"^\d\d") | ~self._is("sign", "[. ]"))
        self._shaped = self._long["a"] | self._long["c"] | self._named["a"] | self._named["b"] | padded

    def fits(self) -> Array:
        """Which cells are dates in some order."""
        return ~(np.isnat(self._days("dmy")[self._rows]) & np.isnat(self._days("mdy")[self._rows]))

    def evidence(self) -> str | None:
        """The order that these cells show, if they show one."""
        numeric = np.flatnonzero(self._shaped & ~(self._long["a"] | self._named["a"] | self._named["b"]))
        day_first, month_first = (int((~np.isnat(self._days(o)[numeric])).sum()) for o in ("dmy", "mdy"))
        if day_first != month_first:
            return "dmy" if day_first > month_first else "mdy"
        return "dmy" if day_first and self._is("sign", r"\.")[numeric].all() else None

    def doubts(self) -> Array:
        """Which cells are two dates, as 03/04/2023 is."""
        return abs(self._days("dmy") - self._days("mdy"))[self._rows] > np.timedelta64(0, "us")

    def parsed(self, order: str) -> Array:
        """NaT for a gap, and for what is no date."""
        hour, minute, second = map(self._number, ("hour", "minute", "second"))
        hour = np.where(self._is("half", "."), hour % 12 + 12 * self._is("half", "[pP]"), hour)
        offset = (self._number("zone") * 60 + self._number("zone_minute")) * np.where(
            self._is("east", "-"), -1, 1
        )
        micros = np.round(((hour * 60 + minute - offset) * 60 + second) * 1e6).astype("timedelta64[us]")
        valid = (hour <= 24) & (minute < 60) & (second <= 60)
        return np.where(valid, self._days(order) + micros, np.datetime64("NaT", "us"))[self._rows]

    def _days(self, order: str) -> Array:
        year_first = self._long["a"] | ((order == "ymd") & ~self._long["c"] & ~self._named["a"])
        month_first = ~year_first & (self._named["a"] | ((order == "mdy") & ~self._named["b"]))
        year = np.where(year_first, self._a, self._c)
        year = np.where(year < 100, year + np.where(year < _CENTURY_TURN, 2000, 1900), year)
        day = np.where(year_first, self._c, np.where(month_first, self._b, self._a))
        return _days(year, np.where(month_first, self._a, self._b) * self._shaped, day)

    def _is(self, field: str, pattern: str) -> Array:
        return flags(pc.match_substring_regex(self._fields[field], pattern))

    def _number(self, field: str) -> Array:
        words = pc.dictionary_encode(self._fields[field].fill_null(""))
        values = [
            _MONTH_NUMBERS.get(word.casefold()) or float(word or 0) for word in words.dictionary.to_pylist()
        ]
        return np.array(values, float)[np.asarray(words.indices)]


def _days(year: Array, month: Array, day: Array) -> Array:
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (days.astype("datetime64[M]") == months)
    return np.where(valid, days.astype(STAMP), np.datetime64("NaT", "us"))
