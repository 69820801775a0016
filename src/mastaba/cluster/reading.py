"""Reads training files on the workers. The columns' kinds are decided on the client, from a fair sample."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from dask import delayed
from distributed import Client

from mastaba.cluster.connection import gathered, shared
from mastaba.cluster.pieces import Piece, few_notes, notes_of, opening
from mastaba.cluster.table import Part, Table, has_natural_repeats, rare_shares, tickets
from mastaba.columns.cells import NUMBER, level_of
from mastaba.columns.labels import MOST_CLASSES, encode_labels
from mastaba.columns.plan import LARGEST_TRAINING_VALUE, ColumnPlan, refuse_beyond
from mastaba.estimators.pyramid.planning import sample_size
from mastaba.files import libsvm, words
from mastaba.files.arrow import Cells
from mastaba.files.matching import UNKNOWN, Layout, matched
from mastaba.files.opening import opened
from mastaba.files.options import Options
from mastaba.files.reading import TrainingTable, named, read_training_table, target_place
from mastaba.files.source import Block, Source, TableWarning
from mastaba.phrases import counted, listed, shown

_MOST_SPELLINGS = 10 * MOST_CLASSES  # of the labels, before any are merged
_NUMBERS_PER_PIECE = 1 << 40
_RUN_SHARE = 0.9  # of the whole numbers in its range that a column of row numbers has


@dataclass
class SampledTable(TrainingTable):
    """Its features and labels are only a sample."""

    labelled: int

    @property
    def rows(self) -> int:
        return self.labelled


class _Tally(NamedTuple):
    source: Source  # without its blocks
    labels: Counter[str]
    unlabelled: int


def read_pieces(
    client: Client, pieces: Sequence[Piece], name: str, target: str | None, options: Options, notes: list[str]
) -> tuple[SampledTable, Table]:
    nodes, asked = [shared(piece) for piece in pieces], shared((target, options))
    tallies: list[_Tally] = gathered(client, "Counting rows", [delayed(_tally)(n, asked) for n in nodes])
    spellings: Counter[str] = Counter()
    for tally in tallies:
        spellings.update(tally.labels)
        _limit_spellings(tally.source, spellings)
    first, total, unlabelled = tallies[0].source, spellings.total(), sum(t.unlabelled for t in tallies)
    if not total:
        raise first.error(f"The target {shown(target)} is empty in every row.")

    share = sample_size(len(first.names)) / total
    wanted = shared((first.names, {word: max(share, rare_shares(n)) for word, n in spellings.items()}))
    draws = [delayed(_drawn)(node, asked, at, wanted) for at, node in enumerate(nodes)]
    source = _sample(
        name, [tally.source for tally in tallies], gathered(client, "Reading the columns", draws)
    )
    sample = read_training_table(source, target, options)
    if ids := _row_numbers(sample, total + unlabelled, options):
        sample = read_training_table(source, target, replace(options, ids=(*options.ids, *ids)))
    source.notes += _warned(few_notes([*notes, *(n for tally in tallies for n in notes_of(tally.source))]))
    if unlabelled:
        source.note(f"Skipped {counted(unlabelled, 'row')} with no label.")

    plan, values = ColumnPlan.learn(sample.features)
    classes = encode_labels(sample.labels, len(sample.labels))[0]
    vocabulary, counts = words.Vocabulary(map(level_of, classes), options.keep_case), np.zeros(len(classes))
    for word, count in spellings.items():
        if (code := vocabulary.index(word)) is None:
            raise source.error(f"The label {shown(word)} is none of the classes {listed(classes.tolist())}.")
        counts[code] += count
    layout = shared(Layout(plan, sample.job, classes))
    kept = [at for at, tally in enumerate(tallies) if tally.labels]
    parts = [delayed(_part)(nodes[at], asked, layout) for at in kept]
    sizes = np.array([tallies[at].labels.total() for at in kept])
    return (
        SampledTable(**vars(replace(sample, unlabelled=unlabelled)), labelled=total),
        Table(client, parts, plan, classes, counts, sizes, has_natural_repeats(values, total)),
    )


def _row_numbers(sample: TrainingTable, rows: int, options: Options) -> list[str]:
    """The reader knows them by their unbroken run, which a sample breaks. In a sorted table they leak."""
    kept = {sample.source.names[place] for place in sample.source.require(options.keep)}
    return [
        name
        for name, cells in sample.features.items()
        if len(cells) < rows and sample.kinds[name] == NUMBER and name not in kept
        if (cells % 1 == 0).all() and cells.is_unique and _RUN_SHARE * np.ptp(cells) <= rows
    ]


def _warned(notes: list[str]) -> list[str]:
    for note in notes:
        warnings.warn(note, TableWarning, stacklevel=2)
    return notes


def _limit_spellings(source: Source, spellings: Counter[str]) -> None:
    if len(spellings) > _MOST_SPELLINGS:
        raise source.error(
            f"The target has over {_MOST_SPELLINGS:,} distinct values, like a measurement or an ID. "
            f"The limit is {MOST_CLASSES:,} classes."
        )


def _tally(piece: Piece, asked: tuple[str | None, Options]) -> _Tally:
    target, options = asked
    with opened(opening(piece), options, named(options, target)) as (source, _):
        if source.form == libsvm.FORM:
            raise source.error("A cluster does not train on LIBSVM files. Convert it to Parquet.")
        place, labels = target_place(source, target), Counter[str]()
        for block in source.rows():
            rows, spellings = words.distinct(block.columns[place])
            for word, count in zip(spellings, np.bincount(rows).tolist(), strict=True):
                labels[word] += count
            _limit_spellings(source, labels)
    unlabelled = sum(labels.pop(word) for word in words.gap_words(labels, options.missing, labels=True))
    return _Tally(replace(source, blocks=Source.blocks), labels, unlabelled)


def _drawn(
    piece: Piece, asked: tuple[str | None, Options], number: int, wanted: tuple[list[str], dict[str, float]]
) -> list[Block]:
    """The given share of each label's rows, in the columns of the first file."""
    (target, options), (names, shares), blocks = asked, wanted, []
    with opened(opening(piece), options, named(options, target)) as (source, _):
        label, places = target_place(source, target), source.require(names)
        if extra := [name for place, name in enumerate(source.names) if place not in set(places)]:
            raise source.error(f"The first file has no column {listed(extra)}, and this one does.")
        for at, block in enumerate(source.rows()):
            rows, spellings = words.distinct(block.columns[label])
            chances = np.array([shares.get(word, 0) for word in spellings])[rows]
            some = block.where(tickets(number, len(rows), at) < chances)
            blocks.append(
                Block([some.columns[p] for p in places], some.numbers + number * _NUMBERS_PER_PIECE)
            )
    return blocks


def _sample(name: str, sources: list[Source], drawn: list[list[Block]]) -> Source:
    """The drawn rows as one table, in which a fault is still placed in its own file."""
    blocks = [block for own in drawn for block in own if len(block.numbers)]
    columns = [_joined(parts) for parts in zip(*(block.columns for block in blocks), strict=True)]
    whole = Block(columns, np.concatenate([block.numbers for block in blocks]))

    def place(number: int) -> str:
        source = sources[number // _NUMBERS_PER_PIECE]
        where = source.place(number % _NUMBERS_PER_PIECE)
        return where if source.name == name else f"{where} of {os.path.basename(source.name)}"

    return replace(sources[0], name=name, blocks=lambda: iter([whole]), place=place, notes=[])


def _joined(parts: Sequence[Cells]) -> Cells:
    """A column's type may differ between files: whole numbers in one, and with gaps or text in another."""
    kinds = {cells.type for cells in parts if cells.null_count < len(cells)} or {pa.string()}
    numeric = all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds)
    if len(kinds) == 1 or numeric:
        kind = kinds.pop() if len(kinds) == 1 else pa.float64()
        parts = [
            cells.cast(kind, safe=False) if cells.null_count < len(cells) else _gaps(len(cells), kind)
            for cells in parts
        ]
    else:
        parts = [words.as_text(cells) for cells in parts]
    return pa.chunked_array([chunk for cells in parts for chunk in cells.chunks])


def _gaps(rows: int, kind: pa.DataType) -> Cells:
    return pa.chunked_array([pa.nulls(rows, kind)])


def _part(piece: Piece, asked: tuple[str | None, Options], layout: Layout) -> Part:
    with matched(opening(piece), layout, asked[1], layout.job.target) as rows:
        batches = [(batch.values, batch.codes) for batch in rows]
    values, codes = map(np.concatenate, zip(*batches, strict=True))
    if (codes == UNKNOWN).any():
        raise rows.source.error("The file changed while it was being read.")
    refuse_beyond(LARGEST_TRAINING_VALUE, values, layout.plan.names)
    return Part(values, codes)
