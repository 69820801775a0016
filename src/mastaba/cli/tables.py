"""The commands that work on tables."""

import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

from mastaba.cli import terminal
from mastaba.cli.options import (
    Data,
    Effort,
    Jobs,
    Json,
    Metric,
    Model,
    Positive,
    Report,
    Scheduler,
    Seed,
    Target,
    reads_table,
)
from mastaba.workflow.methods import METHODS

_SHOWN_ROWS = 20
_REPORT_SECONDS = 2.0  # kept out of a time budget
_LEAST_BUDGET = 0.01


@reads_table(decides_kinds=True)
def train(
    data: Data,
    target: Target = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")
    ] = None,
    method: Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(METHODS)}.")] = "pyramid",
    test: Annotated[
        str | None, Option(metavar="FILE", help="Score on this file instead of on held-out rows.")
    ] = None,
    effort: Effort = None,
    time_budget: Annotated[float | None, Option(metavar="SECONDS", help="For the whole command.")] = None,
    metric: Metric = None,
    positive: Positive = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    json: Json = False,
    report: Report = None,
    **options: Any,
) -> None:
    """Score a model on held-out rows, then fit it on all rows."""
    start = time.monotonic()
    write_report = _reporter(report, data, test, output)
    from mastaba.workflow import summaries, training

    run: Callable[..., Any] = training.train
    if scheduler is not None:
        from mastaba import cluster

        run = partial(cluster.train, scheduler=scheduler)
    if time_budget is not None and time_budget > 0:
        spent = time.monotonic() - start + _REPORT_SECONDS * bool(report)
        time_budget = max(time_budget - spent, _LEAST_BUDGET)
    with terminal.progress():
        result = run(
            data, target, output, method=method, test=test, effort=effort, time_budget=time_budget,
            metric=metric, positive=positive, seed=seed, n_jobs=jobs, on_read=_teller(json), **options,
        )  # fmt: skip
    _finish(result, summaries.of_training, json, write_report)
    if output is None:
        terminal.warn("The model was not saved. Pass -o MODEL to keep it.")
    else:
        rows = f"all {result.table.rows:,} rows"
        if result.kept_out:
            rows += f" but the {result.kept_out:,} held out"
        elif time_budget and method == "pyramid":
            rows = f"as many of the {result.table.rows:,} rows as time allowed"
        terminal.tell(f"Saved {output}, fitted on {rows}.")


@reads_table()
def predict(
    model: Model,
    data: Data,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="OUT", help="A .csv or .parquet file.  [default: standard output]"),
    ] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    **options: Any,
) -> None:
    """Write each row's IDs, prediction and probabilities."""
    from mastaba.files.options import Options
    from mastaba.files.writing import write_csv
    from mastaba.workflow import models, prediction

    run: Callable[..., Any] = prediction.predict
    stream: Callable[..., Any] = prediction.predictions
    if scheduler is not None:
        from mastaba.cluster import workflow

        run = partial(workflow.predict_files, scheduler=scheduler)
        stream = partial(workflow.predictions, scheduler=scheduler, n_jobs=jobs)
    if output not in (None, "-"):
        with terminal.progress():
            run(model, data, output, n_jobs=jobs, **options)
        terminal.tell(f"Wrote {output}.")
        return
    blocks = stream(models.table_model(model, jobs), data, Options(**options))
    on_screen = sys.stdout.isatty()
    write_csv(
        blocks, (lambda text: terminal.say(text.decode()[:-1])) if on_screen else sys.stdout.buffer.write
    )
    sys.stdout.flush()


@reads_table()
def evaluate(
    model: Model,
    data: Data,
    target: Target = None,
    positive: Positive = None,
    jobs: Jobs = None,
    json: Json = False,
    report: Report = None,
    **options: Any,
) -> None:
    """Score a model on rows whose labels are known."""
    write_report = _reporter(report, model, data)
    from mastaba.workflow import evaluation, summaries

    with terminal.progress():
        result = evaluation.evaluate(model, data, target, positive=positive, n_jobs=jobs, **options)
    _finish(result, summaries.of_evaluation, json, write_report)


@reads_table(decides_kinds=True)
def compare(
    data: Data,
    target: Target = None,
    method: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"Only this, of {', '.join(METHODS)}. May be repeated.")
    ] = None,
    folds: Annotated[int, Option(metavar="N", help="Each takes a turn as the held-out rows.")] = 5,
    effort: Effort = None,
    metric: Metric = None,
    positive: Positive = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    json: Json = False,
    report: Report = None,
    **options: Any,
) -> None:
    """Score and time every method on the same folds."""
    write_report = _reporter(report, data)
    from mastaba.workflow import comparison, summaries

    with terminal.progress():
        result = comparison.compare(
            data, target, methods=method or (), folds=folds, effort=effort, metric=metric, positive=positive,
            seed=seed, n_jobs=jobs, on_read=_teller(json), **options,
        )  # fmt: skip
    _finish(result, summaries.of_comparison, json, write_report)


@reads_table()
def explain(
    model: Model,
    data: Annotated[str | None, Argument(metavar="[DATA]", help="Rows whose predictions to explain.")] = None,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="OUT", help="Write every row's drivers as CSV or Parquet."),
    ] = None,
    rows: Annotated[
        int | None,
        Option(metavar="N", help=f"Only the first N.  [default: {_SHOWN_ROWS}, or all with -o or --json]"),
    ] = None,
    jobs: Jobs = None,
    json: Json = False,
    report: Report = None,
    **options: Any,
) -> None:
    """Show a model's settings, its important columns, and what drove each prediction."""
    write_report = _reporter(report, model, data, output)
    from mastaba.workflow import explanation, summaries

    rows = _SHOWN_ROWS if rows is None and not (output or json) else rows
    with terminal.progress():
        result = explanation.explain(
            model, data, output, rows=rows, score=bool(report), n_jobs=jobs, **options
        )
    _finish(result, summaries.of_explanation, json, write_report)
    if output is not None:
        terminal.tell(f"Wrote {output}.")


def _reporter(path: str | None, *others: str | None) -> Callable[[Any], None]:
    """Fails now, rather than after the work, on a bad path or a missing extra."""
    if path is None:
        return lambda result: None
    from mastaba.files.output import check_output
    from mastaba.report import write_report

    check_output(path, *others)

    def write(result: Any) -> None:
        write_report(result, path)
        terminal.tell(f"Wrote {path}.")

    return write


def _teller(json: bool) -> Callable[[Any], None] | None:
    from mastaba.workflow import summaries

    return None if json else lambda table: _say(summaries.of_table(table))


def _finish(
    result: Any, summary: Callable[[Any], Any], json: bool, write_report: Callable[[Any], None]
) -> None:
    if json:
        terminal.say_json(result.as_dict())
    else:
        _say(summary(result))
    write_report(result)


def _say(sections: Iterable[Any]) -> None:
    with terminal.paused():
        for section in sections:
            terminal.say(section.title)
            terminal.say_table(section.header, section.rows, section.left)
            terminal.say("\n".join([*section.remarks, ""]))
