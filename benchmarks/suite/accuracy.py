"""Accuracy beside training time, on generated tables or on the user's."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from measure import best_time, duration, print_table, ratio, save_picture
from peers import FastestSVC, IntelSVC, LightGBM, prepared
from reproduction.common import split
from scipy.stats import gmean
from sklearn.metrics import log_loss

from mastaba import SVC, PolygonSVC, PyramidSVC
from suite import tables

_MOST_FOR_ALL = 40_000  # training rows; the exact SVMs and the steps skip larger tables
_PEER = "intelex SVC" if IntelSVC else "scikit-learn SVC"
_ONE_LEVEL = {"kernel": "exponential", "polygons": False}
MODELS = {
    "LightGBM": LightGBM,
    "PyramidSVC": PyramidSVC,
    "PyramidSVC, fast": partial(PyramidSVC, effort="fast"),
    "PyramidSVC, best": partial(PyramidSVC, effort="best"),
    "PolygonSVC": PolygonSVC,
    "SVC": lambda: prepared(SVC()),
    _PEER: lambda: prepared(FastestSVC(cache_size=2000)),
    "plain kernel": partial(PyramidSVC, learn_metric=False, **_ONE_LEVEL),
    "with metric": partial(PyramidSVC, **_ONE_LEVEL),
    "two kernels": partial(PyramidSVC, polygons=False),
}
_STEPS = {
    "The polygons alone (`PolygonSVC`)": "PolygonSVC",
    "The exponential level alone, with C, γ and softness tuned": "plain kernel",
    "… with a learned metric": "with metric",
    "… blended with the Manhattan level": "two kernels",
    "… and with the polygons: the default": "PyramidSVC",
    '`effort="fast"`': "PyramidSVC, fast",
    '`effort="best"`': "PyramidSVC, best",
}


class Result(NamedTuple):
    accuracy: float
    log_loss: float
    fit: float
    predict: float


class Trials:
    """Fits each model on each table once, whichever sections ask."""

    def __init__(self, folder: Path | None) -> None:
        self.folder, self.results = folder, dict[tuple[str, str], Result]()

    @cached_property
    def splits(self) -> dict[str, list[Any]]:
        for make in MODELS.values():  # compiling and loading are not timed here
            make().fit(*_frame(tables.curved, 5000)).predict(_frame(tables.curved, 100)[0])
        return {name: split(X, y, seed=0) for name, X, y in self._tables()}

    @property
    def small(self) -> list[str]:
        return [name for name, parts in self.splits.items() if len(parts[0]) <= _MOST_FOR_ALL]

    def result(self, model: str, table: str) -> Result:
        if (model, table) not in self.results:
            train, test, y, truth = self.splits[table]
            fit, fitted = best_time(lambda: MODELS[model]().fit(train, y))
            predict, _ = best_time(lambda: fitted.predict(test[:10_000]))
            loss = log_loss(truth, fitted.predict_proba(test)) if hasattr(fitted, "predict_proba") else np.nan
            self.results[model, table] = Result(np.mean(fitted.predict(test) == truth), loss, fit, predict)
        return self.results[model, table]

    def against_lightgbm(self, model: str, names: list[str]) -> Result:
        """Geometric means of the ratios. Padding keeps a table that is nearly solved from deciding them."""
        ours, theirs = (np.array([self.result(m, name) for name in names]) for m in (model, "LightGBM"))
        padding, signs = np.array([1.005, 0.01, 0, 0]), np.array([-1, 1, 1, 1])
        return Result(*gmean((padding + signs * ours) / (padding + signs * theirs)))

    def _tables(self) -> Iterator[tuple[str, Any, Any]]:
        for path in sorted(self.folder.glob("*.parquet")) if self.folder else []:
            frame = pd.read_parquet(path)
            yield path.stem, frame.drop(columns="label"), frame["label"].to_numpy()
        for make in [] if self.folder else [tables.curved, tables.rules, tables.text]:
            yield make.__name__, *_frame(make, 30_000)


def beside_peers(trials: Trials, chart: Path) -> None:
    def line(table: str) -> list[Any]:
        train, _, y, _ = trials.splits[table]
        pair = [trials.result(model, table) for model in ("PyramidSVC", "LightGBM")]
        shape = f"{len(train):,} × {train.shape[1]}", len(np.unique(y))
        return [
            table,
            *shape,
            *(f"{result.accuracy:.4f}"[1:] for result in pair),
            *(duration(result[at]) for at in (2, 3) for result in pair),
        ]

    names = list(trials.splits)
    header = [
        "Table",
        "Training rows",
        "Classes",
        "Accuracy",
        "LightGBM",
        "Fit",
        "LightGBM",
        "Predict",
        "LightGBM",
    ]
    print_table("`PyramidSVC()` beside LightGBM. Predict is for up to 10,000 rows.", header, map(line, names))
    mean = trials.against_lightgbm("PyramidSVC", names)
    print(
        f"\nOver these {len(names)} tables, as a multiple of LightGBM's: error {mean.accuracy:.2f}, "
        f"log loss {mean.log_loss:.2f}, fit time {mean.fit:.2f}, predict time {mean.predict:.2f}."
    )
    _draw(trials, chart)


def steps(trials: Trials) -> None:
    means = {step: trials.against_lightgbm(model, trials.small) for step, model in _STEPS.items()}
    print_table(
        f"As a multiple of LightGBM's, over {len(trials.small)} tables of up to {_MOST_FOR_ALL:,} rows.",
        ["Model", "Error", "Log loss", "Fit time"],
        (
            [step, f"{mean.accuracy:.2f}", f"{mean.log_loss:.2f}", ratio(mean.fit)]
            for step, mean in means.items()
        ),
    )


def _draw(trials: Trials, path: Path) -> None:
    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.subplots()
    for model in list(MODELS)[:7]:
        seconds = gmean([trials.result(model, table).fit for table in trials.small])
        accuracy = 100 * np.mean([trials.result(model, table).accuracy for table in trials.small])
        colour = "#666666" if model in ("LightGBM", _PEER) else "#b5541c"
        axes.scatter(seconds, accuracy, 45, colour)
        lift = -15 if model.endswith("fast") else 7  # clear of its neighbour's label
        label = f"{model}, untuned" if model in ("SVC", _PEER) else model
        axes.annotate(
            label, (seconds, accuracy), (0, lift), textcoords="offset points", ha="center", color=colour
        )
    axes.set(xscale="log", xlabel="Seconds to train (geometric mean)", ylabel="Mean held-out accuracy, %")
    axes.set_title(f"{len(trials.small)} tables of up to {_MOST_FOR_ALL:,} training rows", fontsize=10)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.15)
    axes.spines[["top", "right"]].set_visible(False)
    save_picture(figure, path)


def _frame(make: Any, rows: int) -> tuple[pd.DataFrame, Any]:
    X, y = make(rows)
    return pd.DataFrame(X).rename(columns=str), y
