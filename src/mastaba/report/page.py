"""Puts a result's tables and pictures into the page."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import jinja2

from mastaba.errors import InputError
from mastaba.files.output import replacing
from mastaba.report import insides, scores
from mastaba.report.drawing import Picture, styled
from mastaba.version import __version__
from mastaba.workflow import summaries
from mastaba.workflow.comparison import Comparison
from mastaba.workflow.evaluation import Evaluation
from mastaba.workflow.explanation import Explanation
from mastaba.workflow.importance import importances, ranked
from mastaba.workflow.training import Training


@dataclass
class _Page:
    title: str
    results: list[summaries.Section]
    pictures: list[Picture]
    notes: Sequence[str] = ()
    details: list[summaries.Section] = field(default_factory=list)


def write_report(
    result: Training | Evaluation | Comparison | Explanation, path: str | os.PathLike[str]
) -> None:
    """Writes the result of `train`, `evaluate`, `compare` or `explain` as one self-contained page."""
    with styled():
        page = _page(result)
    template = jinja2.Template(files(__package__).joinpath("page.html").read_text("utf-8"), autoescape=True)
    with replacing(path) as file:
        file.write(template.render(page=page, version=__version__).encode(errors="replace"))


def _page(result: object) -> _Page:
    if isinstance(result, Training):
        table = result.table
        pictures = scores.of_evaluation(result.evaluation)
        pictures += insides.of_model(result.model, result.importances, result.sample)
        title = f"Predicting {table.job.target} in {Path(table.source.name).name}"
        notes = [*table.source.notes, *result.evaluation.notes, *result.doubts]
        return _Page(title, summaries.of_training(result), pictures, notes, summaries.of_table(table))
    if isinstance(result, Evaluation):
        shares = ranked(result.model, importances(result.model, result.sample))
        pictures = scores.of_evaluation(result) + insides.of_model(result.model, shares, result.sample)
        title = f"How well the model predicts {result.model.job_.target or 'the labels'}"
        return _Page(title, summaries.of_evaluation(result), pictures, result.notes)
    if isinstance(result, Comparison):
        table, pictures = result.table, scores.of_comparison(result)
        for method, entry in list(result.entries.items())[:-1]:
            model, sample = entry.evaluation.model, entry.evaluation.sample
            if method == result.best:
                shares = ranked(model, importances(model, sample))
                pictures += insides.of_columns(model, shares, sample)
            own = insides.of_method(model, shares, sample)
            pictures += [each._replace(title=f"{each.title} of {method}") for each in own]
        title = f"Methods for predicting {table.job.target} in {Path(table.source.name).name}"
        notes = [*table.source.notes, f"Pictures that name no method are of the best, {result.best}."]
        return _Page(title, summaries.of_comparison(result), pictures, notes, summaries.of_table(table))
    if isinstance(result, Explanation):
        scored = result.evaluation
        pictures = scores.of_evaluation(scored) if scored else []
        pictures += insides.of_model(result.model, result.importances, result.sample)
        title = f"How the model predicts {result.model.job_.target or 'its labels'}"
        details = summaries.of_evaluation(scored) if scored else []
        return _Page(
            title, summaries.of_explanation(result), pictures, scored.notes if scored else (), details
        )
    raise InputError(
        f"A report is of a result of train, evaluate, compare or explain, not a {type(result).__name__}."
    )
