"""What `mastaba train` and `mastaba predict` do with --scheduler."""

import os
import warnings
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from distributed import Client

from mastaba.cluster.connection import LOCAL, connect, shared, worker_threads
from mastaba.cluster.fitting import fit_model, require_spreadable
from mastaba.cluster.frames import on_one_thread
from mastaba.cluster.pieces import Piece, few_notes, files_of, notes_of, opening, pieces_of
from mastaba.cluster.reading import read_pieces
from mastaba.engine.progress import announcer
from mastaba.engine.threads import single_threaded_blas
from mastaba.errors import InputError
from mastaba.estimators.table_model import TableModel
from mastaba.files.matching import Layout, expected_names, matched
from mastaba.files.options import Options
from mastaba.files.reading import named
from mastaba.files.source import TableWarning
from mastaba.files.writing import check_table_output
from mastaba.workflow import training
from mastaba.workflow.evaluation import Evaluation
from mastaba.workflow.models import Sample, layout_of, sample_rows, table_model
from mastaba.workflow.prediction import delivered, predicted
from mastaba.workflow.training import Elsewhere, Request, Training, fit_and_test, fit_budget

Path = str | os.PathLike[str]

_PIECES_AHEAD = 2  # per thread: enough to keep the workers busy while the client writes


def train(
    data: Path,
    target: str | None = None,
    output: Path | None = None,
    *,
    scheduler: str | Client | None = None,
    **settings: Any,
) -> Training:
    """As `mastaba.train`, on a file, a folder or a pattern of files. For `scheduler`, see `connect`."""
    files = files_of(data)
    run = partial(_train_there, os.fspath(data), files, scheduler)
    return training.train(Elsewhere(files, run), target, output, **settings)


def _train_there(name: str, files: list[str], scheduler: str | Client | None, request: Request) -> Training:
    target, recipe, reading, test, deadline, on_read = request
    model = recipe.model(fit_budget(deadline, 1))
    require_spreadable(model)
    with (
        connect(scheduler, recipe.n_jobs) as client,
        pieces_of(files, scheduler == LOCAL, reading, named(reading, target)) as (pieces, notes),
    ):
        read, table = read_pieces(client, pieces, name, target, reading, notes)
        on_read(read)

        def fit() -> TableModel:
            fit_model(model, table)
            model.job_ = read.job
            return model

        if test is not None:
            layout, kept_out = Layout(table.plan, read.job, table.classes), 0
            _, evaluation, tested_on = fit_and_test(layout, fit, test, reading)
        else:
            truth, codes, scores, kept_out = fit_model(model, table, report=True)
            model.job_, tested_on = read.job, f"{len(truth):,} held-out rows"
            evaluation = Evaluation(model, table.classes, truth, codes, scores, model.positive_)
    rows = sample_rows(*read.features.shape)
    values, codes = table.plan.values(read.features.iloc[rows]), table.classes.searchsorted(read.labels[rows])
    baseline = evaluation.guessing(int(table.counts.argmax()))
    return Training(
        model, read, recipe.method, evaluation, baseline, tested_on, Sample(values, codes), 0, kept_out
    )


def predict_files(
    model: Any,
    data: Path,
    output: Path | None = None,
    *,
    scheduler: str | Client | None = None,
    n_jobs: int | None = None,
    **options: Any,
) -> Any:
    """As `mastaba.predict`, on a file, a folder or a pattern of files. For `scheduler`, see `connect`."""
    if output is not None:
        check_table_output(output, model, *files_of(data))
    return delivered(predictions(table_model(model), data, Options(**options), scheduler, n_jobs), output)


def predictions(
    model: TableModel, data: Path, options: Options, scheduler: str | Client | None, n_jobs: int | None
) -> Iterator[pa.Table]:
    """In the order of the files and their rows. Only a few pieces' results are held at a time."""
    files, names, announce = files_of(data), expected_names(layout_of(model), options), announcer()
    with (
        connect(scheduler, n_jobs) as client,
        pieces_of(files, scheduler == LOCAL, options, names, model.job_.header) as (pieces, notes),
    ):
        node, ahead = client.compute(shared(on_one_thread(model))), _PIECES_AHEAD * worker_threads(client)
        waiting, started, schema = deque(pieces), deque[Any](), None
        for done in range(len(pieces)):
            announce("Predicting", done, len(pieces))
            while waiting and len(started) < ahead:
                started.append(client.submit(_predicted, node, waiting.popleft(), options, pure=False))
            block, more = started.popleft().result()
            notes += more
            schema = schema or block.schema
            yield block if block.schema == schema else _like(schema, block)
    for note in few_notes(notes):
        warnings.warn(note, TableWarning, stacklevel=2)


def _predicted(model: TableModel, piece: Piece, options: Options) -> tuple[pa.Table, list[str]]:
    with single_threaded_blas(), matched(opening(piece), layout_of(model), options) as rows:
        return pa.concat_tables(predicted(model, rows)), notes_of(rows.source)


def _like(schema: pa.Schema, block: pa.Table) -> pa.Table:
    """The results are alike in every piece, but the IDs come as each file has them."""
    try:
        return block.cast(schema)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"The files differ in their ID columns: {error}") from None
