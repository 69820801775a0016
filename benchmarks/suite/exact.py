"""The exact SVM beside scikit-learn's and intelex's, with the same parameters."""

from functools import partial
from typing import Any

import numpy as np
from measure import best_time, duration, print_table, ratio
from peers import IntelSVC, LibSVC

from mastaba import SVC
from suite import tables

_CASES = {
    "RBF, 20,000 × 20": (tables.curved, 20_000, {}),
    "RBF, C = 32, 10,000 × 20": (tables.curved, 10_000, {"C": 32}),
    "Polynomial, 10,000 × 20": (tables.curved, 10_000, {"kernel": "poly"}),
    "Sigmoid, 10,000 × 20": (tables.curved, 10_000, {"kernel": "sigmoid"}),
    "Linear, 10,000 × 20": (tables.curved, 10_000, {"kernel": "linear"}),
    "Wide, 4,000 × 1,000": (tables.wide, 4000, {}),
    "Sparse, 6,000 × 5,000": (tables.sparse, 6000, {}),
    "100 classes, 10,000 × 16": (tables.many_classes, 10_000, {}),
    "200 × 20": (tables.curved, 200, {}),
    "10 classes, 200 × 16": (partial(tables.many_classes, classes=10), 200, {}),
}


def run() -> None:
    header = [
        "Case",
        "Fit",
        "Beside scikit-learn",
        "Beside intelex",
        "Predict 2,000 rows",
        "Beside the faster",
        "One row",
        "Beside the faster",
        "Same labels",
    ]
    print_table("Each ratio is how many times faster mastaba is.", header, map(_line, _CASES))


def _line(case: str) -> list[Any]:
    make, rows, settings = _CASES[case]
    (X, y), (new, _) = make(rows), make(2000, seed=1)
    X, new = X.astype(np.float32), new.astype(np.float32)  # intelex's faster type
    times, labels = [], []
    for kind in filter(None, [SVC, LibSVC, IntelSVC]):
        model = kind(cache_size=2000, **settings)
        model.fit(X[:1500], y[:1500]).predict(new[:100])
        jobs = partial(model.fit, X, y), partial(model.predict, new), partial(model.predict, new[:1])
        measured = [best_time(job) for job in jobs]
        times.append([seconds for seconds, _ in measured])
        labels.append(measured[1][1])
    ours, gains = times[0], np.array(times[1:]) / times[0]
    fits = [ratio(gains[0, 0]), ratio(gains[1, 0]) if IntelSVC else "–"]
    predictions = [text for at in (1, 2) for text in (duration(ours[at]), ratio(gains[:, at].min()))]
    return [case, duration(ours[0]), *fits, *predictions, f"{np.mean(labels[0] == labels[1]):.1%}"]
