"""An open table, whatever its container: column names, then blocks of cells that have no meaning yet."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mastaba.columns.plan import MOST_COLUMNS
from mastaba.engine.arrays import Array
from mastaba.engine.threads import thread_map
from mastaba.errors import InputError
from mastaba.files.arrow import Cells, flags, is_text
from mastaba.phrases import counted, listed, shown

Item = TypeVar("Item")

LONGEST_CELL = 1_000_000  # bytes: thirty times what a spreadsheet's cell holds
BLOCK_CELLS = 1 << 20
_THREADED_ROWS = 5000  # below this, threads would only shuffle the order of the notes
BLANKS = " \t\r\n\0\x1a\xa0\u2007\u2009\u200b\u200e\u200f\u202f\u3000\ufeff"


class TableWarning(UserWarning):
    """Something that the reader settled, skipped or did not know."""


class Block(NamedTuple):
    """Some rows. `Source.place` turns their `numbers` into words."""

    columns: list[Cells]
    numbers: Array

    def map_columns(self, job: Callable[[int], Item], count: int, threads: int) -> list[Item]:
        return thread_map(job, range(count), threads if len(self.numbers) >= _THREADED_ROWS else 1)

    def where(self, wanted: Array) -> "Block":
        if wanted.all():
            return self
        mask = pa.array(wanted)
        return Block([cells.filter(mask) for cells in self.columns], self.numbers[wanted])


@dataclass
class Source:
    """`blocks` starts from the top each time that it is called."""

    name: str
    form: str = ""
    names: list[str] = field(default_factory=list)
    blocks: Callable[[], Iterator[Block]] = lambda: iter(())
    place: Callable[[int], str] = "line {}".format
    typed: bool = False  # then even a row of gaps was put there on purpose
    header: bool = True
    header_cells: Sequence[str] = ()  # as a text file or a sheet has them
    separator: str = ""
    encoding: str = ""
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            warnings.warn(f"{self.name}: {text}", TableWarning, stacklevel=2)

    def error(self, text: str, number: Any = None) -> InputError:
        return InputError(f"{self.name}{'' if number is None else ', ' + self.place(int(number))}: {text}")

    def limit_columns(self, count: int) -> None:
        if count > MOST_COLUMNS:
            raise self.error(f"It has {count:,} columns, and the limit is {MOST_COLUMNS:,}.")

    def name_columns(self, names: Sequence[str]) -> None:
        self.limit_columns(len(names))
        seen: Counter[str] = Counter()
        self.names = []
        for position, given in enumerate(names, 1):
            name = first = tidy(given) or unnamed(position)
            while seen[name]:
                seen[first] += 1
                name = f"{first} ({seen[first]})"
            if name != first:
                self.note(f"Two columns are named {shown(first)}, so column {position} is {shown(name)}.")
            seen[name] += 1
            self.names.append(name)

    def find(self, wanted: Iterable[str]) -> dict[str, int]:
        """The positions of those columns that it has. Case and punctuation may differ, if only one fits."""
        exact = {name: position for position, name in enumerate(self.names)}
        found = {name: exact.get(tidy(name), -1) for name in wanted}
        loose: dict[str, list[int]] = {}
        for position in set(exact.values()) - set(found.values()):
            loose.setdefault(name_key(self.names[position]), []).append(position)
        for name in (name for name, position in found.items() if position < 0):
            if len(fits := loose.pop(name_key(name), [])) == 1:
                found[name] = fits[0]
        return {name: position for name, position in found.items() if position >= 0}

    def require(self, wanted: Sequence[str]) -> list[int]:
        found = self.find(wanted)
        if not (absent := [name for name in wanted if name not in found]):
            return [found[name] for name in wanted]
        others = [name for position, name in enumerate(self.names) if position not in found.values()]
        if self.separator and len(self.names) == 1:
            hint = f"Its only column is {shown(self.names[0])}. If there are more, pass --separator."
        elif len(self.find(parts := absent[0].split(","))) == len(parts) > 1:
            hint = "Give the option once for each column."
        elif not self.header:
            hint = f"Without a header, its columns are 1 to {len(self.names)}. If it has one, pass --header."
        elif near := get_close_matches(absent[0], others, 1):
            hint = f"Did you mean {shown(near[0])}?"
        else:
            hint = f"Its columns are {listed(self.names, 30)}."
        if self.header and absent[0].isdigit():
            hint += " To number the columns of a file without a header, pass --no-header."
        raise self.error(f"There is no column {listed(absent)}. {hint}")

    def rows(self) -> Iterator[Block]:
        """The blocks, checked, without their empty rows and repeats of the header."""
        empty = repeats = total = 0
        for block in self.blocks():
            self._refuse_long_cells(block)
            filled = np.ones(len(block.numbers), bool) if self.typed else _filled_rows(block)
            repeated = self._repeated_headers(block)
            empty, repeats = empty + int((~filled).sum()), repeats + int(repeated.sum())
            if (wanted := filled & ~repeated).any():
                total += int(wanted.sum())
                yield block.where(wanted)
        if not total:
            raise self.error("The file has no rows.")
        if empty:
            self.note(f"Skipped {counted(empty, 'empty row')}.")
        if repeats:
            self.note(f"Skipped {counted(repeats, 'repeat')} of the header.")

    def _repeated_headers(self, block: Block) -> Array:
        """Files that were joined end to end have them."""
        same = np.full(len(block.numbers), len(self.header_cells) > 1)
        for name, cells in zip(self.header_cells, block.columns, strict=False):
            if not same.any():
                break
            same &= flags(pc.is_in(cells, pa.array([name, f"\ufeff{name}", f'\ufeff"{name}"'])))
        return same

    def _refuse_long_cells(self, block: Block) -> None:
        for name, cells in zip(self.names, block.columns, strict=True):
            if is_text(cells) and cells.get_total_buffer_size() > LONGEST_CELL:
                for row in np.flatnonzero(flags(pc.greater(pc.binary_length(cells), LONGEST_CELL))):
                    text = f"A cell of {shown(name)} is longer than the limit of {LONGEST_CELL:,} bytes."
                    raise self.error(text, block.numbers[row])


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip(BLANKS))


def name_key(name: str) -> str:
    return re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", tidy(name)).casefold())


def unnamed(position: int) -> str:
    return f"column {position}"


def _filled_rows(block: Block) -> Array:
    filled = np.zeros(len(block.numbers), bool)
    for cells in block.columns:
        filled |= ~flags(pc.equal(pc.binary_length(pc.ascii_trim_whitespace(cells)), 0))
        if filled.all():
            break
    return filled
