"""Results as small tables of text, for the terminal and the report alike."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mastaba.columns.cells import CATEGORY, KINDS
from mastaba.files.reading import TARGET, TrainingTable
from mastaba.phrases import counted, listed, shown
from mastaba.workflow.comparison import BASELINE, Comparison
from mastaba.workflow.evaluation import SCORES, Evaluation
from mastaba.workflow.explanation import DRIVERS, Explanation
from mastaba.workflow.models import label_names
from mastaba.workflow.training import Training

MOST_CLASSES_SHOWN = 30
_MOST_COLUMNS_SHOWN = 60
_MOST_PROFILES_SHOWN = 400
_IMPORTANT_COLUMNS = 10
_SCORE_NAMES = {"f1": "F1", "auc": "AUC", "balanced_accuracy": "balanced accuracy"}


class Section(NamedTuple):
    """A title, a table whose first `left` columns are words, and remarks to follow it."""

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    left: int = 1
    remarks: Sequence[str] = ()


def of_table(table: TrainingTable) -> list[Section]:
    source = table.source
    form = [source.form, f"separator {source.separator!r}" * bool(source.separator), source.encoding]
    rows = table.rows + table.unlabelled
    size = f"{counted(rows, 'row')} and {counted(len(table.kinds), 'column')}"
    title, remarks = f"Read {size} from {Path(source.name).name}", []
    if table.unlabelled:
        remarks.append(f"{counted(table.unlabelled, 'row')} had no label, which leaves {table.rows:,}.")
    if len(table.labels) < table.rows:
        remarks.append(f"Kinds, values and gaps are those of a sample of {len(table.labels):,} rows.")
    unused = [f"{shown(name)} ({kind})" for name, kind in table.kinds.items() if kind not in (*KINDS, TARGET)]
    if unused:
        remarks.append(f"Left out: {listed(unused, 20, str)}. --keep COLUMN keeps one.")
    return [Section(f"{title} ({', '.join(filter(None, form))})", *_columns(table), 3, remarks)]


def of_training(training: Training) -> list[Section]:
    evaluation, guess = training.evaluation, training.baseline
    largest = shown(label_names(guess.classes)[guess.predicted[0]])
    title = f"Scores on {training.tested_on}"
    scores = _scores(title, {training.method: evaluation, f"always {largest}": guess})
    if (threshold := training.model.threshold_) is not None:
        rule = (
            f"It is predicted above a probability of {threshold:.3f}, the best for {training.model.metric}."
        )
        scores = scores._replace(remarks=[*scores.remarks, rule])
    return [scores, _classes(evaluation), *of_importances(training.importances)]


def of_evaluation(evaluation: Evaluation) -> list[Section]:
    labels = label_names(evaluation.classes)
    sections = [
        _scores(f"Scores on {counted(len(evaluation.truth), 'row')}", {"": evaluation}),
        _classes(evaluation),
    ]
    if len(labels) <= MOST_CLASSES_SHOWN:
        rows = [
            [label, *map("{:,}".format, row)] for label, row in zip(labels, evaluation.confusion, strict=True)
        ]
        sections.append(Section("Confusion matrix", ["true \\ predicted", *labels], rows))
    return sections


def of_comparison(comparison: Comparison) -> list[Section]:
    rows = []
    for method, entry in comparison.entries.items():
        scores = [" ± ".join(map(_figure, entry.summary(score))) for score in SCORES]
        times = [
            f"{seconds:.3f}" * (method != BASELINE) for seconds in (entry.fit_seconds, entry.predict_seconds)
        ]
        rows.append([method, *scores, *times])
    best = comparison.entries[comparison.best]
    remarks = [
        _positive(best.evaluation),
        *["svc has the rbf kernel."] * ("svc" in comparison.entries),
        *(f"Skipped {method}: {reason}." for method, reason in comparison.skipped.items()),
    ]
    header = ["method", *map(_score_name, SCORES), "fit s", "predict s"]
    title = f"Mean ± standard deviation over {len(best.folds)} folds, and seconds per fold"
    return [Section(title, header, rows, 1, remarks)]


def of_explanation(explanation: Explanation) -> list[Section]:
    settings = [line for name, value in explanation.settings.items() for line in _settings(name, value)]
    sections = [
        Section("Settings", ["name", "value"], settings, 2),
        *of_importances(explanation.importances, 30),
    ]
    if (profiles := explanation.profiles) is not None:
        part = profiles.head(_MOST_PROFILES_SHOWN)
        rows = [[*index, *(f"{x:.5g}".replace("nan", "-") for x in row)] for index, *row in part.itertuples()]
        remarks = [
            "LL and RR are the borders of the bands left and right of the mean. - is a band that is absent."
        ]
        remarks += _more(len(profiles) - len(part), "--json has them all")
        sections.append(Section("PFW profiles", ["class", "feature", *profiles.columns], rows, 2, remarks))
    if explanation.drivers is not None:
        sections.append(_drivers(explanation.drivers, explanation.rows))
    return sections


def of_importances(importances: dict[str, float], most: int = _IMPORTANT_COLUMNS) -> list[Section]:
    rows = [[name, f"{share:.1%}"] for name, share in list(importances.items())[:most]]
    return [Section("Most important columns", ["column", "share"], rows)] if rows else []


def _columns(table: TrainingTable) -> tuple[list[str], list[list[str]]]:
    if len(table.kinds) > _MOST_COLUMNS_SHOWN:
        groups: dict[str, list[str]] = {}
        for name, kind in table.kinds.items():
            groups.setdefault(kind, []).append(name)
        rows = [[kind, f"{len(names):,}", listed(names, 4)] for kind, names in groups.items()]
        return ["kind", "columns", ""], rows
    rows = []
    for name, kind in table.kinds.items():
        details = [counted(len(pd.unique(table.labels)), "label")] if kind == TARGET else []
        if kind in KINDS and isinstance(table.features, pd.DataFrame):
            cells = table.features[name]
            details += [counted(len(cells.cat.categories), "value")] if kind == CATEGORY else []
            details += [counted(gaps, "gap")] if (gaps := int(cells.isna().sum())) else []
        rows.append([name, kind, ", ".join(details)])
    return ["column", "kind", ""], rows


def _scores(title: str, evaluations: dict[str, Evaluation]) -> Section:
    rows = [[_score_name(s), *(_figure(e.metrics[s], 4) for e in evaluations.values())] for s in SCORES]
    first = next(iter(evaluations.values()))
    remarks = [_positive(first)]
    if unseen := first.unseen_labels:
        remarks.append(
            f"Not scored: {counted(sum(unseen.values()), 'row')} labelled {listed(unseen)}, new to the model."
        )
    return Section(title, ["score", *evaluations], rows, 1, remarks)


def _positive(evaluation: Evaluation) -> str:
    if evaluation.positive is None:
        return "Sensitivity, specificity, F1 and AUC are means over the classes."
    return f"The positive class is {shown(label_names(evaluation.classes)[evaluation.positive])}."


def _classes(evaluation: Evaluation) -> Section:
    classes = evaluation.per_class()
    if (rest := len(classes) - MOST_CLASSES_SHOWN) > 0:
        classes = sorted(classes, key=lambda row: (math.isnan(row[2]), row[2]))[:MOST_CLASSES_SHOWN]
    rows = [
        [label, f"{count:,}", _figure(recall), _figure(precision)]
        for label, count, recall, precision in classes
    ]
    remarks = _more(rest, "their recall is higher, and --json has them all")
    return Section("By class", ["class", "rows", "recall", "precision"], rows, 1, remarks)


def _drivers(drivers: pd.DataFrame, total: int) -> Section:
    start = list(drivers.columns).index("prediction")
    rows = []
    for number, row in enumerate(drivers.itertuples(index=False), 1):
        label, confidence, *rest = row[start:]
        reasons = [
            f"{name} = {value} ({effect:+.2f})" for name, value, effect in zip(*[iter(rest)] * 3, strict=True)
        ]
        rows.append([str(row[0] if start else number), str(label), f"{confidence:.3f}", *reasons])
    ranks = (f"driver {rank + 1}" for rank in range(min(DRIVERS, len(rows[0]) - 3)))
    header = [drivers.columns[0] if start else "row", *drivers.columns[start : start + 2], *ranks]
    remarks = ["In brackets: what the value adds to the prediction's log odds, beside typical values."]
    remarks += _more(total - len(rows), "--rows shows more, and -o FILE writes them all")
    return Section("What drove each prediction", header, rows, len(header), remarks)


def _settings(name: str, value: Any) -> list[list[str]]:
    if isinstance(value, dict):
        return [line for key, item in value.items() for line in _settings(f"{name}.{key}", item)]
    parts = value if isinstance(value, list) else [value]
    return [[name, ", ".join(f"{part:.4g}" if isinstance(part, float) else str(part) for part in parts)]]


def _more(count: int, advice: str) -> list[str]:
    return [f"{count:,} more are not shown: {advice}."] if count > 0 else []


def _score_name(score: str) -> str:
    return _SCORE_NAMES.get(score, score)


def _figure(value: float, digits: int = 3) -> str:
    return "-" if math.isnan(value) else f"{value:.{digits}f}"
