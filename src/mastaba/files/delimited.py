"""CSV and its kin. Arrow reads the cells; Python's slower reader finds the header, and a fault's line."""

import csv
import io
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mastaba.errors import InputError
from mastaba.files.arrow import holds
from mastaba.files.headers import HEAD_ROWS, Expected, read_header
from mastaba.files.options import Options
from mastaba.files.source import BLANKS, LONGEST_CELL, Block, Source
from mastaba.phrases import counted, shown

_SEPARATORS = ",;\t|"
_RARE_SEPARATORS = ":^~\x01\x1f"  # only where every line has the same number
_SNIFFED_LINES = 60
_SNIFFED_CELLS = 20
_READ_BYTES = 4 << 20  # also the longest row
# Each column of a block has a cost, so a wide table's blocks are several reads long.
_COLUMNS_PER_READ, _MOST_READS = 50, 4


def open_delimited(
    source: Source, path: Path, options: Options, expected: Expected, spooled: Callable[[Any], Path]
) -> None:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    head = list(islice(_lines(source, path), HEAD_ROWS))
    if "".join(head[:2]).count("\0") * 3 > len("".join(head[:2])):
        raise source.error("It is not text. If it is UTF-16 without a mark, pass --encoding utf-16-le.")
    source.form, source.separator = "CSV", options.separator or _separator(head)
    text = _Text(source, path)
    if source.separator == " " or any(f'{source.separator} "' in line for line in head):
        text.path = spooled(text.without_padding())  # Arrow knows a quote only right after a separator
    records = list(islice(text.records(), HEAD_ROWS))
    above = read_header(source, [cells for _, _, cells in records], options, expected)
    text.lines_above = records[above - 1][1] if above else 0
    source.blocks, source.place = text.blocks, text.place


def _lines(source: Source, path: Path) -> Iterator[str]:
    with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for number, line in enumerate(iter(lambda: file.readline(_READ_BYTES), ""), 1):
            if len(line) == _READ_BYTES:
                raise _error(source, number, f"It is longer than the limit of {_READ_BYTES:,} bytes.")
            if not line.isascii() and re.search("[\udc80-\udcff]", line):
                raise _error(source, number, "It is not UTF-8. Name the file's encoding with --encoding.")
            yield line


def _error(source: Source, line: int, text: str) -> InputError:
    return InputError(f"{source.name}, line {line}: {text}")


def _separator(head: list[str]) -> str:
    if head and (told := re.fullmatch(rf'"?sep=([{_SEPARATORS}])"?\s*', head[0])):
        return told[1]
    lines = [line.strip("\r\n") for line in head if line.strip(BLANKS)][-_SNIFFED_LINES:]
    bare = [re.sub('"[^"]*"', "", line) for line in lines]
    counts = {sign: sum(sign in line for line in bare) for sign in _SEPARATORS}
    signs = [
        sign for sign, count in counts.items() if count > max(len(lines) // 4, 0.9 * max(counts.values()))
    ]
    if len(signs) > 1:
        sign = signs[-1]  # a comma is the likeliest part of a cell
        if all(_even_lines(head, sign) > _even_lines(head, other) for other in signs[:-1]):
            return sign
        import clevercsv

        sample = "\n".join(sign.join(line.split(sign)[:_SNIFFED_CELLS]) for line in bare)
        dialect = clevercsv.Detector().detect(sample, delimiters=signs)
        return dialect.delimiter if dialect and dialect.delimiter in signs else sign
    if signs:
        return signs[0]
    for sign in _RARE_SEPARATORS:
        if len(per_line := {line.count(sign) for line in bare}) == 1 and per_line != {0}:
            return sign
    return " " if lines and all(" " in line.strip() for line in bare) else ","


def _even_lines(lines: list[str], sign: str) -> int:
    """The most lines that hold the sign equally often."""
    return max(Counter(re.sub('"[^"]*"', "", line).count(sign) for line in lines if sign in line).values())


def _is_filler(text: str, separator: str) -> bool:
    """A line that holds no row: blanks, bare separators, or the fence of a pasted block."""
    return text.strip(BLANKS + separator) in ("", "```")


@dataclass
class _Text:
    """A file in UTF-8."""

    source: Source
    path: Path
    lines_above: int = 0

    def records(self, lines: Iterable[str] = (), **dialect: Any) -> Iterator[tuple[int, int, list[str]]]:
        """Each record's first and last line, and its cells."""
        reader = csv.reader(
            lines or _lines(self.source, self.path), delimiter=self.source.separator, **dialect
        )
        last = 0
        try:
            for cells in reader:
                yield last + 1, reader.line_num, cells
                last = reader.line_num
        except csv.Error as error:
            too_long = f"A cell is longer than the limit of {LONGEST_CELL:,} bytes, or a"
            cause = too_long if "limit" in str(error) else "A"
            raise _error(self.source, last + 1, f"{cause} quotation mark is not closed.") from None

    def without_padding(self) -> Iterator[bytes]:
        """The same lines, without spaces around the separators."""
        lines = (line.rstrip(" \r\n") + "\n" for line in _lines(self.source, self.path))
        buffer = io.StringIO()
        writer = csv.writer(buffer, delimiter=self.source.separator)
        for _, _, cells in self.records(lines, skipinitialspace=True):
            writer.writerow(cells)
            if buffer.tell() > LONGEST_CELL:
                yield buffer.getvalue().encode()
                buffer.truncate(buffer.seek(0))
        yield buffer.getvalue().encode()

    def place(self, number: int) -> str:
        """The line of a row. Counting lines as they are read would slow every file that has no fault."""
        width = len(self.source.names)
        rows = (line for line, _, cells in self.records() if (len(cells) or 1) == width)
        lines = (line for line in rows if line > self.lines_above)
        return f"line {next(islice(lines, number, None), '?')}"

    def blocks(self) -> Iterator[Block]:
        start, quotes_checked = 0, False
        for table in self._tables():
            if not quotes_checked and any(holds(cells, b"\n", b"\r") for cells in table.columns):
                self._refuse_open_quotes()
                quotes_checked = True
            yield Block(table.columns, np.arange(start, start + len(table)))
            start += len(table)

    def _tables(self) -> Iterator[pa.Table]:
        names = [str(position) for position in range(len(self.source.names))]
        separator = self.source.separator
        with open(self.path, encoding="utf-8", errors="surrogateescape", newline="") as file:
            skipped = len("".join(islice(file, self.lines_above)).encode(errors="surrogateescape"))
            if not any(line.strip("\r\n") for line in file):
                return
        with pa.OSFile(os.fsencode(self.path)) as stream:
            stream.seek(skipped)
            try:
                reader = pyarrow.csv.open_csv(
                    stream,
                    pyarrow.csv.ReadOptions(column_names=names, block_size=_READ_BYTES, use_threads=False),
                    pyarrow.csv.ParseOptions(
                        delimiter=separator,
                        newlines_in_values=True,
                        ignore_empty_lines=len(names) > 1,  # in one column, they are rows to be counted
                        invalid_row_handler=lambda row: (
                            "skip" if _is_filler(row.text, separator) else "error"
                        ),
                    ),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                )
                while batches := list(islice(reader, min(1 + len(names) // _COLUMNS_PER_READ, _MOST_READS))):
                    yield pa.Table.from_batches(batches).combine_chunks()
            except pa.ArrowInvalid as error:
                self._refuse_faults()
                raise self.source.error(f"It cannot be read as CSV: {shown(str(error))}") from None

    def _refuse_open_quotes(self) -> None:
        """One would swallow the rows after it without a word."""
        try:
            with open(self.path, encoding="utf-8-sig", errors="replace", newline="") as file:
                deque(csv.reader(file, delimiter=self.source.separator, strict=True), 0)
        except csv.Error:
            self._refuse_faults()

    def _refuse_faults(self) -> None:
        width, separator = len(self.source.names), self.source.separator
        lines: list[str] = []  # of the record in hand

        def remembered() -> Iterator[str]:
            for line in _lines(self.source, self.path):
                lines.append(line)
                yield line

        for first, last, cells in self.records(remembered()):
            if first > self.lines_above and (last > first or "".join(cells[-1:]).endswith(("\n", "\r"))):
                try:
                    list(csv.reader(lines, delimiter=separator, strict=True))
                except csv.Error:
                    raise _error(self.source, first, "A quotation mark is not closed.") from None
            if first > self.lines_above and len(cells) != width and not _is_filler("".join(lines), separator):
                raise _error(
                    self.source,
                    first,
                    f"The row has {counted(len(cells), 'cell')} and the table {counted(width, 'column')}: "
                    f"{shown(lines[0].strip())}. Mend the row, or check --separator ({separator!r}).",
                )
            lines.clear()
