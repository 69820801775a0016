"""The PFW paper's Table 3, and PFW beside the polygons that PolygonSVC learns."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from measure import print_table, save_picture, timed
from peers import LightGBM
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC as PeerSVC

from mastaba import SVC, PFWClassifier, PolygonSVC, TableModel
from mastaba.engine.arrays import Array
from reproduction.common import factor_table, find, split

_TABLES = ("spambase", "qsar_biodeg", "adult", "magic", "ringnorm")


def table_3() -> None:
    """The paper gives no distribution, and the SVM's time depends on the overlap, so there are three."""

    def row(gap: float) -> list[Any]:
        X, y = _two_blobs(1000, 1, gap)

        def fit_and_predict(model: Any) -> Array:
            return model.fit(X[:800], y[:800]).predict(X[800:])

        models = PeerSVC(kernel="linear"), PeerSVC(), PFWClassifier()
        turns = [[timed(partial(fit_and_predict, model), 5)[0] for model in models] for _ in range(20)]
        seconds = np.min(turns, 0)  # taking turns, so that a slow spell of the machine hits all alike
        accuracies = [np.mean(fit_and_predict(model) == y[800:]) for model in models[1:]]
        times = [f"{each * 1e6:,.0f}" for each in seconds]
        return [f"{gap}σ", *times, f"{seconds[1] / seconds[2]:.0f}", *accuracies]

    print_table(
        "1,000 × 1, 80/20, fit plus predict, best of 100",
        ["Means apart", "Linear μs", "RBF μs", "PFW μs", "RBF / PFW", "RBF accuracy", "PFW accuracy"],
        map(row, (0.5, 1, 2)),
    )


def million_rows() -> None:
    X, y = _two_blobs(1_000_000, 50, 0.3)

    def row(name: str, table: Any) -> list[str]:
        cells, models = [name], (PFWClassifier(), GaussianNB())
        fits = [timed(partial(model.fit, table, y), 5)[0] for model in models]
        predicts = [timed(partial(model.predict, table), 5)[0] for model in models]
        for ours, theirs in fits, predicts:
            cells += [f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"{theirs / ours:.1f}"]
        return cells

    layouts = {"float64": np.asarray, "float32": np.float32, "DataFrame": pd.DataFrame}
    print_table(
        "1,000,000 × 50, best of 5",
        ["Input", "Fit ms", "`GaussianNB`", "Ratio", "Predict ms", "`GaussianNB`", "Ratio"],
        (row(name, layout(X)) for name, layout in layouts.items()),
    )


def accuracy(data: Path) -> None:
    def row(name: str) -> list[Any]:
        train, test, y, truth = _parquet(data, name)
        models = [PFWClassifier(), PFWClassifier("printed"), make_pipeline(PFWClassifier(), SVC()), SVC()]
        scores = [TableModel(model).fit(train, y).score(test, truth) for model in models]
        return [name, *scores, PolygonSVC().fit(train, y).score(test, truth)]

    header = ["Table", "PFW", "Printed", "PFW as a kernel", "RBF `SVC`", "`PolygonSVC`"]
    print_table("Accuracy, 70/30", header, map(row, _TABLES))


def polygon_speed(data: Path) -> None:
    def row(name: str) -> list[Any]:
        train, test, y, truth = _parquet(data, name)
        ours, _ = timed(partial(PolygonSVC().fit, train, y), 3)
        theirs, trees = timed(partial(LightGBM().fit, train, y), 3)
        times = [f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"{theirs / ours:.1f}"]
        return [name, f"{len(y):,}", *times, np.mean(trees.predict(test) == truth)]

    def growth() -> Iterator[list[str]]:
        for rows in (20_000, 200_000, 2_000_000):
            seconds, _ = timed(partial(PolygonSVC().fit, *factor_table(rows, 20)), 2)
            yield [f"{rows:,}", f"{seconds:.2f}", f"{seconds / rows * 1e6:.1f}"]

    header = ["Table", "Rows", "Fit ms", "LightGBM ms", "Ratio", "LightGBM's accuracy"]
    print_table("PolygonSVC, best of 3", header, map(row, _TABLES))
    print_table("PolygonSVC on 20 synthetic columns", ["Rows", "Fit s", "μs a row"], growth())


def picture(out: Path) -> None:
    """A narrow class inside a wide one: the case that the fixed polygon loses."""
    random = np.random.default_rng(0)
    y = np.arange(20_000) % 2
    X = (random.normal(size=len(y)) * np.where(y, 0.7, 2.0) + 0.5 * y)[:, None]
    grid = np.linspace(-7, 7, 1401)
    figure = Figure((10, 3.3), layout="constrained")
    panels = figure.subplots(1, 3, sharex=True)
    models = {"PFW": PFWClassifier(), "PFW as printed": PFWClassifier("printed"), "PolygonSVC": PolygonSVC()}
    for axes, (title, model) in zip(panels, models.items(), strict=True):
        model.fit(X[:10_000], y[:10_000])
        behind = axes.twinx()
        for code in (0, 1):
            behind.hist(X[y == code, 0], 70, (-7, 7), color=f"C{code}", alpha=0.2)
        behind.set_axis_off()
        if isinstance(model, PolygonSVC):
            axes.plot(grid, model.decision_function(grid[:, None]), "k")
            axes.axhline(0, color="0.5", linewidth=0.8)
            axes.set_ylabel("score; above 0 is narrow")
        else:
            axes.plot(grid, model.membership_degrees(grid[:, None]), label=["wide", "narrow"])
            axes.set_ylabel("degree")
        axes.set(title=f"{title}: accuracy {model.score(X[10_000:], y[10_000:]):.2f}", xlabel="x")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    save_picture(figure, out / "polygons.png")


def _two_blobs(rows: int, columns: int, gap: float) -> tuple[Array, Array]:
    random = np.random.default_rng(0)
    y = random.integers(0, 2, rows)
    return random.normal(size=(rows, columns)) + gap * y[:, None], y


def _parquet(data: Path, name: str) -> list[Any]:
    frame = pd.read_parquet(find(data, f"{name}.parquet"))
    return split(frame.drop(columns="label"), pd.factorize(frame["label"], sort=True)[0], 0)
