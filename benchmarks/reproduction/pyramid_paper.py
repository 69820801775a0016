"""The Gaussian pyramid paper's experiments, and the checks that they do not leak."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from measure import print_table, save_picture, timed
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score, recall_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC, LinearSVC

import mastaba
from mastaba import GaussianPyramidSVC
from mastaba.engine.arrays import Array
from mastaba.estimators.class_gaussians import ClassGaussians
from mastaba.estimators.gaussian_pyramid import AUTO_SIZES as SIZES
from reproduction.common import SEEDS, factor_table, split, uci_tables

_RATES = accuracy_score, recall_score, partial(recall_score, pos_label=0), f1_score


def comparison(data: Path) -> None:
    """The paper's Tables 7 and 8. A seed sets both the split and the mask."""
    methods: dict[str, Callable[..., Any]] = {
        **{f"Mask {size}": partial(GaussianPyramidSVC, size) for size in (*SIZES, "auto")},
        "Linear SVC": partial(_scaled_svc, "linear"),
        "RBF SVC": partial(_scaled_svc, "rbf"),
        "`PyramidSVC`": mastaba.PyramidSVC,
    }

    def row(name: str, X: Array, y: Array) -> list[Any]:
        methods[name](random_state=0).fit(X, y)  # compiles and loads, untimed
        results = []
        for seed in SEEDS:
            train, test, labels, truth = split(X, y, seed)
            seconds, model = timed(partial(methods[name](random_state=seed).fit, train, labels))
            predicted, area = model.predict(test), roc_auc_score(truth, model.decision_function(test))
            results.append([*(rate(truth, predicted) for rate in _RATES), area, seconds])
        means, spreads = np.mean(results, 0), np.std(results, 0, ddof=1)
        return [name, means[0], spreads[0], *means[1:-1], f"{np.median(results, 0)[-1] * 1e3:,.0f}"]

    header = ["Method", "Accuracy", "± sd", "Sensitivity", "Specificity", "F1", "AUC", "Fit ms"]
    for table, (X, y) in uci_tables(data).items():
        print_table(f"{table}, 70/30, ten seeds", header, (row(name, X, y) for name in methods))


def leak(data: Path) -> None:
    """The same steps in both orders, on a file sorted by class and on a shuffled one."""

    def reduced_first(X: Array, y: Array, size: int, seed: int, shuffle: bool) -> float:
        rows = _file_order(y, seed, shuffle)
        reduced = mastaba.reduce(scale(X[rows]), size=size, random_state=seed)
        train, test, labels, truth = split(reduced, y[rows][::2], seed)  # a row keeps its centre's label
        return LinearSVC().fit(train, labels).score(test, truth)

    def split_first(X: Array, y: Array, size: int, seed: int, shuffle: bool) -> float:
        train, test, labels, truth = split(X, y, seed)
        rows = _file_order(labels, seed, shuffle)
        return GaussianPyramidSVC(size, random_state=seed).fit(train[rows], labels[rows]).score(test, truth)

    def rows() -> Iterator[list[Any]]:
        for (table, (X, y)), size in product(uci_tables(data).items(), SIZES):
            ways = product((reduced_first, split_first), (False, True))
            yield [table, size, *(np.mean([way(X, y, size, s, mixed) for s in SEEDS]) for way, mixed in ways)]

    header = ["Table", "Mask", "REDUCE first, sorted", "shuffled", "Split first, sorted", "shuffled"]
    print_table("Accuracy, ten seeds", header, rows())


def shuffled_labels(data: Path) -> None:
    def scores(X: Array, y: Array, oversample: bool) -> Array:
        results = []
        for seed in SEEDS:
            train, test, labels, truth = split(X, np.random.default_rng(seed).permutation(y), seed)
            model = GaussianPyramidSVC(oversample=oversample, random_state=seed).fit(train, labels)
            area = roc_auc_score(truth, model.decision_function(test))
            results.append([balanced_accuracy_score(truth, model.predict(test)), area])
        return np.mean(results, 0)

    cases = product(uci_tables(data).items(), (True, False))
    print_table(
        "Shuffled labels, held-out rows, ten seeds",
        ["Table", "`oversample`", "Balanced accuracy", "AUC"],
        ([table, oversample, *scores(X, y, oversample)] for (table, (X, y)), oversample in cases),
    )


def mask_size() -> None:
    """The first of the paper's future studies."""

    def row(rows: int, columns: int) -> list[Any]:
        new, truth = factor_table(5000, columns, seed=len(SEEDS))
        results = []
        for seed in SEEDS[:5]:
            X, y = factor_table(rows, columns, seed)
            models = (GaussianPyramidSVC(size, random_state=seed) for size in (*SIZES, "auto"))
            results.append([model.fit(X, y).score(new, truth) for model in models])
        means = np.mean(results, 0)
        return [f"{rows:,}", f"{columns:,}", *means, SIZES[means[:-1].argmax()]]

    print_table(
        "Accuracy on 5,000 new synthetic rows, five seeds",
        ["Rows", "Columns", *(f"Mask {size}" for size in (*SIZES, "auto")), "Best"],
        (row(rows, columns) for columns, rows in product((20, 100, 500), (200, 2000, 20_000))),
    )


def gaussians(data: Path, out: Path) -> None:
    """The paper's Figures 1 to 6, and the same with labels that mean nothing."""
    X, y = uci_tables(data)["Spambase"]
    figure = Figure((11, 5), layout="constrained")
    grid = figure.subplots(2, len(SIZES) + 1, sharex=True, sharey=True)
    cases = {"Spambase": y, "Shuffled labels": np.random.default_rng(0).permutation(y)}
    for panels, (name, labels) in zip(grid, cases.items(), strict=True):
        models = [GaussianPyramidSVC(size).fit(X, labels) for size in SIZES]
        _draw(panels[0], "Before", models[0].gaussians_before_)
        for axes, model in zip(panels[1:], models, strict=True):
            _draw(axes, f"Mask {model.size_}", model.gaussians_after_)
        panels[0].set_ylabel(name)
    grid[0, -1].legend(grid[0, -1].patches[::2], ["not spam", "spam"], frameon=False)
    save_picture(figure, out / "class-gaussians.png")


def _draw(axes: Any, title: str, fitted: ClassGaussians) -> None:
    for code, (mean, covariance) in enumerate(zip(*fitted.plane(), strict=True)):
        variances, directions = np.linalg.eigh(covariance)
        angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
        for sigmas in (1, 2):
            size = 2 * sigmas * np.sqrt(variances)
            axes.add_patch(Ellipse(mean, *size, angle=angle, facecolor=f"C{code}", alpha=0.3))
    axes.autoscale()
    axes.set_title(f"{title}: distance {fitted.distances[0, 1]:.1f}", size=10)
    axes.spines[["top", "right"]].set_visible(False)


def _scaled_svc(kernel: str, random_state: int) -> Any:
    return make_pipeline(StandardScaler(), SVC(kernel=kernel, random_state=random_state))


def _file_order(y: Array, seed: int, shuffle: bool) -> Array:
    return np.random.default_rng(seed).permutation(len(y)) if shuffle else np.argsort(y, kind="stable")
