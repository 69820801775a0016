"""The pyramid's map on a cluster: route each part, shuffle the lines to their cells, and solve those."""

import mmap
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from dask import delayed
from dask.delayed import Delayed

from mastaba.cluster.connection import finished, shared, worker_threads
from mastaba.cluster.table import Part, Table
from mastaba.engine.arrays import Array
from mastaba.engine.points import Workspace
from mastaba.engine.threads import single_threaded_blas
from mastaba.estimators.base import Rows
from mastaba.estimators.pyramid.planning import Draft
from mastaba.estimators.pyramid.solving import Lines, Solved, members, merged, route, solve_cell

_TASK_BYTES = 24 << 20  # of lines; a shuffle holds several copies of what a task gives or takes
_TASKS_PER_THREAD = 16  # so that the threads end together
_KEY = ["level", "cell"]


class _Job(NamedTuple):
    """What every task needs."""

    draft: Draft
    class_weights: Array
    records: tuple[np.dtype, ...]  # per level, a line as one run of bytes

    def solve(self, level: int, cell: int, packed: bytes, workspace: Workspace) -> Solved:
        records = np.frombuffer(packed, self.records[level])
        lines = Lines(*(records[name].copy() for name in Lines._fields))
        with single_threaded_blas():
            return solve_cell(self.draft.levels[level], cell, lines, len(self.class_weights), 1, workspace)


def solve_levels(draft: Draft, table: Table, class_weights: Array, sample: Part) -> list[list[Solved]]:
    """`table` is placed as `sample` was."""
    few = sample.take(np.arange(1))
    examples = [route(draft, level, rows_of(few, class_weights), few.places, 1)[0] for level in draft.levels]
    job = _Job(draft, class_weights, tuple(map(_record, examples)))
    solved: list[list[Any]] = [[None] * level.tree.cells for level in draft.levels]
    for _, cells in finished(table.client, "Cells", _tasks(job, table)):
        for level, cell, solution in cells:
            solved[level][cell] = Solved(*map(_in_own_pages, solution))
    return [
        [solution or job.solve(level, cell, b"", Workspace()) for cell, solution in enumerate(cells)]
        for level, cells in enumerate(solved)
    ]


def rows_of(part: Part, class_weights: Array) -> Rows:
    return Rows(part.values, part.codes, class_weights[part.codes])


def _tasks(job: _Job, table: Table) -> list[Delayed]:
    node, row_bytes = shared(job), 2 * sum(record.itemsize for record in job.records)
    step = max(1, _TASK_BYTES // row_bytes)
    parcels = [
        delayed(_parcels)(node, part, slice(start, start + step if start + step < size else None))
        for part, size in zip(table.parts, table.sizes.tolist(), strict=True)
        for start in range(0, size, step)
    ]
    wanted = max(int(table.counts.sum()) // step, _TASKS_PER_THREAD * worker_threads(table.client))
    count = min(wanted, 4 * sum(level.tree.cells for level in job.draft.levels))
    frame = dd.from_delayed(parcels, _frame(0, np.empty(0, np.uint8), np.empty(0, int)), verify_meta=False)
    shuffled = frame.shuffle(_KEY, ignore_index=True, npartitions=count, shuffle_method="p2p")
    return [delayed(_solve)(node, part) for part in shuffled.to_delayed()]


def _parcels(job: _Job, part: Part, span: slice) -> pd.DataFrame:
    """A row per cell, with all that the cell gets of these rows. A row per line would shuffle far slower."""
    part, frames = Part(*(field[span] for field in part)), []
    for number, level in enumerate(job.draft.levels):
        lines, pairs = route(job.draft, level, rows_of(part, job.class_weights), part.places, 1)
        if np.bincount(pairs[:, 0], minlength=1).max() > level.cell_size:  # copies could flood a worker
            lines = merged(lines)
            pairs = level.tree.route(lines.features)[0]
        records = np.empty(len(pairs), job.records[number])
        for name, field in zip(Lines._fields, lines, strict=True):
            records[name] = field
        own = members(pairs, level.tree.cells)
        packed = records.view(f"V{records.itemsize}")[np.concatenate(own)]
        frames.append(_frame(number, packed, np.array([len(rows) for rows in own], int) * records.itemsize))
    return pd.concat(frames, ignore_index=True)


def _frame(level: int, packed: Array, sizes: Array) -> pd.DataFrame:
    cells = np.flatnonzero(sizes)
    buffers = [None, pa.py_buffer(np.r_[0, np.cumsum(sizes[cells])]), pa.py_buffer(packed.view(np.uint8))]
    lines = pd.arrays.ArrowExtensionArray(pa.Array.from_buffers(pa.large_binary(), len(cells), buffers))
    return pd.DataFrame({"level": np.full(len(cells), level), "cell": cells, "lines": lines})


def _solve(job: _Job, parcels: pd.DataFrame) -> list[tuple[int, int, Solved]]:
    workspace = Workspace()
    return [
        (int(level), int(cell), job.solve(level, cell, b"".join(lines.tolist()), workspace))
        for (level, cell), lines in parcels.groupby(_KEY)["lines"]
    ]


def _record(lines: Lines) -> np.dtype:
    return np.dtype([(name, part.dtype, part.shape[1:]) for name, part in lines._asdict().items()])


def _in_own_pages(array: Array) -> Array:
    """A copy that goes back to the system as `assemble` uses it up. The heap would keep its pages."""
    if array.nbytes < mmap.PAGESIZE:
        return array.copy()
    copy = np.ndarray(array.shape, array.dtype, mmap.mmap(-1, array.nbytes, access=mmap.ACCESS_COPY))
    copy[...] = array
    return copy
