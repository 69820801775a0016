"""Reads a table, scores a model on rows that it has not seen, then fits one on every row."""

import os
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mastaba.columns.plan import ColumnPlan
from mastaba.engine.progress import announcer
from mastaba.errors import InputError
from mastaba.estimators.table_model import TableModel
from mastaba.files.matching import Layout, matched
from mastaba.files.model_file import save
from mastaba.files.options import Options
from mastaba.files.output import check_output
from mastaba.files.reading import TrainingTable, read_training_table
from mastaba.phrases import shown
from mastaba.validation.splits import turn_count
from mastaba.workflow.evaluation import Evaluation, defined, scored
from mastaba.workflow.importance import importances, ranked
from mastaba.workflow.methods import METHODS, Recipe
from mastaba.workflow.models import Sample
from mastaba.workflow.trials import Trials, pooled

_FITTING_SHARE = 0.8  # of a time budget; the rest is for scoring, importance and saving
_SHORTEST_FIT = 0.01
_MANY_FOR_EXACT = 200_000  # rows
_LEAK_SHARE, _LEAK_SCORE = 0.6, 0.98


@dataclass
class Training:
    """`model` has learned from every row. `evaluation` is from rows that its own model had not seen."""

    model: TableModel
    table: TrainingTable = field(repr=False)
    method: str
    evaluation: Evaluation
    baseline: Evaluation  # always guessing the largest class
    tested_on: str
    sample: Sample = field(repr=False)
    seconds: float = 0
    kept_out: int = 0  # on a cluster, a very large table is not fitted again for the sake of so few rows

    @property
    def importances(self) -> dict[str, float]:
        return ranked(self.model, self.model.importances_)

    @property
    def doubts(self) -> list[str]:
        (name, share), *others = self.importances.items()
        if not others or share < _LEAK_SHARE or self.evaluation.metrics["balanced_accuracy"] < _LEAK_SCORE:
            return []
        return [
            f"{shown(name)} nearly decides the label by itself. If it is known only after the outcome, "
            f"it leaks the answer: train again with --drop {shown(name)}."
        ]

    def as_dict(self) -> dict[str, Any]:
        return {
            "method": self.method,
            **self.table.as_dict(),
            "tested_on": self.tested_on,
            **{name: defined(value) for name, value in self.evaluation.metrics.items()},
            "held_out": self.evaluation.as_dict(),
            "baseline": {name: defined(value) for name, value in self.baseline.metrics.items()},
            "threshold": self.model.threshold_,
            "importance": self.importances,
            "seconds": round(self.seconds, 2),
        }


class Request(NamedTuple):
    """The arguments of `train`, checked."""

    target: str | None
    recipe: Recipe
    options: Options
    test: Any
    deadline: float | None  # for fitting
    on_read: Callable[[TrainingTable], None]


class Elsewhere(NamedTuple):
    """Data that other machines read and fit. `mastaba.cluster` passes one to `train`."""

    files: Sequence[str]
    run: Callable[[Request], Training]


def train(
    data: Any,
    target: str | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    method: str = "pyramid",
    test: Any = None,
    effort: str | None = None,
    time_budget: float | None = None,
    metric: str | None = None,
    positive: Any = None,
    seed: int = 0,
    n_jobs: int | None = None,
    on_read: Callable[[TrainingTable], None] | None = None,
    **options: Any,
) -> Training:
    """What `mastaba train` does, on a file or a DataFrame. See `read_table` for the options.

    `time_budget` is seconds for the whole call. `on_read` hears of the table before any fit starts.
    """
    start = time.monotonic()
    if time_budget is not None and not 0 < time_budget < np.inf:
        raise InputError(f"--time-budget takes a number of seconds above 0, not {time_budget}.")
    recipe, reading = Recipe(method, effort, metric, positive, seed, n_jobs), Options(**options)
    recipe.warn_of_unused(time_budget)
    inputs, run = data if isinstance(data, Elsewhere) else ([data], partial(_train_here, data))
    if output is not None:
        check_output(output, *inputs, test)
    _check_test(test, inputs)
    deadline = None if time_budget is None else start + _FITTING_SHARE * time_budget
    training = run(Request(target, recipe, reading, test, deadline, on_read or (lambda table: None)))
    training.model.importances_ = importances(training.model, training.sample)
    if output is not None:
        save(training.model, output)
    training.seconds = time.monotonic() - start
    for doubt in training.doubts:
        warnings.warn(doubt, stacklevel=2)
    return training


def _check_test(test: Any, inputs: Sequence[Any]) -> None:
    if isinstance(test, str | os.PathLike) and test != "-":
        os.stat(test)
        paths = (data for data in inputs if isinstance(data, str | os.PathLike) and data != "-")
        if any(os.path.samefile(test, path) for path in paths):
            raise InputError("--test is the training file. Leave it out, and some rows are held out instead.")


def _train_here(data: Any, request: Request) -> Training:
    target, recipe, options, test, deadline, on_read = request
    trials, method = Trials(read_training_table(data, target, options, recipe.n_jobs), recipe), recipe.method
    on_read(trials.table)
    if METHODS[method].kernel and len(trials.codes) > _MANY_FOR_EXACT:
        slow = f"{method} may take hours on {len(trials.codes):,} rows. The default method takes linear time."
        warnings.warn(slow, stacklevel=3)
    if test is None:
        model, evaluation, tested_on = _hold_out_and_refit(trials, deadline)
    else:
        model, evaluation, tested_on = _fit_and_test(trials, deadline, test, options)
    baseline, sample = evaluation.guessing(trials.largest), trials.sample(model)
    return Training(model, trials.table, method, evaluation, baseline, tested_on, sample)


def _hold_out_and_refit(trials: Trials, deadline: float | None) -> tuple[TableModel, Evaluation, str]:
    turns, parts, announce = trials.turns(), [], announcer()
    for done, (kept, held) in enumerate(turns):
        announce("Fitting, with rows held out", done, len(turns))
        fits = (len(turns) - done) * _fits(trials, len(kept)) + 1
        parts.append(trials.score(trials.fit(kept, time_budget=fit_budget(deadline, fits)), held))
    evaluation = pooled(parts)
    how = f"{len(evaluation.truth):,} held-out rows" + f", in {len(turns)} folds" * (len(turns) > 1)
    announce(f"Fitting on all {len(trials.codes):,} rows", 0, 1)
    return trials.fit_tuned_on(evaluation, fit_budget(deadline, 1)), evaluation, how


def _fit_and_test(
    trials: Trials, deadline: float | None, test: Any, options: Options
) -> tuple[TableModel, Evaluation, str]:
    def fit() -> TableModel:
        announcer()(f"Fitting on all {len(trials.codes):,} rows", 0, 1)
        return trials.fit(time_budget=fit_budget(deadline, _fits(trials, len(trials.codes))))

    layout = Layout(ColumnPlan.learn(trials.table.features)[0], trials.table.job, trials.classes)
    return fit_and_test(layout, fit, test, options)


def fit_and_test(
    layout: Layout, fit: Callable[[], TableModel], test: Any, options: Options
) -> tuple[TableModel, Evaluation, str]:
    with matched(test, layout, replace(options, ids=(), drop=()), layout.job.target) as rows:
        for _ in rows.again(layout.job.target):  # so that a bad cell is refused before a long fit
            pass
        model = fit()
        evaluation = scored(model, rows)
    return model, evaluation, f"{len(evaluation.truth):,} rows of {os.path.basename(rows.source.name)}"


def _fits(trials: Trials, rows: int) -> int:
    """How often a TableModel of so many rows fits its estimator."""
    return 1 + (turn_count(rows) if trials.recipe.metric else 0)


def fit_budget(deadline: float | None, fits: int) -> float | None:
    """Seconds for each of the fits that are still to come."""
    return None if deadline is None else max(_SHORTEST_FIT, (deadline - time.monotonic()) / fits)
