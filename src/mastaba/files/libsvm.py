"""LIBSVM's format: a label, then index:value for each cell that is not zero. It stays sparse."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from mastaba.engine.arrays import Array, Matrix, canonical
from mastaba.files.arrow import flags
from mastaba.files.source import Block, Source
from mastaba.phrases import shown

FORM = "LIBSVM"
LABEL = "label"
_PAIR = r"\d{1,9}:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LINE = re.compile(r"(?:[^\s:,;]+\s+)?(?:qid:\d+\s+)?\d+:[^\s:,;]+(?:\s+\d+:\S*)*\s*(#.*)?")
_BLOCK_BYTES = 8 << 20


def recognises(head: str) -> bool:
    """By its first line that holds more than a label."""
    lines = (line.strip() for line in head.splitlines())
    first = next((line for line in lines if not re.fullmatch(r"#.*|[-+\d.]*", line)), "")
    return bool(_LINE.fullmatch(first.rstrip("0123456789") + "0"))


def open_libsvm(source: Source, path: Path) -> None:
    """Two columns of text: the labels, and each row's pairs."""

    def blocks() -> Iterator[Block]:
        start = 1
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            while lines := file.readlines(_BLOCK_BYTES):
                text = pc.replace_substring_regex(pa.chunked_array([lines]), r"#.*|\bqid:\d+", "")
                text = pc.ascii_trim_whitespace(text)
                parts = pc.extract_regex(text, r"^(?P<label>[^\s:]+(?:\s+|$))?(?P<pairs>.*)$")
                block = Block(parts.flatten(), start + np.arange(len(lines)))
                yield block.where(flags(pc.not_equal(text, "")))
                start += len(lines)

    source.form, source.names, source.blocks, source.header = FORM, [LABEL, "cells"], blocks, False


def cells_of(source: Source, block: Block) -> tuple[Array, Array, Array]:
    """The row, index and value of every pair."""
    lists = pc.ascii_split_whitespace(block.columns[1].combine_chunks())
    pairs, rows = pc.list_flatten(lists), np.asarray(pc.list_parent_indices(lists))
    filled = flags(pc.not_equal(pairs, ""))
    pairs, rows = pairs.filter(filled), rows[filled]
    wrong = ~flags(pc.match_substring_regex(pairs, f"^{_PAIR}$"))
    if not wrong.any():
        halves = pc.list_flatten(pc.split_pattern(pairs, ":"))
        indices, values = np.asarray(halves.cast(pa.float64())).reshape(-1, 2).T
        wrong = ~np.isfinite(values)
    for at in np.flatnonzero(wrong):
        raise source.error(f"{shown(pairs[int(at)].as_py())} is not index:number.", block.numbers[rows[at]])
    indices = indices.astype(np.int64)
    if ((np.diff(indices) <= 0) & (np.diff(rows) == 0)).any():
        order = np.lexsort((indices, rows))
        for at in order[1:][(np.diff(indices[order]) == 0) & (np.diff(rows[order]) == 0)]:
            raise source.error(f"The index {indices[at]} occurs twice.", block.numbers[rows[at]])
    return rows, indices, values


def matrix_of(rows: Array, places: Array, values: Array, shape: tuple[int, int]) -> Matrix:
    return canonical(sp.coo_matrix((values, (rows, places)), shape))
