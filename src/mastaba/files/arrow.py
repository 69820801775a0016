"""Quick questions about a column of Arrow cells."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from mastaba.engine.arrays import Array

Cells: TypeAlias = pa.ChunkedArray  # part of one column


def is_text(cells: Cells) -> bool:
    return cells.type == pa.string()


def flags(mask: Any) -> Array:
    """An Arrow mask in NumPy. A gap is False."""
    return np.asarray(mask.fill_null(False) if mask.null_count else mask, bool)


def bytes_of(cells: Cells) -> Iterator[bytes]:
    """All the text of the cells, run together: a search of it is far quicker than one of each cell."""
    for chunk in filter(len, cells.chunks):
        _, offsets, data = chunk.buffers()
        start, stop = np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset)[[0, -1]]
        yield data[int(start) : int(stop)].to_pybytes() if stop > start else b""


def holds(cells: Cells, *signs: bytes) -> bool:
    return any(sign in text for text in bytes_of(cells) for sign in signs)
