"""Cells as text: which of them are gaps, and which spellings are one word."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mastaba.engine.arrays import Array
from mastaba.files.arrow import Cells, flags, is_text
from mastaba.files.source import BLANKS, Block, tidy

_SHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv", "#wert!"}
GAPS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "(null)", "<na>", "nat", "?", "\\n", *_SHEET_ERRORS}
)
# These are values in a column of text: a garage may be "None", and a grade "-".
_DASHES = {"-", "--", "---", "–", "—", ".", ".."}
NUMBER_GAPS = GAPS | _DASHES | {"none", "nil", "missing", "(blank)", "n.a", "n/d", "#n/a n/a", "0000-00-00"}
BOOLEANS = {"true", "false"}  # in any case, these are read as Python and Parquet spell them
TRUTHS = {
    **dict.fromkeys(("true", "yes", "t", "y", "on", "1", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "no", "f", "n", "off", "0", "falsch", "faux", "falso"), False),
}
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal"}
_WHOLE_NUMBER = re.compile(r"^\+?(-?\d+)\.0*$|^\+(\d+)$")
_LONGEST_CODE = 2  # "m" and "M", or "Aa" and "AA", may well be two things
_RARE = 0.5  # of the commonest spelling's rows
_TYPESET = str.maketrans("\u2018\u2019\u201c\u201d–—", "''\"\"--")


def as_text(cells: Cells) -> Cells:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False")
    if pa.types.is_floating(cells.type):
        texts = [
            None if x != x else str(int(x)) if x.is_integer() else str(x) for x in cells.to_numpy().tolist()
        ]
        return pa.chunked_array([texts], pa.string())
    if pa.types.is_timestamp(cells.type):
        return pc.replace_substring_regex(cells.cast(pa.string()), r"( 00:00:00)?\.0+$", "")
    return cells if is_text(cells) else cells.cast(pa.string())


def trimmed(cells: Cells) -> Cells:
    return pc.utf8_trim(as_text(cells), BLANKS)


def as_id(cells: Cells) -> Cells:
    return cells if pa.types.is_integer(cells.type) else trimmed(cells)


def without_gaps(cells: Cells, missing: Sequence[str]) -> Cells:
    """Trimmed text, with null for each word that stands for no number or date."""
    text = trimmed(cells)
    gaps = pc.is_in(pc.ascii_lower(text), pa.array([*NUMBER_GAPS, *missing, *map(str.lower, missing)]))
    return pc.if_else(gaps, pa.scalar(None, pa.string()), text) if pc.any(gaps).as_py() else text


def distinct(cells: Cells) -> tuple[Array, list[str]]:
    """Each cell's index among the distinct spellings, and those, tidied. A null is ""."""
    encoded = pc.dictionary_encode(as_text(cells).fill_null("")).combine_chunks()
    return np.asarray(encoded.indices), [tidy(word) for word in encoded.dictionary.to_pylist()]


def gap_words(words: Collection[str], missing: Sequence[str], labels: bool) -> set[str]:
    """Which of a column's words stand for no value. A label is one only if the user says so."""
    told = {"", *map(str.lower, missing)}
    if labels:
        return {word for word in words if not word or word in missing}
    gaps = {word for word in words if word.lower() in GAPS or word.lower() in told}
    others = set(words) - gaps
    if "na" not in told and len(others) > 1 and all(re.fullmatch("[A-Z]{2,5}", word) for word in others):
        gaps -= {"NA"} if any(len(word) == 2 for word in others - {"NO"}) else set()  # Namibia, North America
    return gaps


def totals_word(block: Block) -> str:
    """The word, if the block's last row starts with one such as "Total" and no other row does."""
    cells = next((cells for cells in block.columns if str(cells[-1].as_py() or "").strip()), None)
    if (
        cells is None
        or not is_text(cells)
        or tidy(word := cells[-1].as_py()).lower().rstrip(":") not in _TOTALS
    ):
        return ""
    return tidy(word) if flags(pc.equal(cells, word)).sum() == 1 else ""


def word_key(word: str) -> str:
    """The same for spellings that differ in case, spacing, typesetting or a final point."""
    key = _typed_plainly(word)
    return key.casefold() if len(key) > _LONGEST_CODE else key


def merges(counts: dict[str, int]) -> tuple[dict[str, str], list[list[str]]]:
    """The common spelling of each other one, and groups of spellings that are too even to merge.

    Letter case may carry a meaning, so a spelling that differs by it must also be rare.
    """
    keys = {word: word_key(word) for word in counts}
    if {"yes", "true", "false"} & set(keys.values()):  # then "No" and "N" are no codes
        every = all(key.lower() in TRUTHS for key in keys.values())
        keys = {
            w: str(TRUTHS[k.lower()]) if every else "no" if k.lower() == "no" else k for w, k in keys.items()
        }
    if len(set(keys.values())) == len(keys):
        return {}, []
    groups: dict[str, list[str]] = {}
    for word in sorted(counts, key=lambda word: (-counts[word], len(word), word)):
        groups.setdefault(keys[word], []).append(word)
    merged = {
        word: top
        for top, *others in groups.values()
        for word in others
        if counts[word] <= _RARE * counts[top] or _typed_plainly(word) == _typed_plainly(top)
    }
    kept = ([word for word in group if word not in merged] for group in groups.values() if len(group) > 1)
    return merged, [group for group in kept if len(group) > 1]


def _typed_plainly(word: str) -> str:
    if word.isascii() and word.isalnum():
        return word
    plain = word if word.isascii() else unicodedata.normalize("NFKC", word).translate(_TYPESET)
    plain = " ".join(plain.split())
    return _WHOLE_NUMBER.sub(r"\1\2", plain).removesuffix(".") or plain


class Vocabulary:
    """Finds the word that a model knows for one that a new file spells differently."""

    def __init__(self, known: Iterable[str], keep_case: bool) -> None:
        self.known = {word: index for index, word in enumerate(known)}
        self._keep_case = keep_case
        self._truths = len(self.known) <= 2 and all(word.lower() in TRUTHS for word in self.known)
        self._truths &= any(len(word) > 1 or word in "01" for word in self.known) or len(self.known) == 2
        self._by_key: dict[str, int | None] = {}
        for word, index in self.known.items():
            self._by_key[self._key(word)] = None if self._key(word) in self._by_key else index

    def index(self, word: str) -> int | None:
        return self.known[word] if word in self.known else self._by_key.get(self._key(word))

    def _key(self, word: str) -> str:
        key = tidy(word) if self._keep_case else word_key(word)
        if self._truths and key.lower() in TRUTHS and not self._keep_case:
            return str(TRUTHS[key.lower()])
        return re.sub(r"^0*(\d+)(\.0*)?$", r"\1", key)  # a spreadsheet strips a postcode's zeros
