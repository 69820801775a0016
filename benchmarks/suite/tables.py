"""Generated tables. Each function gives rows and labels, and any `seed` draws from the same problem."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp


def curved(rows: int, seed: int = 0, columns: int = 20) -> tuple[Any, Any]:
    """Five columns set a smooth, noisy border. The others are noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    score = np.cos(2 * X[:, 0]) * X[:, 1] + np.tanh(X[:, 2] - X[:, 3] ** 2) + X[:, 4] / 2 + 0.4
    return X, (score + 0.25 * rng.logistic(size=rows) > 0).astype(int)


def rules(rows: int, seed: int = 0) -> tuple[Any, Any]:
    """A sum of 25 rules on three columns each: what trees are made of."""
    problem, rng = np.random.default_rng(99), np.random.default_rng(seed)
    X = rng.random((rows, 20))
    holds = (X[:, problem.integers(0, 20, (25, 3))] > problem.uniform(0.2, 0.8, (25, 3))).all(2)
    effects = problem.normal(size=25)
    return X, (holds @ effects - effects.sum() / 8 + 0.2 * rng.logistic(size=rows) > 0).astype(int)


def wide(rows: int, seed: int = 0) -> tuple[Any, Any]:
    """1,000 noisy mixes of ten hidden columns."""
    hidden, y = curved(rows, seed, 10)
    mixes = hidden @ np.random.default_rng(99).normal(size=(10, 1000))
    return (mixes + np.random.default_rng(seed + 1).normal(size=mixes.shape)) / 3.3, y


def sparse(rows: int, seed: int = 0) -> tuple[Any, Any]:
    """Counts of about 40 out of 5,000 words, some far commoner than others."""
    rng = np.random.default_rng(seed)
    words = (5000 * rng.random(rows * 40) ** 3).astype(int)
    X = sp.csr_matrix((np.ones(len(words)), (np.repeat(np.arange(rows), 40), words)), (rows, 5000))
    score = X @ np.random.default_rng(99).normal(size=5000)
    return X, (score > np.median(score)).astype(int)


def text(rows: int, seed: int = 0) -> tuple[Any, Any]:
    """Twelve columns of 3 to 150 words, which act in pairs."""
    problem, rng = np.random.default_rng(99), np.random.default_rng(seed)
    sizes = [3, 4, 5, 6, 8, 10, 12, 15, 20, 30, 60, 150]
    codes = (rng.random((rows, 12)) ** 2 * sizes).astype(int)
    effects = np.column_stack([problem.normal(size=size)[codes[:, at]] for at, size in enumerate(sizes)])
    score = (effects[:, :4] * effects[:, 4:8]).sum(1) + effects[:, 8:].sum(1) / 2
    frame = pd.DataFrame(np.char.add("w", codes.astype(str))).add_prefix("c")
    return frame, (score + 0.3 * rng.logistic(size=rows) > 0).astype(int)


def many_classes(rows: int, seed: int = 0, classes: int = 100) -> tuple[Any, Any]:
    rng = np.random.default_rng(seed)
    y = rng.permutation(rows) % classes
    return np.random.default_rng(99).normal(size=(classes, 16))[y] + 0.8 * rng.normal(size=(rows, 16)), y
