"""Tables that need no separator: Parquet, DataFrames, workbooks and JSON."""

import datetime as dt
import json
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mastaba.columns.cells import level_of
from mastaba.columns.frames import as_table
from mastaba.columns.plan import MOST_COLUMNS
from mastaba.files.arrow import Cells
from mastaba.files.headers import HEAD_ROWS, Expected, read_header
from mastaba.files.options import Options
from mastaba.files.source import BLANKS, BLOCK_CELLS, Block, Source
from mastaba.phrases import listed, shown

_STREAMING = {"pre_buffer": False, "buffer_size": 1 << 16}  # or a whole row group is held at once


def open_parquet(source: Source, path: Path, groups: list[int] | None = None) -> None:
    import pyarrow.parquet as pq

    def batches() -> Iterator[Any]:
        """The names, then the rows."""
        try:
            with pa.OSFile(os.fsencode(path)) as stream, pq.ParquetFile(stream, **_STREAMING) as file:
                names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
                yield names
                for batch in file.iter_batches(_block_rows(len(names)), groups, names):
                    batch.validate(full=True)
                    yield [_plain(pa.chunked_array([cells])) for cells in batch.columns]
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise source.error(f"It is a damaged Parquet file: {error}") from None

    source.form, source.place, source.typed = "Parquet", "row {}".format, True
    source.name_columns(next(batches()))
    source.blocks = lambda: _numbered(islice(batches(), 1, None), 1)


def from_frame(data: Any) -> Source:
    frame = as_table(data)
    frame = pd.DataFrame(frame.toarray() if hasattr(frame, "toarray") else frame)
    source = Source("the table", "DataFrame", place="row {}".format, typed=True)
    source.header = not isinstance(frame.columns, pd.RangeIndex)
    source.name_columns([str(name if source.header else name + 1) for name in frame.columns])
    columns = [_from_series(cells) for _, cells in frame.items()]
    step = _block_rows(len(columns))
    starts = range(0, len(frame), step)
    source.blocks = lambda: _numbered(([cells.slice(at, step) for cells in columns] for at in starts), 0)
    return source


def open_workbook(source: Source, path: Path, options: Options, expected: Expected) -> None:
    sheet, (top, rows), others = _sheet(source, path, options.sheet, expected)
    if others and options.sheet is None:
        source.note(f"Read the sheet {shown(sheet)}. --sheet picks another: {listed(others)}.")
    source.form, source.place = f"workbook, sheet {shown(sheet)}", "row {}".format
    above = read_header(source, _as_text(rows[:HEAD_ROWS]), options, expected)
    step = _block_rows(len(source.names))

    def blocks() -> Iterator[Block]:
        for start in range(above, len(rows), step):
            part = rows[start : start + step]
            columns = [pa.chunked_array([cells], pa.string()) for cells in zip(*_as_text(part), strict=True)]
            yield Block(columns, top + 1 + start + np.arange(len(part)))

    source.blocks = blocks


def open_json(source: Source, path: Path) -> None:
    """JSON Lines, or one array of objects. Any record may bring a new key, so the file is read twice."""
    keys: dict[str, Any] = {}
    source.form = "JSON"
    for _, record in _records(source, path):
        keys.update(record)
        if len(keys) > MOST_COLUMNS:
            break
    source.name_columns(list(keys))

    def blocks() -> Iterator[Block]:
        records = _records(source, path)
        while part := list(islice(records, _block_rows(len(keys)) // 4)):
            numbers, rows = zip(*part, strict=True)
            try:
                yield Block([_json_cells([row.get(key) for row in rows]) for key in keys], np.array(numbers))
            except UnicodeError as error:
                raise source.error(f"It holds text that is not Unicode: {error}") from None

    source.blocks = blocks


def _block_rows(columns: int) -> int:
    return max(1024, BLOCK_CELLS // max(columns, 1))


def _numbered(parts: Iterable[list[Cells]], start: int) -> Iterator[Block]:
    for columns in filter(None, parts):
        yield Block(columns, start + np.arange(len(columns[0])))
        start += len(columns[0])


def _plain(cells: Cells) -> Cells:
    """One of few types: numbers, booleans, timestamps, text, or a dictionary, which marks a category."""
    kind, types = cells.type, pa.types
    if types.is_dictionary(kind):
        return pc.dictionary_encode(_plain(cells.cast(kind.value_type)))
    if types.is_integer(kind) or types.is_boolean(kind):
        return cells
    if types.is_floating(kind) or types.is_decimal(kind):
        return cells.cast(pa.float64())
    if types.is_timestamp(kind) or types.is_date(kind):
        return cells.cast(pa.timestamp("us"), safe=False)
    if types.is_duration(kind):
        return pa.chunked_array([pa.array(cells.to_numpy() / np.timedelta64(1, "D"), from_pandas=True)])
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:
        return _texts(cells.to_pylist())


def _from_series(cells: pd.Series) -> Cells:
    try:
        converted = pa.array(cells, from_pandas=True)
        return _plain(converted if isinstance(converted, pa.ChunkedArray) else pa.chunked_array([converted]))
    except (pa.ArrowException, OverflowError):  # numbers beside text, or intervals
        return _texts(cells.astype(object).where(cells.notna(), None))


def _texts(cells: Iterable[Any]) -> Cells:
    return pa.chunked_array([[None if cell is None else level_of(cell) for cell in cells]], pa.string())


def _as_text(rows: list[list[Any]]) -> list[list[str]]:
    day = dt.timedelta(1)
    return [
        [level_of(cell / day if isinstance(cell, dt.timedelta) else cell) for cell in row] for row in rows
    ]


def _sheet(
    source: Source, path: Path, wanted: str | None, expected: Expected
) -> tuple[str, tuple[int, list[list[Any]]], list[str]]:
    """The sheet asked for, or the first with the expected columns, or the largest. Then the others' names."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    def merit(sheet: Any) -> tuple[int, int]:
        hits = max(expected.hits(_as_text(sheet.to_python(nrows=HEAD_ROWS))), default=0)
        return (hits, min(sheet.height, 2)) if hits else (0, sheet.height * sheet.width)

    try:
        with open(path, "rb") as file:
            signature = file.read(100)
            file.seek(0)
            book = CalamineWorkbook.from_filelike(file)
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets if wanted or sheet.visible == SheetVisibleEnum.Visible]
        fitting = [name for name in names if wanted is None or name.casefold() == str(wanted).casefold()]
        fitting = fitting or [name for number, name in enumerate(names, 1) if str(number) == str(wanted)]
        merges = b"opendocument" not in signature  # the library reads none of that format's
        loaded = (book.get_sheet_by_name(name, load_merged_cells=merges) for name in fitting)
        best = max(loaded, key=merit, default=None)
        rows = _cells_of(best, merges) if best else []
    except (KeyboardInterrupt, MemoryError):
        raise
    except BaseException as error:  # a panic in the library's Rust code is no Exception
        raise source.error(f"It is not a workbook that can be read: {error}") from None
    if best is None:
        raise source.error(f"There is no sheet {shown(wanted)}. Its sheets are {listed(names)}.")
    return best.name, ((best.start or (0, 0))[0], rows), [name for name in names if name != best.name]


def _cells_of(sheet: Any, merges: bool) -> list[list[Any]]:
    """A cell that is merged down over several rows holds for each of them."""
    rows, (top, left) = sheet.to_python(), sheet.start or (0, 0)
    for (first, column), (last, last_column) in (sheet.merged_cell_ranges or ()) if merges else ():
        if column == last_column and first >= top and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return rows


def _records(source: Source, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Numbers stay as they were written, so that labels and IDs keep their spelling."""
    parse = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
    number = 0
    try:
        with open(path, encoding="utf-8-sig") as file:
            if file.read(1 << 16).lstrip().startswith("["):
                file.seek(0)
                records = parse(file.read())
                source.place = "record {}".format
                for number, record in enumerate(records, 1):
                    yield number, _flat(record)
                return
            file.seek(0)
            for number, line in enumerate(file, 1):
                if (text := line.strip(BLANKS + ",")) and not text.startswith(("```", "//", "#")):
                    yield number, _flat(parse(text))
    except json.JSONDecodeError as error:
        raise source.error(f"It is not valid JSON: {error.msg}.", number or error.lineno) from None
    except (UnicodeError, RecursionError, TypeError) as error:
        raise source.error(f"It is not a record of a table: {error}.", number or None) from None


def _flat(record: Any) -> dict[str, Any]:
    """An inner object's keys become columns, as `outer.inner`."""
    if not isinstance(record, dict):
        raise TypeError("a record is an object, in braces")
    if dict not in map(type, record.values()):
        return record
    cells: dict[str, Any] = {}
    for key, value in record.items():
        inner = isinstance(value, dict)
        cells |= {f"{key}.{name}": cell for name, cell in _flat(value).items()} if inner else {key: value}
    return cells


def _json_cells(cells: list[Any]) -> Cells:
    try:
        return pa.chunked_array([cells], pa.string())
    except pa.ArrowException:  # booleans or lists
        return _texts(cells)
