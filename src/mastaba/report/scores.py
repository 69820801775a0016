"""Pictures of how well a model did."""

from typing import Any

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.report.drawing import Picture, canvas, colour, commonest, picture, short
from mastaba.validation.metrics import tallies
from mastaba.workflow.comparison import Comparison
from mastaba.workflow.evaluation import Evaluation
from mastaba.workflow.summaries import MOST_CLASSES_SHOWN

_CURVE_POINTS = 500
_CALIBRATION_BINS, _LEAST_BIN_ROWS = 10, 5
_MOST_COUNTS_SHOWN = 12

Curves = dict[str, tuple[Array, Array]]  # per name: which rows are of the class, and their scores for it


def of_evaluation(evaluation: Evaluation) -> list[Picture]:
    classes = len(evaluation.classes)
    codes = commonest(evaluation.truth, classes) if evaluation.positive is None else [evaluation.positive]
    curves = {str(evaluation.classes[code]): _against_rest(evaluation, code) for code in codes}
    some = f" Only the {len(codes)} commonest classes are drawn." * (2 < len(codes) < classes)
    drawn = _curves(curves, evaluation.model.has_probabilities)
    return [_confusion(evaluation), *(each._replace(caption=each.caption + some) for each in drawn)]


def of_comparison(comparison: Comparison) -> list[Picture]:
    """With two classes, a curve per method. With more, the best method's curve per class."""
    *methods, _ = comparison.entries.items()
    best = methods[0][1].evaluation
    if best.positive is None:
        return [_ranking(comparison), *of_evaluation(best)]
    curves = {method: _against_rest(entry.evaluation, best.positive) for method, entry in methods}
    return [_ranking(comparison), _confusion(best), *_curves(curves, True)]


def _against_rest(evaluation: Evaluation, code: int) -> tuple[Array, Array]:
    return evaluation.truth == code, evaluation.scores[:, code]


def _confusion(evaluation: Evaluation) -> Picture:
    codes = commonest(evaluation.truth, len(evaluation.classes), MOST_CLASSES_SHOWN)
    counts, labels = evaluation.confusion[np.ix_(codes, codes)], [short(c) for c in evaluation.classes[codes]]
    shares = counts / np.maximum(evaluation.confusion.sum(1)[codes, None], 1)
    figure = canvas()
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.set_xticks(range(len(codes)), labels, rotation=90 * (len("".join(labels)) > 45))
    axes.set_yticks(range(len(codes)), labels)
    axes.set(xlabel="predicted", ylabel="true")
    if len(codes) <= _MOST_COUNTS_SHOWN:
        for (row, column), count in np.ndenumerate(counts):
            ink = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=ink)
    return picture(
        figure, "Confusion matrix", "The diagonal is right. Darker is a larger share of the true class."
    )


def _curves(curves: Curves, calibrated: bool) -> list[Picture]:
    curves = {name: (wanted, scores) for name, (wanted, scores) in curves.items() if 0 < wanted.mean() < 1}
    if not curves:
        return []
    figures = [canvas() for _ in range(3)]
    panels: list[Any] = [figure.subplots() for figure in figures]
    roc, precision, calibration = panels
    for rank, (name, (wanted, scores)) in enumerate(curves.items()):
        _, hits, alarms = tallies(wanted, scores)
        some = np.linspace(0, len(hits) - 1, min(len(hits), _CURVE_POINTS)).round().astype(int)
        hits, alarms, style = hits[some], alarms[some], {"color": colour(rank), "label": short(name)}
        roc.plot(np.r_[0, alarms / alarms[-1]], np.r_[0, hits / hits[-1]], **style)
        right = hits / (hits + alarms)
        precision.step(np.r_[0, hits / hits[-1]], np.r_[right[0], right], **style)
        calibration.plot(*_binned(wanted, scores), marker="o", markersize=3, **style)
    roc.set(xlabel="false alarms (1 − specificity)", ylabel="found (sensitivity)")
    precision.set(xlabel="found (recall)", ylabel="right when predicted (precision)")
    calibration.set(xlabel="predicted probability", ylabel="share that were of the class")
    for axes, corner in (roc, "lower right"), (precision, "lower left"), (calibration, "upper left"):
        if axes is not precision:
            axes.plot([0, 1], [0, 1], color="0.7", linestyle=":", zorder=0)
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.legend(loc=corner)
    texts = (
        ("ROC curve", "Each point is one threshold. Top left is best, and the dotted line is chance."),
        ("Precision and recall", "The price in precision of finding more. Top right is best."),
        ("Calibration", "On the dotted line, a probability means what it says."),
    )
    return [picture(figure, *text) for figure, text in zip(figures, texts[: 2 + calibrated], strict=False)]


def _binned(wanted: Array, shares: Array) -> tuple[Array, Array]:
    bins = np.clip(shares * _CALIBRATION_BINS, 0, _CALIBRATION_BINS - 1).astype(int)
    counts = np.bincount(bins)
    full = counts >= min(_LEAST_BIN_ROWS, counts.max())
    return np.bincount(bins, shares)[full] / counts[full], np.bincount(bins, wanted)[full] / counts[full]


def _ranking(comparison: Comparison) -> Picture:
    figure, entries = canvas(9.6, 1.0 + 0.3 * len(comparison.entries)), comparison.entries
    accuracy, seconds = figure.subplots(1, 2, sharey=True)
    means, spreads = np.array([entry.summary("accuracy") for entry in entries.values()]).T
    accuracy.errorbar(means, list(entries), xerr=np.nan_to_num(spreads), fmt="o", capsize=3)
    accuracy.invert_yaxis()
    accuracy.grid(axis="y", color="0.9")
    accuracy.set_xlabel("accuracy")
    seconds.barh(list(entries), [entry.fit_seconds for entry in entries.values()], 0.6, color="0.6")
    seconds.set_xlabel("seconds per fit")
    return picture(figure, "Methods", "The mean over the folds, give or take one standard deviation.")
