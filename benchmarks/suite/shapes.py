"""The other estimators beside their nearest peers, on tables of awkward shapes."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from measure import best_time, duration, print_table
from peers import LightGBM, prepared
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.svm import LinearSVC

import mastaba
from mastaba.export import save_onnx
from suite import tables

_SHAPES = {
    "200 × 20": (tables.curved, 200),
    "50,000 × 20": (tables.curved, 50_000),
    "Wide, 3,000 × 1,000": (tables.wide, 3000),
    "Sparse, 10,000 × 5,000": (tables.sparse, 10_000),
    "Text, 20,000 × 12": (tables.text, 20_000),
    "100 classes, 10,000 × 16": (tables.many_classes, 10_000),
    "Rules, 30,000 × 20": (tables.rules, 30_000),
}
_PEERS = {
    "PyramidSVC": LightGBM,
    "PolygonSVC": LightGBM,
    "PFWClassifier": GaussianNB,
    "GaussianPyramidSVC": LinearSVC,
}


def run() -> None:
    header = ["Table", "Accuracy", "Fit", "Predict 5,000 rows", "One row", "Save", "Load", "Export", "File"]
    peers: dict[tuple[str, Any], list[float]] = {}
    for name, peer in _PEERS.items():
        title = f"`{name}`, with {peer.__name__} in brackets."
        note = " On the sparse table, which that refuses, the peer is MultinomialNB." * (peer is GaussianNB)
        print_table(title + note, header, _lines(name, peer, peers))


def _lines(name: str, peer: Any, peers: dict[tuple[str, Any], list[float]]) -> Iterator[list[str]]:
    for shape, (make, rows) in _SHAPES.items():
        (X, y), new = make(rows), make(5000, seed=1)
        model, other = getattr(mastaba, name)(), peer()
        if isinstance(X, pd.DataFrame) and peer is not LightGBM:
            model, other = mastaba.TableModel(model) if peer is GaussianNB else model, prepared(other)
        elif sp.issparse(X) and peer is GaussianNB:
            other = MultinomialNB()
        model.fit(X[:500], y[:500]).predict(new[0][:100])
        ours = _measured(model, X, y, *new)
        theirs = peers.get((shape, peer)) or peers.setdefault((shape, peer), _measured(other, X, y, *new))
        times = [f"{duration(a)} ({duration(b)})" for a, b in zip(ours[1:], theirs[1:], strict=True)]
        yield [shape, f"{ours[0]:.3f} ({theirs[0]:.3f})".replace("0.", "."), *times, *_files(model)]


def _measured(model: Any, X: Any, y: Any, new: Any, truth: Any) -> list[float]:
    fit, _ = best_time(partial(model.fit, X, y))
    batch, labels = best_time(partial(model.predict, new))
    return [np.mean(labels == truth), fit, batch, best_time(partial(model.predict, new[:1]))[0]]


def _files(model: Any) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        jobs = (
            partial(mastaba.save, model, path),
            partial(mastaba.load, path),
            partial(save_onnx, model, Path(folder, "onnx")),
        )
        return [*(duration(best_time(job)[0]) for job in jobs), f"{path.stat().st_size / 1e3:,.0f} kB"]
