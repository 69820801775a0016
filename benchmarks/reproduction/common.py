"""The tables that the experiments share."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from mastaba import InputError
from mastaba.engine.arrays import Array

SEEDS = range(10)
# File, separator, and the label that counts as positive. Both files come sorted by class.
_UCI = {"Spambase": ("spambase.data", ",", 1), "QSAR": ("biodeg.csv", ";", "RB")}
_FACTORS = 20


def find(folder: Path, name: str) -> Path:
    """The file or folder of that name, at any depth."""
    if found := sorted(folder.rglob(name)):
        return found[0]
    raise InputError(f"There is no {name} in {folder} or below it. docs/papers.md lists the files.")


def uci_tables(folder: Path) -> dict[str, tuple[Array, Array]]:
    """The pyramid paper's two public tables, in the order of their files."""
    tables = {}
    for name, (file, separator, positive) in _UCI.items():
        frame = pd.read_csv(find(folder, file), sep=separator, header=None)
        tables[name] = frame.iloc[:, :-1].to_numpy(float), (frame.iloc[:, -1] == positive).to_numpy(int)
    return tables


def split(X: Any, y: Any, seed: int) -> list[Any]:
    """70/30 and stratified: training rows, test rows, then their labels."""
    return train_test_split(X, y, test_size=0.3, random_state=seed, stratify=y)


def factor_table(rows: int, columns: int, seed: int = 0, noise: float = 3.0) -> tuple[Array, Array]:
    """Noisy mixes of 20 hidden factors, three of which set the label. Every seed draws from one problem."""
    loadings = np.random.default_rng(columns).normal(size=(_FACTORS, columns))
    random = np.random.default_rng([seed, rows])
    factors = random.normal(size=(rows, _FACTORS))
    X = random.normal(0, noise, (rows, columns))
    for start in range(0, rows, 256):  # in place, so that peak memory is the table's
        X[start : start + 256] += factors[start : start + 256] @ loadings
    score = factors[:, 0] + 0.5 * factors[:, 1] * factors[:, 2] + 0.3 * random.normal(size=rows)
    return X, (score > 0.3).astype(int)
