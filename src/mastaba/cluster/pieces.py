"""Cuts the files that a pattern names into pieces, each small enough for one task."""

import glob
import os
import pickle
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mastaba.engine.progress import announcer
from mastaba.errors import InputError
from mastaba.files.containers import open_parquet
from mastaba.files.opening import opened
from mastaba.files.options import Options
from mastaba.files.source import Block, Source, TableWarning
from mastaba.phrases import counted

Piece = Callable[[], Any]  # called on a worker, it gives what `opened` takes

_PIECE_CELLS = 1 << 22
_LARGE_GROUP = 1 << 25  # cells in a row group: as values they take 270 MB
_MOST_UNCUT_BYTES = 10**9
_MOST_NOTES = 10


def files_of(pattern: str | os.PathLike[str]) -> list[str]:
    """One file, the files in a folder, or those that match a pattern, in the order of their names."""
    pattern = os.fspath(pattern)
    if pattern == "-" or (os.path.exists(pattern) and not os.path.isdir(pattern)):
        return [pattern]
    # Spark and Dask leave their own records beside the data, under names that start with _.
    wanted = os.path.join(glob.escape(pattern), "[!_]*") if os.path.isdir(pattern) else pattern
    if not (found := sorted(filter(os.path.isfile, glob.glob(wanted, recursive=True)))):
        raise InputError(f"No file matches {pattern}.")
    return found


@contextmanager
def pieces_of(
    files: Sequence[str], local: bool, options: Options, names: Sequence[str], header: bool = True
) -> Iterator[tuple[list[Piece], list[str]]]:
    """The pieces in order, and the reader's notes so far. The last three arguments are those of `opened`.

    Parquet is cut between row groups. Any other file can be read only from the top, so it is cut through a
    temporary copy if the workers are `local`, and is otherwise one piece.
    """
    pieces: list[Piece] = []
    notes: list[str] = []
    with ExitStack() as cleanup:
        for name in files:
            groups = _row_groups(name)
            if groups is not None and not (local and max(groups[0], default=0) * groups[1] > _LARGE_GROUP):
                pieces += _between_groups(name, *groups)
            elif local:
                announcer()("Cutting the files into pieces", 0, 1)
                folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mastaba-")))
                with warnings.catch_warnings(action="ignore", category=TableWarning):
                    source = cleanup.enter_context(opened(name, options, names, header))[0]
                    pieces += _copied(source, folder)
                notes += notes_of(source)
            elif os.path.isfile(name) and os.path.getsize(name) <= _MOST_UNCUT_BYTES:
                pieces.append(partial(str, os.path.abspath(name)))
            else:
                raise InputError(
                    f"{name} cannot be shared among other machines. They take Parquet, and other files of up "
                    "to 1 GB each. Split it, convert it, or pass --scheduler local."
                )
        if not pieces:
            raise InputError(f"{files[0]}: The file has no rows.")
        yield pieces, notes


def opening(piece: Piece) -> Any:
    """A piece, on a worker. The reader's notes go back with the result, so here they stay silent."""
    warnings.filterwarnings("ignore", category=TableWarning)
    return piece()


def notes_of(source: Source) -> list[str]:
    return [f"{source.name}: {note}" for note in source.notes]


def few_notes(notes: Sequence[str]) -> list[str]:
    """Every piece may have the same things to say."""
    distinct = list(dict.fromkeys(notes))
    rest = len(distinct) - _MOST_NOTES
    more = [f"The other pieces of the table have {counted(rest, 'note')}."] if rest > 0 else []
    return distinct[:_MOST_NOTES] + more


def _row_groups(name: str) -> tuple[list[int], int] | None:
    """A Parquet file's rows per group, and its columns. The reader knows what to say of any other file."""
    if not os.path.isfile(name):
        return None
    try:
        with pa.OSFile(os.fsencode(name)) as stream:
            facts = pq.read_metadata(stream)
    except (pa.ArrowException, OSError):
        return None
    return [facts.row_group(at).num_rows for at in range(facts.num_row_groups)], facts.num_columns


def _between_groups(name: str, sizes: list[int], columns: int) -> Iterator[Piece]:
    first = above = rows = 0
    for at, size in enumerate(sizes, 1):
        rows += size
        if rows and (at == len(sizes) or (rows + sizes[at]) * columns > _PIECE_CELLS):
            yield partial(_parquet, name, os.path.abspath(name), list(range(first, at)), above)
            first, above, rows = at, above + rows, 0


def _parquet(name: str, path: str, groups: list[int], rows_above: int) -> Source:
    if not os.path.isfile(path):
        raise InputError(f"A worker cannot find {path}. Every machine must see the files at the same path.")
    source = Source(name)
    open_parquet(source, Path(path), groups)
    source.place = lambda number: f"row {rows_above + number}"
    return source


def _copied(source: Source, folder: Path) -> list[Piece]:
    """The folder is ours alone, so what is pickled there is safe to load."""
    pieces: list[list[Path]] = []
    cells = _PIECE_CELLS
    for number, block in enumerate(source.rows()):
        if cells >= _PIECE_CELLS:
            pieces.append([])
            cells = 0
        pieces[-1].append(folder / str(number))
        pieces[-1][-1].write_bytes(pickle.dumps(block))
        cells += len(block.numbers) * len(block.columns)
    return [partial(_from_copy, source, paths) for paths in pieces]


def _from_copy(source: Source, paths: list[Path]) -> Source:
    def blocks() -> Iterator[Block]:
        return (pickle.loads(path.read_bytes()) for path in paths)

    return replace(source, names=list(source.names), blocks=blocks, notes=[])
