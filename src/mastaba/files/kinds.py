"""Decides, once, what each column of a training file holds."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mastaba.columns.cells import CATEGORY, DATE, NUMBER
from mastaba.engine.arrays import Array
from mastaba.files import dates, numbers, words
from mastaba.files.arrow import Cells, flags, holds, is_text
from mastaba.files.source import Block, Source
from mastaba.files.spelling import Speller, Stray
from mastaba.phrases import listed, shown

ID = "ID"
_SAMPLE_CELLS = 2000
_FEW_VALUES = 12  # a scale or a code has no more, and a measurement has
_FEW_WORDS = 5
_LONGEST_SCALE = 30  # values, in a scale with an open end such as "20+"
_STRAY_SHARE = 0.05
_LEAST_ID_ROWS = 20
_ID_SHARE = 0.9  # of the rows have a value of their own
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_])|[a-z](Id|ID)$")
_SERIAL_NAME = re.compile(
    r"(?i:(^|[\W_])(key|code|ref|no|nr|num|number|index|phone|account|serial)\.?|#|id)$"
    r"|[a-z](Key|Code|Ref|No|Nr|Num|Number)$"
)
_INDEX_NAMES = ("column 1", "Unnamed: 0", "index")  # what pandas and R leave
_DATE_NAME = re.compile(r"(?i:(^|[\W_])date($|[\W_]))|[a-z]Date$")
_POSTCODE_NAME = re.compile(r"(?i)^(zip|plz)$|(zip|post|postal)[\W_]?code$|[\W_]zip$")


def typed(speller: Speller, block: Block, column: int, may_be_id: bool) -> tuple[str, Any]:
    """The column's kind, and its cells as that kind. An ID's are None."""
    cells, name = block.columns[column], speller.source.names[column]
    kind = _kind(cells, speller.missing, _SAMPLE_CELLS)
    may_be_id = may_be_id and not _POSTCODE_NAME.search(name)
    if may_be_id and kind != DATE and _ID_NAME.search(name) and _own_values(cells, 0.5):
        return ID, None
    try:
        if kind == DATE:
            return DATE, speller.dates(block, column)
        if kind == NUMBER:
            values = speller.numbers(block, column)
            known = values[~gaps] if (gaps := np.isnan(values)).any() else values
            if len(known) and _are_dates(known, name):
                return DATE, dates.from_numbers(values)
            if not len(known) or not _whole(known[:_SAMPLE_CELLS]):
                return NUMBER, values
            coded = _ID_NAME.search(name) or _POSTCODE_NAME.search(name) or _zero_padded(cells)
            if not coded and may_be_id and _counts_rows(known, name) and _whole(known):
                return ID, None
            if not (coded and _whole(known)):
                return NUMBER, values
    except Stray:
        if _kind(cells, speller.missing, len(cells)) != CATEGORY:
            raise
    if may_be_id and _own_values(cells, _ID_SHARE, _LEAST_ID_ROWS):
        return ID, None
    return CATEGORY, categories(speller, cells, name)


def categories(speller: Speller, cells: Cells, name: str, labels: bool = False) -> pd.Categorical:
    """Tidy words, with rare spellings merged into common ones."""
    codes, spellings = words.distinct(cells)
    gaps = words.gap_words(spellings, speller.missing, labels)
    if (
        not (labels or speller.options.keep_case)
        and {w.lower() for w in spellings if w not in gaps} <= words.BOOLEANS
    ):
        spellings = [word if word in gaps else word.capitalize() for word in spellings]
    counts: dict[str, int] = {}
    for word, count in zip(spellings, np.bincount(codes).tolist(), strict=True):
        if word not in gaps:
            counts[word] = counts.get(word, 0) + count
    merged = {} if speller.options.keep_case else _merged(speller.source, counts, name)
    levels = sorted({merged.get(word, word) for word in counts})
    places = {level: place for place, level in enumerate(levels)}
    recoded = np.array([-1 if word in gaps else places[merged.get(word, word)] for word in spellings])
    return pd.Categorical.from_codes(recoded[codes], pd.Index(levels, object))


def is_number(cells: Cells) -> Array:
    return numbers.fits(numbers.bare(cells, "%"))


def _merged(source: Source, counts: dict[str, int], name: str) -> dict[str, str]:
    merged, kept = words.merges(counts)
    if merged:
        pairs = [f"{shown(rare)} into {shown(common)}" for rare, common in merged.items()]
        source.note(f"In {shown(name)}, merged {listed(pairs, 5, str)}. --keep-case keeps them apart.")
    if kept:
        groups = "; ".join(map(listed, kept[:5]))
        source.note(
            f"In {shown(name)}, these differ only in spelling but stay apart, as none is rare: {groups}."
        )
    return merged


def _kind(cells: Cells, missing: tuple[str, ...], most: int) -> str:
    """Judged on at most `most` cells from all over the column."""
    if not is_text(cells):
        numeric = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        return NUMBER if numeric else DATE if pa.types.is_timestamp(cells.type) else CATEGORY
    sample = _spread(cells, most)
    if (values := numbers.plain(sample)) is not None and np.isfinite(values).all():
        return NUMBER
    sample = words.without_gaps(sample, missing).drop_null()
    if len(sample) < most // 20 and most < len(cells):
        sample = _spread(words.without_gaps(cells, missing).drop_null(), most)
    if not len(sample):  # "-" and "None" alone may be two values
        return CATEGORY
    distinct, counts = pc.value_counts(sample).flatten()
    distinct, counts = pa.chunked_array([distinct]), np.asarray(counts)
    unit = numbers.unit_of(sample)
    unit = unit if unit == "%" or len(distinct) > _FEW_VALUES else ""
    if _rules(numbers.fits(numbers.bare(distinct, unit)), distinct, counts):
        return NUMBER
    return DATE if _rules(dates.Parts(distinct).fits(), distinct, counts) else CATEGORY


def _rules(fitting: Array, distinct: Cells, counts: Array) -> bool:
    """Whether the cells that fit a kind make it the column's, so that the others are mistakes."""
    if fitting.all() or not fitting.any():
        return bool(fitting.all())
    strays = counts[~fitting].sum()
    open_ends = flags(pc.match_substring_regex(distinct, r"^\d+ ?\+$|^[<>≤≥]=? ?\d+$"))
    if fitting.sum() <= _LONGEST_SCALE and open_ends[~fitting].all():
        return False
    if fitting.sum() > _FEW_VALUES:
        return (~fitting).sum() <= _FEW_WORDS or strays <= _STRAY_SHARE * counts.sum()
    # Among few values, "4+" or a common word is one more value, and a rare word is a slip.
    has_digits = flags(pc.match_substring_regex(distinct, r"\d"))[~fitting].any()
    return not has_digits and strays <= max(1, counts.sum() // 100) and strays < fitting.sum()


def _spread(cells: Cells, most: int) -> Cells:
    if len(cells) <= most:
        return cells
    starts = np.linspace(0, len(cells) - most // 10, 10).astype(int)
    return pa.chunked_array([chunk for at in starts for chunk in cells.slice(at, most // 10).chunks])


def _whole(known: Array) -> bool:
    return bool((known == np.floor(known)).all())


def _are_dates(known: Array, name: str) -> bool:
    """Whether numbers are all like 20240131, or a spreadsheet's counts of days under a name that says so."""
    if not (1900_01_01 <= known[0] <= known.max() < 2100_00_00 or _DATE_NAME.search(name)):
        return False
    return not np.isnat(dates.from_numbers(known)).any()


def _zero_padded(cells: Cells) -> bool:
    """Whether zeros pad whole numbers to one width, as in codes. A lone 05 among 4 and 6 is a slip."""
    if not is_text(cells) or (pc.max(pc.binary_length(cells)).as_py() or 0) < 2:
        return False
    text = words.trimmed(cells) if holds(cells, b" ") else cells
    padded = text.filter(pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1)))
    if not len(padded := padded.filter(pc.ascii_is_decimal(padded))):
        return False
    shorter = pc.less(pc.binary_length(text), pc.min(pc.binary_length(padded)))
    return len(padded) >= flags(pc.and_(shorter, pc.ascii_is_decimal(text))).sum()


def _own_values(cells: Cells, share: float, least: int = 2) -> bool:
    """Whether at least this share of the filled cells are distinct."""
    for part in (_spread(cells, _SAMPLE_CELLS), _spread(cells, 500 * _SAMPLE_CELLS)):
        filled = words.without_gaps(part, ()).drop_null()
        if pc.count_distinct(filled).as_py() < share * len(filled):
            return False
    return len(filled) >= least


def _counts_rows(whole: Array, name: str) -> bool:
    """Whether whole numbers are row numbers, or serial numbers under a name that says so."""
    if len(whole) < _LEAST_ID_ROWS or len(pd.unique(whole[:_SAMPLE_CELLS])) < len(whole[:_SAMPLE_CELLS]):
        return False
    dense_run = len(whole) >= _ID_SHARE * (np.ptp(whole) + 1)
    # The name alone would take "amount paid" and "price index" too.
    issued = len(f"{whole.min():.0f}") == len(f"{whole.max():.0f}") or (np.diff(whole) > 0).all()
    hinted = name in _INDEX_NAMES or (issued and _SERIAL_NAME.search(name))
    return bool(dense_run or hinted) and len(pd.unique(whole)) == len(whole)
