"""Numbers as people write them: 1,234.5 and 1.234,5 and (12) and $3 and 7% and 9 kg."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mastaba.engine.arrays import Array
from mastaba.files.arrow import Cells, bytes_of, flags, holds

_TRIAL_CELLS = 200
_MANY = 12  # distinct values, from which a pattern in them is no accident
_CURRENCY = r"(?:[A-Z]{0,2}\$|\p{Sc}|USD|EUR|GBP|CHF|JPY|INR|kr\.?|zł|Kč)"
_UNIT = re.compile(r"\d(?: ?(%)|\s((?:[^\W\d_]|°)[\w/°.]{0,11})|([a-z]{2,3}|°[CF]?))\)?$")
_SURE_POINT = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))")
_DOUBTFUL = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def _grammar(mark: str, group: str) -> str:
    lakhs = rf"[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|{lakhs})"
    return rf"^[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_REWRITES = (
    (r"\p{Zs}", " "),
    ("[−–]", "-"),
    (rf"^(?:{_CURRENCY} *-|- *{_CURRENCY})$", "0"),  # as a spreadsheet's accounting format writes it
    (rf"^([-+(]?) ?{_CURRENCY} *", r"\1"),
    (rf" ?{_CURRENCY}(\)?)$", r"\1"),
    (r"^\(([\d.,' ]+)\)$", r"-\1"),
    (r"^([\d.,' ]*[.,' ]\d+|\d+)-$", r"-\1"),
)


def plain(cells: Cells) -> Array | None:
    """The cells as floats, if each is spelt as a program would spell it."""
    if (digits := _single_digits(cells)) is not None:
        return digits
    try:
        cells[:_TRIAL_CELLS].cast(pa.float64())  # a cast that fails is slow to say so
        return cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _single_digits(cells: Cells) -> Array | None:
    """A column of 0 and 1 has so many cells per byte that parsing them would be most of the reading."""
    if len(cells) < _TRIAL_CELLS or cells.null_count or len(cells[0].as_py()) != 1:
        return None
    text = b"".join(bytes_of(cells))
    if len(text) != len(cells) or pc.max(pc.binary_length(cells)).as_py() != 1:
        return None
    digits = np.frombuffer(text, np.uint8) - ord("0")
    return digits.astype(float) if digits.max() <= 9 else None


def unit_of(text: Cells) -> str:
    """The "%" or the word that follows most of the numbers."""
    sample = text.drop_null()[:_TRIAL_CELLS].to_pylist()
    units = Counter("".join(found.groups("")) if (found := _UNIT.search(cell)) else "" for cell in sample)
    unit = max(units, key=units.__getitem__, default="")
    return "" if pc.match_substring_regex(pa.array([unit]), f"^{_CURRENCY}$")[0].as_py() else unit


def bare(text: Cells, unit: str = "") -> Cells:
    """Without signs of money, `unit`, and spaces between thousands. What is no number stays none."""
    if _is_bare(text):
        return text
    if _is_bare(trimmed := pc.utf8_trim(text, "$€£ " + "%" * (unit == "%"))):  # far quicker than the patterns
        return trimmed
    if holds(text, b"\xef"):
        wide = pc.match_substring_regex(text, r"[\x{FF01}-\x{FF5E}]")
        text = pc.if_else(wide, pc.utf8_normalize(text, "NFKC"), text)
    if unit:
        text = pc.replace_substring_regex(text, rf"\p{{Zs}}?\Q{unit}\E(\)?)$", r"\1")
    for pattern, replacement in _REWRITES:
        if pc.any(pc.match_substring_regex(text, pattern)).as_py():
            text = pc.replace_substring_regex(text, pattern, replacement)
    if not holds(text, b" ", b"'", "\u2019".encode()):
        return text
    spaced = pc.match_substring_regex(text, "^[-+]?[1-9]\\d{0,2}([ '\u2019]\\d{3})+([.,]\\d*)?$")
    return pc.if_else(spaced, pc.replace_substring_regex(text, "[ '\u2019]", ""), text)


def _is_bare(text: Cells) -> bool:
    if any(part.translate(None, b"0123456789.,eE+-") for part in bytes_of(text)):
        return False
    return not (holds(text, b"-") and pc.any(pc.ends_with(text, "-")).as_py())


def fits(text: Cells, mark: str | None = None) -> Array:
    """Which bare cells are numbers with this decimal mark, or with either."""
    return flags(pc.match_substring_regex(text, _GRAMMARS[mark] if mark else "|".join(_GRAMMARS.values())))


def evidence(text: Cells) -> str | None:
    """The decimal mark that these bare cells show, if they show one."""
    if not holds(text, b".", b","):
        return None
    if not holds(text, b",") and sum(bool(_SURE_POINT.fullmatch(c or "")) for c in text[:20].to_pylist()) > 2:
        return "."  # the usual case, and far cheaper than the grammars in a table of many columns
    for part in (text[: 10 * _TRIAL_CELLS], text):
        lead = int(fits(part, ".").sum()) - int(fits(part, ",").sum())
        if lead:
            return "." if lead > 0 else ","
    if not flags(pc.match_substring_regex(text, r"^-?[1-9]\d\d$")).any():
        return None
    # 500 beside 1,250: three decimals would follow every number, or else lose their last zeros.
    doubtful = pc.unique(text.filter(doubts(text)))
    grouped = len(doubtful) >= _MANY and pc.any(pc.ends_with(doubtful, "0")).as_py()
    if not grouped or holds(text, b".") == holds(text, b","):
        return None
    return "." if holds(text, b",") else ","


def money_evidence(written: Cells) -> str | None:
    """The decimal mark of $1,250 or £1,250, which nobody writes for one and a quarter."""
    grouped = pc.match_substring_regex(written[:_TRIAL_CELLS], r"^[-(]?[$£¥₹]\d+,\d{3}")
    return "." if flags(grouped).any() else None


def doubts(text: Cells) -> Array:
    """Which bare cells are two numbers, as 1,234 is."""
    if not holds(text, b".", b","):
        return np.zeros(len(text), bool)
    return flags(pc.match_substring_regex(text, _DOUBTFUL))


def parsed(text: Cells, mark: str) -> Array:
    """Bare cells as floats. A gap is NaN, and what is no number is infinite."""
    group = "," if mark == "." else "."
    grouped = holds(text, group.encode())
    digits = pc.replace_substring(text, group, "") if grouped else text
    digits = digits if mark == "." else pc.replace_substring(digits, ",", ".")
    if not grouped and (values := plain(digits)) is not None:
        return values
    usable = fits(text, mark) | flags(pc.is_null(text))
    return pc.if_else(pa.array(usable), digits, "inf").cast(pa.float64()).to_numpy()
