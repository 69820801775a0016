"""Reads a whole table and decides what its columns hold."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mastaba.columns.cells import CATEGORY, NUMBER
from mastaba.engine.arrays import Array, Matrix
from mastaba.engine.progress import announcer
from mastaba.engine.threads import thread_count
from mastaba.errors import InputError
from mastaba.estimators.job import Job
from mastaba.files import libsvm, words
from mastaba.files.kinds import ID, categories, typed
from mastaba.files.opening import opened
from mastaba.files.options import Options
from mastaba.files.source import Block, Source, name_key, unnamed
from mastaba.files.spelling import Speller, typical_size
from mastaba.files.target import read_labels
from mastaba.phrases import listed, shown

TARGET, CONSTANT, EMPTY, REMARKS, DROPPED = "target", "constant", "empty", "remarks", "dropped"
_REMARK_GAPS = 0.9  # a column this empty, and without a name, is jottings beside the table


@dataclass
class TrainingTable:
    """The labelled rows of a table, and what the reader made of it."""

    features: Any  # a DataFrame of the columns to learn from, or a LIBSVM file's CSR matrix
    labels: Array
    kinds: dict[str, str]  # of every column: number, category, date, target, or why it is left out
    unlabelled: int
    job: Job
    source: Source

    @property
    def rows(self) -> int:
        return len(self.labels)

    def as_dict(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "rows_without_label": self.unlabelled,
            "format": self.source.form,
            "separator": self.source.separator or None,
            "encoding": self.source.encoding or None,
            "target": self.job.target,
            "columns": self.kinds,
            "notes": self.source.notes,
        }


def read_table(data: Any, target: str | None = None, **options: Any) -> pd.DataFrame:
    """A path, an open file or "-" for standard input, as a DataFrame of numbers, dates and categories.

    IDs, and the labels in `target`, keep their spelling. Whatever is merged or skipped raises a
    `TableWarning`. The options are the command line's: `header`, `encoding`, `separator`, `sheet`,
    `decimal`, `date_order`, `missing`, `keep_case`, `category`, `ids`, `drop` and `keep`.
    """
    given = Options(**options)
    with opened(data, given, named(given, target)) as (source, given):
        block = _whole(source)
        speller = Speller(source, given, block)
        if source.form == libsvm.FORM:
            matrix, first = _sparse(source, given, block)
            names = [str(first + place) for place in range(matrix.shape[1])]
            frame = pd.DataFrame(matrix.toarray(), columns=names)
            return frame.assign(label=categories(speller, block.columns[0], libsvm.LABEL, labels=True))
        label = None if target is None else source.require([str(target)])[0]
        kinds, columns = _columns(speller, block, label, None)
        for place, name in enumerate(source.names):
            if kinds[name] == ID:
                columns[name] = words.as_id(block.columns[place]).to_pandas()
            elif kinds[name] == TARGET:
                columns[name] = categories(speller, block.columns[place], name, labels=True)
        return pd.DataFrame({name: cells for name, cells in columns.items() if kinds[name] != DROPPED})


def read_training_table(
    data: Any, target: str | None, options: Options, n_jobs: int | None = None
) -> TrainingTable:
    with opened(data, options, named(options, target)) as (source, options):
        label = target_place(source, target)
        block = _whole(source)
        speller, name = Speller(source, options, block), source.names[label]
        labelled, labels = read_labels(speller, block, label)
        block = block.where(labelled)
        job = Job(name, missing=tuple(options.missing), keep_case=options.keep_case, header=source.header)
        if source.form == libsvm.FORM:
            features, first_index = _sparse(source, options, block)
            kinds = {str(first_index + place): NUMBER for place in range(features.shape[1])}
            job = replace(job, first_index=first_index)
        else:
            features, kinds, job = _features(speller, block, label, job, n_jobs)
        return TrainingTable(features, labels, kinds, int((~labelled).sum()), job, source)


def named(options: Options, target: str | None) -> list[str]:
    return [*([] if target is None else [str(target)]), *options.ids, *options.drop, *options.category]


def target_place(source: Source, target: str | None) -> int:
    if source.form == libsvm.FORM:
        return 0
    if target is None:
        columns = listed(source.names, 30) if source.header else f"1 to {len(source.names)}"
        raise source.error(f"Name the column to predict with --target. Its columns are {columns}.")
    return source.require([str(target)])[0]


def _whole(source: Source) -> Block:
    announcer()(f"Reading {source.name}", 0, 1)
    blocks = list(source.rows())
    parts = zip(*(block.columns for block in blocks), strict=True)
    columns = [pa.chunked_array([chunk for cells in part for chunk in cells.chunks]) for part in parts]
    return Block(columns, np.concatenate([block.numbers for block in blocks]))


def _columns(
    speller: Speller, block: Block, label: int | None, n_jobs: int | None
) -> tuple[dict[str, str], dict[str, Any]]:
    """Each column's kind, and its typed cells. Those of an ID, the target or a dropped column are None."""
    source, options = speller.source, speller.options
    ids, dropped, kept, forced = (
        set(source.require(names)) for names in (options.ids, options.drop, options.keep, options.category)
    )
    if clash := (ids | dropped) & (kept | {label}):
        raise InputError(f"Column {shown(source.names[clash.pop()])} cannot be both used and left out.")

    def read(place: int) -> tuple[str, Any]:
        if place == label or place in ids | dropped:
            return TARGET if place == label else ID if place in ids else DROPPED, None
        if place in forced:
            return CATEGORY, categories(speller, block.columns[place], source.names[place])
        return typed(speller, block, place, place not in kept)

    kinds, cells = zip(*block.map_columns(read, len(source.names), thread_count(n_jobs)), strict=True)
    return dict(zip(source.names, kinds, strict=True)), dict(zip(source.names, cells, strict=True))


def _features(
    speller: Speller, block: Block, label: int, job: Job, n_jobs: int | None
) -> tuple[pd.DataFrame, dict[str, str], Job]:
    source = speller.source
    kinds, columns = _columns(speller, block, label, n_jobs)
    kept = {source.names[place] for place in source.require(speller.options.keep)}
    used = {}
    for place, (name, cells) in enumerate(columns.items(), 1):
        if cells is not None and name not in kept and (reason := _useless(cells, name == unnamed(place))):
            kinds[name] = reason
        elif cells is not None:
            used[name] = cells
    if not used:
        left = ", ".join(f"{shown(name)} ({kind})" for name, kind in list(kinds.items())[:10])
        raise source.error(f"No column is left to learn from: {left}. --keep COLUMN keeps one.")
    units = {source.names[place]: unit for place, unit in sorted(speller.units.items()) if unit}
    sizes = {name: typical_size(cells) for name, cells in used.items() if kinds[name] == NUMBER}
    job = replace(
        job,
        ids=tuple(name for name, kind in kinds.items() if kind == ID),
        names=tuple(source.names),
        separator=source.separator,
        decimal=speller.spelling("decimal"),
        date_order=speller.spelling("date_order"),
        units={name: unit for name, unit in units.items() if name in sizes},
        sizes={name: size for name, size in sizes.items() if size},
    )
    # In the order of their names, so that the order in the file cannot change the model.
    order = sorted(used, key=name_key) if source.header else list(used)
    return pd.DataFrame({name: used[name] for name in order}, copy=False), kinds, job


def _useless(cells: Any, nameless: bool) -> str:
    """Why a column is left out, if it is."""
    gaps = pd.isna(cells)
    if gaps.all():
        return EMPTY
    if nameless and gaps.mean() > _REMARK_GAPS:
        return REMARKS
    return CONSTANT if not gaps.any() and (cells == cells[0]).all() else ""


def _sparse(source: Source, options: Options, block: Block) -> tuple[Matrix, int]:
    """A LIBSVM file's matrix, and the index of its first column."""
    if options.ids or options.drop or options.category:
        raise source.error("A LIBSVM file has no named columns for --id, --drop or --category.")
    rows, indices, values = libsvm.cells_of(source, block)
    first = int(indices.min(initial=1) > 0)
    width = int(indices.max(initial=1)) + 1 - first
    source.limit_columns(width)
    return libsvm.matrix_of(rows, indices - first, values, (len(block.numbers), width)), first
