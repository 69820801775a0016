"""Predicts a table a block at a time, so that memory does not grow with it."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from mastaba.engine.progress import announcer
from mastaba.estimators.table_model import TableModel
from mastaba.files.matching import Batch, Matcher, matched
from mastaba.files.options import Options
from mastaba.files.writing import check_table_output, write_table
from mastaba.stages.base import chunks
from mastaba.workflow.models import label_cells, label_names, layout_of, table_model


def predict(
    model: Any,
    data: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    n_jobs: int | None = None,
    **options: Any,
) -> pd.DataFrame | None:
    """The IDs, `prediction` and `probability_<label>` of each row of a file or a DataFrame.

    `model` is a path or a fitted estimator. With `output`, the rows stream to that CSV or Parquet file
    and nothing is returned. See `read_table` for the options.
    """
    if output is not None:
        check_table_output(output, model, data)
    frame = delivered(predictions(table_model(model, n_jobs), data, Options(**options)), output)
    return frame.set_axis(data.index) if frame is not None and isinstance(data, pd.DataFrame) else frame


def predictions(model: TableModel, data: Any, options: Options) -> Iterator[pa.Table]:
    with matched(data, layout_of(model), options) as rows:
        yield from predicted(model, rows)


def predicted(model: TableModel, rows: Matcher) -> Iterator[pa.Table]:
    announce, names = announcer(), result_names(model)
    for batch in pieces(rows, len(names)):
        announce(f"Predicting {rows.source.name}", 0, 1)
        codes, scores = model.decide(batch.values)
        results = {
            "prediction": label_cells(model.classes_, codes),
            **dict(zip(names, scores.T, strict=True)),
        }
        yield beside_ids(batch, results)


def result_names(model: TableModel) -> list[str]:
    prefix = "probability" if model.has_probabilities else "score"
    return [f"{prefix}_{label}" for label in label_names(model.classes_)]


def pieces(batches: Iterable[Batch], made_width: int) -> Iterator[Batch]:
    """Smaller batches, where each row makes many results."""
    for batch in batches:
        start = 0
        for values in chunks(batch.values, made_width):
            rows = slice(start, start := start + values.shape[0])
            yield Batch(values, {name: cells[rows] for name, cells in batch.ids.items()}, batch.codes[rows])


def beside_ids(batch: Batch, results: dict[str, Any]) -> pa.Table:
    ids = {f"{name} (input)" if name in results else name: cells for name, cells in batch.ids.items()}
    return pa.table(ids | results)


def delivered(blocks: Iterable[pa.Table], output: str | os.PathLike[str] | None) -> pd.DataFrame | None:
    if output is None:
        return pa.concat_tables(blocks).to_pandas()
    write_table(blocks, output)
    return None
