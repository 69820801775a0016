"""The labels of a training file: which rows have one, and whether they are classes at all."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mastaba.columns.labels import MOST_CLASSES
from mastaba.engine.arrays import Array
from mastaba.files import words
from mastaba.files.arrow import Cells
from mastaba.files.kinds import categories, is_number
from mastaba.files.source import Block, Source
from mastaba.files.spelling import Speller
from mastaba.phrases import counted, listed, shown

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_PLACED_ROWS = 200_000  # to find a later row's line takes longer than a note is worth
_HOPELESS = 10 * MOST_CLASSES  # spellings, which are refused before the slow work of tidying each
_FEW_CLASSES = 10  # so few are classes, whatever they look like
_MANY_CLASSES = 20
_THIN_ROWS, _THIN_SHARE = 3, 0.1  # a measurement's tails leave many values with hardly a row


def read_labels(speller: Speller, block: Block, column: int) -> tuple[Array, Array]:
    """Which rows have a label, and their labels."""
    source, cells, name = speller.source, block.columns[column], speller.source.names[column]
    surely_classes = column in source.find(speller.options.category).values()
    spellings, rows = pc.value_counts(words.as_text(cells).drop_null()).flatten()
    if len(spellings) > _HOPELESS:
        _refuse_unless_classes(
            source, spellings[:MOST_CLASSES].to_pylist(), np.asarray(rows), name, surely_classes
        )
    labels = categories(speller, cells, name, labels=True)
    if (word := words.totals_word(block)) and labels.value_counts().get(labels[-1]) == 1:
        source.note(f"The last row, {shown(word)}, holds totals, so {shown(labels[-1])} is no label.")
        labels = labels.remove_categories(labels[-1])
    labelled = labels.codes >= 0
    counts = np.bincount(labels.codes[labelled], minlength=1)
    classes = labels.categories.tolist()
    _refuse_unless_classes(source, classes, counts, name, surely_classes)

    def place(rows: Array) -> str:
        first = int(rows.argmax())
        where = (
            source.place(int(block.numbers[first]))
            if first < _PLACED_ROWS
            else f"row {first + 1:,} of the data"
        )
        return f"{'the first ' * int(rows.sum() > 1)}at {where}"

    if not labelled.all():
        source.note(f"Skipped {counted(int((~labelled).sum()), 'row')} with no label, {place(~labelled)}.")
    for gap in [label for label in classes if label.lower() in words.GAPS][:3]:
        source.note(f"{shown(gap)} is a class. If it means no label, pass --missing {shown(gap)}.")
    if lone := labels.categories[counts == 1].tolist():
        where = place(labelled & (counts[labels.codes] == 1))
        source.note(f"Only one row has the label {listed(lone, 5)}, {where}. Is it a slip?")
    return labelled, _typed(classes, cells)[labels.codes[labelled]]


def _refuse_unless_classes(
    source: Source, classes: Sequence[str], counts: Array, name: str, surely_classes: bool
) -> None:
    """`counts` has the rows of every class, and `classes` at least the first of them."""
    start = f"The target {shown(name)} has {counted(len(counts), 'distinct value')}"
    if not classes:
        raise source.error(f"The target {shown(name)} is empty in every row.")
    if len(classes) == 1:
        raise source.error(f"{start}, {listed(classes)}. A classifier needs two or more.")
    start += f" in {counts.sum():,} rows, such as {listed(classes[:3])}"
    limit = f"The limit is {MOST_CLASSES:,} classes." * (len(counts) > MOST_CLASSES)
    if not surely_classes and len(counts) > _FEW_CLASSES:
        way_out = limit or f"If these are classes, pass --category {shown(name)}."
        if _measured(classes[:MOST_CLASSES], counts):
            raise source.error(
                f"{start}. It looks like a measurement, and mastaba predicts classes. "
                f"Cut it into bands first, such as low and high. {way_out}"
            )
        if 2 * len(counts) > counts.sum():
            raise source.error(f"{start}. It looks like an ID or free text. {way_out}")
    if limit:
        raise source.error(f"{start}. {limit}")


def _measured(classes: Sequence[str], counts: Array) -> bool:
    if is_number(pa.chunked_array([classes])).mean() <= 0.9:
        return False
    if 2 * len(counts) > counts.sum() or any(re.search(r"[.,]\d*[1-9]", label) for label in classes):
        return True
    whole = [int(label) for label in classes if _WHOLE.fullmatch(label)]
    # Ages and years run on from where they happen to start. Numbered classes start at 0 or 1.
    run = len(whole) == len(classes) and min(whole) not in (0, 1) and len(whole) > 0.8 * np.ptp(whole)
    return len(classes) > _MANY_CLASSES and (run or (counts < _THIN_ROWS).mean() > _THIN_SHARE)


def _typed(spellings: Sequence[str], cells: Cells) -> Array:
    """Text, unless booleans or whole numbers would print just the same."""
    if pa.types.is_boolean(cells.type):
        return np.array(spellings) == "True"
    if all(map(_WHOLE.fullmatch, spellings)):
        return np.array([int(word) for word in spellings])
    return np.array(spellings, object)
