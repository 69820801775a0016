"""Reads one file's cells as numbers and dates. What a cell leaves open, the file's other cells settle."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mastaba.columns.plan import LARGEST_TRAINING_VALUE
from mastaba.engine.arrays import Array
from mastaba.errors import InputError
from mastaba.estimators.job import Job
from mastaba.files import dates, numbers
from mastaba.files.arrow import Cells, flags, holds, is_text
from mastaba.files.options import Options
from mastaba.files.source import Block, Source
from mastaba.files.words import TRUTHS, without_gaps
from mastaba.phrases import shown

_HEAD_ROWS = 1000
_ODD_RATIO = 50  # of two files' medians: below cents to dollars, and far above chance
_ENOUGH_TO_SIZE = 50  # cells other than 0
_ORDER_NAMES = {"dmy": "the day first", "mdy": "the month first", "ymd": "the year first"}


class Stray(InputError):
    """A cell that is not of its column's kind."""


class Question(NamedTuple):
    """One thing that a cell can leave open."""

    option: str  # a field of both Options and Job
    evidence: Callable[[Cells], str | None]
    answers: dict[str, str]


def _decimal_evidence(text: Cells) -> str | None:
    text = numbers.bare(text, numbers.unit_of(text))
    return numbers.evidence(text) if _mostly(numbers.fits(text[:_HEAD_ROWS]), text) else None


def _order_evidence(text: Cells) -> str | None:
    return dates.Parts(text).evidence() if _mostly(dates.Parts(text[:_HEAD_ROWS]).fits(), text) else None


def _mostly(fitting: Array, text: Cells) -> bool:
    return 2 * fitting.sum() >= len(fitting) - text[:_HEAD_ROWS].null_count


_DECIMAL = Question("decimal", _decimal_evidence, {".": "a decimal point", ",": "a decimal comma"})
_ORDER = Question("date_order", _order_evidence, _ORDER_NAMES)


class Speller:
    """Give it a file's blocks in turn. `trained` is the job of the model that the rows are for, if any."""

    def __init__(self, source: Source, options: Options, head: Block, trained: Job | None = None) -> None:
        self.source, self.trained, self.options = source, trained, options
        self.missing = (*options.missing, *(trained.missing if trained else ()))
        self.units: dict[int, str] = {}
        self._head = Block([cells[:_HEAD_ROWS] for cells in head.columns], head.numbers[:_HEAD_ROWS])
        self._settled: dict[tuple[str, int], str] = {}
        self._surveys: dict[tuple[str, bool], dict[int, str]] = {}
        self._factors: dict[int, float] = {}
        self._sized: set[int] = set()

    def spelling(self, option: str) -> str:
        """The file's decimal mark or date order, if it has just one."""
        found = {answer for (asked, _), answer in self._settled.items() if asked == option}
        return getattr(self.options, option) or (found.pop() if len(found) == 1 else "")

    def numbers(self, block: Block, column: int) -> Array:
        cells = block.columns[column]
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            values = cells.cast(pa.float64(), safe=False).to_numpy()
            self.units.setdefault(column, "")
        else:
            values = self._written_numbers(block, column)
        for word in self.missing:
            with suppress(ValueError):
                if math.isfinite(float(word)) or not is_text(cells):  # in text, a stray word is infinite too
                    values = np.where(values == float(word), np.nan, values)
        self._refuse(block, column, abs(values) >= LARGEST_TRAINING_VALUE, "numbers")
        return self._in_trained_scale(values, column)

    def dates(self, block: Block, column: int) -> Array:
        cells = block.columns[column]
        if pa.types.is_timestamp(cells.type):
            return cells.to_numpy()
        if is_text(cells) and not self.missing and (stamps := dates.plain(cells)) is not None:
            return stamps
        text = without_gaps(cells, self.missing)
        if (stamps := dates.plain(text)) is not None:
            return stamps
        parts = dates.Parts(text)
        stamps = parts.parsed(self._answer(_ORDER, block, column, parts.evidence, parts.doubts) or "dmy")
        wrong = np.isnat(stamps) & flags(pc.is_valid(text))
        if self.trained and wrong.any() and (counts := numbers.plain(text.filter(wrong))) is not None:
            stamps[wrong] = dates.from_numbers(counts)
            wrong &= np.isnat(stamps)
            if not wrong.any():
                name = shown(self.source.names[column])
                self.source.note(f"Read the numbers in {name} as dates, like 45322 or 20240131.")
        self._refuse(block, column, wrong, "dates")
        return stamps

    def _written_numbers(self, block: Block, column: int) -> Array:
        text = block.columns[column]
        values = numbers.plain(text) if is_text(text) and not self.missing else None
        if values is None:
            text = without_gaps(text, self.missing)
            values = numbers.plain(text)
        if text.null_count < len(text) and column not in self.units:
            self.units[column] = self._unit(text, column) if values is None else ""
        written = text
        if values is None:
            zero_or_one = self.trained and self.trained.sizes.get(self.source.names[column], 1) == 1
            if zero_or_one and (truths := _truths(text)) is not None:
                return truths
            text = numbers.bare(text, self.units[column])

        def evidence() -> str | None:
            return numbers.evidence(text) or numbers.money_evidence(written)

        mark = self._answer(_DECIMAL, block, column, evidence, lambda: numbers.doubts(text))
        if values is None:
            values = numbers.parsed(text, mark or ".")
            if self.units[column] == "%":  # is a lone 0.5 among them a half, or half a per cent?
                values = np.where(
                    flags(pc.match_substring(written, "%")) | ~(abs(values) > 0), values, np.inf
                )
            return values
        return numbers.parsed(text, mark) if mark == "," else values

    def _unit(self, text: Cells, column: int) -> str:
        unit = numbers.unit_of(text)
        name = self.source.names[column]
        in_name = unit.casefold() in re.split(r"[\s_()\[\]]", name.casefold())
        known = self.trained is None or in_name or unit in ("%", self.trained.units.get(name))
        return unit if known else ""

    def _in_trained_scale(self, values: Array, column: int) -> Array:
        """12% is 12. But where only one of two files has the sign, the other may say 0.12."""
        name = self.source.names[column]
        if not self.trained or name not in self.trained.sizes:
            return values
        here, there = self.units.get(column) == "%", self.trained.units.get(name) == "%"
        if here != there and column not in self._factors and (size := typical_size(values)):
            factors = (1.0, 0.01 if here else 100.0)
            usual = self.trained.sizes[name]
            self._factors[column] = min(factors, key=lambda factor: abs(math.log(size * factor / usual)))
            self.source.note(
                f"Only one of this file and the training file has % in {shown(name)}. To match the sizes at "
                f"training, {size:g}{'%' * here} is read as {size * self._factors[column]:g}{'%' * there}."
            )
        values = values * self._factors[column] if column in self._factors else values
        if column not in self._sized and np.count_nonzero(abs(values) > 0) >= _ENOUGH_TO_SIZE:
            self._sized.add(column)
            size, usual = typical_size(values), self.trained.sizes[name]
            if size and not 1 / _ODD_RATIO < size / usual < _ODD_RATIO:
                self.source.note(
                    f"A typical {shown(name)} is {size:g} here, and was {usual:g} at training. "
                    "Check that the unit is the same."
                )
        return values

    def _answer(
        self,
        question: Question,
        block: Block,
        column: int,
        evidence: Callable[[], str | None],
        doubts: Callable[[], Array],
    ) -> str | None:
        """None where no cell of the block needs an answer."""
        key = question.option, column
        if answer := getattr(self.options, question.option) or self._settled.get(key):
            return answer
        if not (answer := evidence()) and (doubtful := np.flatnonzero(doubts())).size:
            answer = self._from_elsewhere(question, block, column, int(doubtful[0]))
        if answer:
            self._settled[key] = answer
        return answer

    def _from_elsewhere(self, question: Question, block: Block, column: int, row: int) -> str:
        same_kind_of_file = self.trained and self.trained.separator == self.source.separator
        trained = getattr(self.trained, question.option) if same_kind_of_file else ""
        usual = question is _DECIMAL and not holds(block.columns[column], b",")
        if usual and not self.source.separator:  # a workbook or JSON holds numbers, not their spellings
            return "."
        # 1.234 is what any program writes, except where a decimal comma has made the separator a semicolon.
        usual = usual and trained != "," and self.source.separator != ";"
        for whole in (False, True):
            found = self._survey(question, whole)
            if column in found or len(set(found.values())) == 1:
                return found.get(column) or next(iter(found.values()))
            if usual:
                return "."
        cell, name = shown(str(block.columns[column][row]).strip()), shown(self.source.names[column])
        if trained:
            how = question.answers[trained]
            self.source.note(f"{cell} in {name} can be read two ways. Read it with {how}, as at training.")
            return trained
        option = question.option.replace("_", "-")
        choices = " or ".join(f"--{option} {a} for {how}" for a, how in list(question.answers.items())[:2])
        raise self.source.error(f"{cell} in {name} can be read two ways. Pass {choices}.", block.numbers[row])

    def _survey(self, question: Question, whole: bool) -> dict[int, str]:
        """The answer of each column that has one, in the first rows or the first block that gives any."""
        if (question.option, whole) not in self._surveys:
            blocks: Iterable[Block] = self.source.blocks() if whole else [self._head]
            found: dict[int, str] = {}
            for block in blocks:
                for column, cells in enumerate(block.columns):
                    if is_text(cells) and (answer := question.evidence(without_gaps(cells, self.missing))):
                        found[column] = answer
                if found:
                    break
            self._surveys[question.option, whole] = found
        return self._surveys[question.option, whole]

    def _refuse(self, block: Block, column: int, wrong: Array, kind: str) -> None:
        if not wrong.any():
            return
        row, name = int(wrong.argmax()), shown(self.source.names[column])
        cell = shown(str(block.columns[column][row]).strip())
        more = f" ({wrong.sum() - 1:,} more cells do not fit)" if wrong.sum() > 1 else ""
        fix = f"Correct it, or pass --missing {cell} to make it a gap"
        if self.trained:
            text = f"Column {name} held {kind} at training, but has {cell}{more}. {fix}."
        else:
            text = f"Column {name} holds {kind}, but has {cell}{more}. {fix}, or --category {name}."
        raise Stray(str(self.source.error(text, block.numbers[row])))


def typical_size(values: Array) -> float:
    """The median size of the numbers other than 0."""
    sizes = abs(values[:: len(values) // (100 * _HEAD_ROWS) + 1])
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else 0.0


def _truths(text: Cells) -> Array | None:
    """Yes and no as 1 and 0, if the cells are nothing else."""
    if any(cell.lower() not in TRUTHS for cell in text[:_HEAD_ROWS].drop_null().to_pylist()):
        return None
    places = pc.index_in(pc.ascii_lower(text), pa.array(TRUTHS))
    values = pc.take(pa.array(map(float, TRUTHS.values())), places)
    return values.to_numpy() if values.null_count == text.null_count else None
