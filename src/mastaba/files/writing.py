"""Writes a table of results, a block at a time, as Parquet or as CSV that no spreadsheet will run."""

import gzip
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from mastaba.errors import InputError
from mastaba.files.arrow import Cells, bytes_of, holds
from mastaba.files.output import check_output, replacing
from mastaba.files.words import as_text

_FORMULA = r"^\s*(=|[-+@]\s*\S)|^[\t\r]"
_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_SPECIAL = [sign.encode() for sign in '=+-@"\r\n\t;,']
_UNWRITTEN = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".zip", ".bz2", ".xz", ".zst")


def check_table_output(path: str | os.PathLike[str], *others: object) -> None:
    if Path(path).suffix.lower() in _UNWRITTEN:
        raise InputError(f"Cannot write {path}: the formats are .csv, .tsv, .csv.gz and .parquet.")
    check_output(path, *others)


def write_table(blocks: Iterable[pa.Table], path: str | os.PathLike[str]) -> None:
    """The path's ending picks the format."""
    endings = [ending.lower() for ending in Path(path).suffixes]
    with replacing(path) as file:
        if endings[-1:] in ([".parquet"], [".pq"]):
            _write_parquet(blocks, file)
        elif endings[-1:] == [".gz"]:
            with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
                write_csv(blocks, packed.write, "\t" if endings[-2:-1] == [".tsv"] else ",")
        else:
            write_csv(blocks, file.write, "\t" if endings[-1:] == [".tsv"] else ",")


def write_csv(blocks: Iterable[pa.Table], write: Callable[[bytes], object], separator: str = ",") -> None:
    for number, block in enumerate(blocks):
        if not number:
            names = _spelt(pa.chunked_array([block.column_names]), separator).to_pylist()
            write(f"{separator.join(names)}\n".encode())
        lines = pc.binary_join_element_wise(*(_spelt(cells, separator) for cells in block.columns), separator)
        for text in bytes_of(pc.binary_join_element_wise(lines, "", "\n")):
            write(text)


def _spelt(cells: Cells, separator: str) -> Cells:
    if pa.types.is_floating(cells.type):
        return cells.cast(pa.float32()).cast(pa.string()).fill_null("")  # seven digits or so
    text = as_text(cells).fill_null("")
    if not holds(text, *_SPECIAL):
        return text
    runs = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    if pc.any(runs).as_py():
        text = pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
    # A spreadsheet may split at a semicolon or a tab, whatever the separator.
    needs_quotes = pc.match_substring_regex(text, f'["\r\n\t;{separator}]')
    if not pc.any(needs_quotes).as_py():
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, text)


def _write_parquet(blocks: Iterable[pa.Table], file: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    each = iter(blocks)
    first = next(each)
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for block in each:
            writer.write_table(block)
