"""Reads a file for a trained model, a block at a time: the model's kinds, in the file's spelling."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from mastaba.columns.cells import CATEGORY, DATE, Column, level_of
from mastaba.columns.plan import ColumnPlan
from mastaba.engine.arrays import Array, Matrix
from mastaba.engine.threads import ahead
from mastaba.estimators.job import Job
from mastaba.files import libsvm, words
from mastaba.files.arrow import Cells
from mastaba.files.opening import opened
from mastaba.files.options import Options
from mastaba.files.source import Block, Source, unnamed
from mastaba.files.spelling import Speller
from mastaba.phrases import counted, listed, shown

UNKNOWN = -1  # the code of a label that the model has never seen
_EXAMPLES = 1000  # unseen words that are counted by name, so that memory does not grow with them
_RESPELT_SHOWN = 5
_DAY = np.timedelta64(1, "D")


class Batch(NamedTuple):
    values: Matrix  # as the column plan gives them
    ids: dict[str, Cells]
    codes: Array  # each row's label as an index into the classes, if the labels were asked for


class Layout(NamedTuple):
    """What a model expects of a table."""

    plan: ColumnPlan
    job: Job
    classes: Array
    threads: int = 1


class Matcher:
    """Iterate over it once. Its notes on unseen values come after the last batch.

    With a `target`, rows without a label are skipped. An empty one is a LIBSVM file's, or else missing.
    """

    def __init__(self, source: Source, options: Options, layout: Layout, target: str | None) -> None:
        plan, job, classes, self._threads = layout
        self.source, self.options, self.plan, self.job, self._layout = source, options, plan, job, layout
        self.rows = self.unlabelled = self._blank_rows = 0
        self.label: int | None = None
        self.unseen_labels: Counter[str] = Counter()
        keep_case = options.keep_case or job.keep_case
        self._classes = words.Vocabulary(map(level_of, classes), keep_case)
        self._vocabularies = {c.name: words.Vocabulary(c.levels, keep_case) for c in plan.columns if c.levels}
        self._unseen: dict[str, Counter[str]] = {}
        self._respelt: dict[str, dict[str, str]] = {}
        self._places: list[int] = []
        self._ids: dict[str, int] = {}
        self._first_index = job.first_index
        self._match(target)

    def again(self, target: str | None = None) -> "Matcher":
        """The same rows from the top."""
        return Matcher(self.source, self.options, self._layout, target)

    def _match(self, target: str | None) -> None:
        source = self.source
        if source.form == libsvm.FORM:
            if not self.plan.all_numbers or self.job.names:
                raise source.error("It is a LIBSVM file, but the model was trained on named columns.")
            self.label = None if target is None else 0
            return
        if not source.header and self.plan.named:
            self._borrow_names()
        if target == "":
            raise source.error("The model does not know its target column. Name it with --target.")
        if target is not None:
            self.label = source.require([target])[0]
        ids = {
            **source.find(self.job.ids),
            **dict(zip(self.options.ids, source.require(self.options.ids), strict=True)),
        }
        self._ids = {name: place for place, name in {place: name for name, place in ids.items()}.items()}
        self._places = source.require(self.plan.names) if self.plan.named else self._in_order()
        if self.label in self._places:
            raise source.error(f"The model learned from {shown(target)}, so that cannot be the target.")
        for name, place in zip(self.plan.names, self._places, strict=True):
            source.names[place] = name if self.plan.named else source.names[place]

    def __iter__(self) -> Iterator[Batch]:
        return ahead(self._batches(), self._threads)

    def _batches(self) -> Iterator[Batch]:
        blocks = ahead(self.source.rows(), self._threads)
        first = next(blocks)
        speller = Speller(self.source, self.options, first, self.job)
        for block in chain([first], blocks):
            codes = np.empty(0, int)
            if self.label is not None:
                block, codes = self._labelled(block, speller.missing)
            if len(block.numbers):
                self.rows += len(block.numbers)
                ids = {name: words.as_id(block.columns[place]) for name, place in self._ids.items()}
                sparse = self.source.form == libsvm.FORM
                yield Batch(self._sparse(block) if sparse else self._values(speller, block), ids, codes)
        self._sum_up()

    def _borrow_names(self) -> None:
        """A file without a header has the training file's columns, with or without the target."""
        every = list(self.job.names)
        layouts = (
            every,
            [name for name in every if name != self.job.target],
            self.job.order_of(self.plan.names),
        )
        for names in layouts:
            if len(names) == len(self.source.names):
                self.source.names = list(names)
                return
        if every or len(self.source.names) != len(self.plan.names) + 1:
            raise self.source.error(
                f"It has no header and {counted(len(self.source.names), 'column')}, "
                f"but the model was trained on {len(every or self.plan.names)}."
            )
        self.source.names[:-1] = self.plan.names

    def _in_order(self) -> list[int]:
        """For a model that was fitted on an array."""
        source, wanted = self.source, len(self.plan.columns)
        others = {self.label, *self._ids.values(), *source.require(self.options.drop)}
        places = [at for at, name in enumerate(source.names) if at not in others and name != unnamed(at + 1)]
        if len(places) != wanted:
            raise source.error(
                f"The model has {counted(wanted, 'column')} without names, and this has {len(places)}. "
                "Leave others out with --drop or --id."
            )
        return places

    def _labelled(self, block: Block, missing: tuple[str, ...]) -> tuple[Block, Array]:
        assert self.label is not None
        rows, spellings = words.distinct(block.columns[self.label])
        gaps = words.gap_words(spellings, missing, labels=True)
        codes = self._codes(self.source.names[self.label], self._classes, spellings)
        labelled = np.array([word not in gaps for word in spellings])
        counts = np.bincount(rows)
        for at in np.flatnonzero(labelled & (codes == UNKNOWN)):
            self.unseen_labels[spellings[at]] += int(counts[at])
        self.unlabelled += int(counts[~labelled].sum())
        return block.where(labelled[rows]), codes[rows[labelled[rows]]]

    def _values(self, speller: Speller, block: Block) -> Array:
        values = np.empty((len(block.numbers), len(self._places)), order="F")

        def read(at: int) -> None:
            column, place = self.plan.columns[at], self._places[at]
            if column.kind == CATEGORY:
                values[:, at] = self._category(column, block.columns[place], speller.missing)
            elif column.kind == DATE:
                values[:, at] = (speller.dates(block, place) - np.datetime64(0, "us")) / _DAY
            else:
                values[:, at] = speller.numbers(block, place)

        block.map_columns(read, len(self._places), self._threads)
        self._note_odd_rows(block, values)
        return values

    def _note_odd_rows(self, block: Block, values: Array) -> None:
        gaps = np.isnan(values[np.isnan(values[:, 0])])
        self._blank_rows += int(gaps.all(1).sum())
        if word := words.totals_word(block):
            self.source.note(f"The row {shown(word)} looks like totals. It was scored like any other.")

    def _category(self, column: Column, cells: Cells, missing: tuple[str, ...]) -> Array:
        rows, spellings = words.distinct(cells)
        vocabulary = self._vocabularies.get(column.name) or words.Vocabulary((), True)
        codes = self._codes(column.name, vocabulary, spellings).astype(float)
        counts = np.bincount(rows)
        for at in np.flatnonzero(codes == UNKNOWN):
            word = spellings[at]
            if word.lower() in words.NUMBER_GAPS or word.lower() in map(str.lower, missing):
                codes[at] = np.nan
            else:
                codes[at] = len(column.levels)
                unseen = self._unseen.setdefault(column.name, Counter())
                unseen[word if word in unseen or len(unseen) < _EXAMPLES else ""] += int(counts[at])
        return codes[rows]

    def _codes(self, name: str, vocabulary: words.Vocabulary, spellings: list[str]) -> Array:
        codes = [vocabulary.index(word) for word in spellings]
        known = list(vocabulary.known)
        for word, code in zip(spellings, codes, strict=True):
            if code is not None and word != known[code] and word.lower() not in words.BOOLEANS:
                respelt = self._respelt.setdefault(name, {})
                if len(respelt) < _RESPELT_SHOWN:
                    respelt[word] = known[code]
        return np.array([UNKNOWN if code is None else code for code in codes])

    def _sparse(self, block: Block) -> Matrix:
        rows, indices, values = libsvm.cells_of(self.source, block)
        if self._first_index < 0:  # a model from Python never saw a file
            self._first_index = int(indices.min(initial=1) > 0)
        places, width = indices - self._first_index, len(self.plan.columns)
        for row in rows[places < 0]:
            raise self.source.error("It has the index 0, but the model counts from 1.", block.numbers[row])
        if not (inside := places < width).all():
            self.source.note(f"Ignored the indices past {width - 1 + self._first_index}, the model's last.")
        return libsvm.matrix_of(rows[inside], places[inside], values[inside], (len(block.numbers), width))

    def _sum_up(self) -> None:
        for name, respelt in self._respelt.items():
            pairs = ", ".join(f"{shown(word)} as {shown(known)}" for word, known in respelt.items())
            self.source.note(f"In {shown(name)}, read {pairs}, the spelling at training.")
        for name, unseen in self._unseen.items():
            examples = [word for word, _ in unseen.most_common() if word]
            self.source.note(
                f"In {shown(name)}, {unseen.total() / self.rows:.1%} of the rows ({unseen.total():,}) have a "
                f"value that the model has not seen: {listed(examples, 5)}."
            )
        if self._blank_rows:
            self.source.note(
                f"Scored {counted(self._blank_rows, 'row')} with a gap in every column of the model."
            )
        if self.unlabelled:
            self.source.note(f"Skipped {counted(self.unlabelled, 'row')} with no label.")


@contextmanager
def matched(data: Any, layout: Layout, options: Options, target: str | None = None) -> Iterator[Matcher]:
    expected = expected_names(layout, options, target)
    with opened(data, options, expected, layout.job.header) as (source, settled):
        yield Matcher(source, settled, layout, target)


def expected_names(layout: Layout, options: Options, target: str | None = None) -> list[str]:
    return [*(layout.plan.names if layout.plan.named else ()), *options.ids, *([target] if target else ())]
