"""Fair samples and splits that neither row order nor duplicate rows can fool."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mastaba.engine.arrays import Array, Matrix, dense, stored
from mastaba.engine.jit import compiled, inner
from mastaba.errors import InputError

_BLOCK_CELLS = 1 << 18
_LEAST_PER_CLASS = 5
_FOLDS = 5
_FEW_ROWS = 1000  # below this a fifth of the rows says too little, so every fifth takes a turn
COMMON_PATTERN = 20  # rows per distinct row, above which repeats are the table's nature


def positions(values: Matrix, codes: Array, seed: int) -> Array:
    """A place in (0, 1) for each row, such that any interval is a random sample, stratified by class.

    `positions < 0.2` holds out a fifth. A place depends on what the rows hold, not on their order, and
    copies of a row share one. The only row of a class is at 0.5, so an interval below that leaves it in.
    """
    hashes = row_hashes(values, seed)
    order = np.argsort(hashes)
    ordered = hashes[order]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    copies = np.diff(starts, append=len(order))
    if len(starts) < len(order) and _repeats_are_natural(values, order[starts]):
        order = np.lexsort((codes, hashes))[np.random.default_rng(seed).permutation(len(order))]
        starts, copies = np.arange(len(order)), np.ones(len(order), int)
    places = np.empty(len(order))
    places[order] = np.repeat(
        _spread(np.minimum.reduceat(codes[order], starts).astype(np.int64), copies), copies
    )
    return places


def folds(values: Matrix, codes: Array, count: int, seed: int) -> Array:
    """Each row's fold, from 0 to `count` - 1."""
    return (positions(values, codes, seed) * count).astype(int)


def held_out_turns(values: Matrix, codes: Array, seed: int, count: int = 0) -> list[tuple[Array, Array]]:
    """Rows to fit on and rows to hold out: every one of `count` folds, or else as few as will do."""
    fold_of = folds(values, codes, count or _FOLDS, seed)
    fold_of[np.bincount(codes)[codes] == 1] = -1  # the only row of a class is of use only to the fit
    turns = [(np.flatnonzero(fold_of != f), np.flatnonzero(fold_of == f)) for f in range(fold_of.max() + 1)]
    turns = [(kept, held) for kept, held in turns if len(held) and len(np.unique(codes[kept])) > 1]
    if not turns:
        raise InputError(f"These {len(codes):,} rows hold too few different ones to keep any out for a test.")
    return turns[: count or turn_count(len(codes))]


def turn_count(rows: int) -> int:
    return _FOLDS if rows < _FEW_ROWS else 1


def lowest(places: Array, codes: Array, count: int) -> Array:
    """The rows with the lowest places, in rising order. A class that they would miss gets a few more."""
    rows = np.arange(len(places))
    if count < len(places):
        cut = np.partition(places, count - 1)[count - 1]
        cuts = np.maximum(cut, _LEAST_PER_CLASS / np.maximum(np.bincount(codes), 1))
        rows = np.flatnonzero(places <= cuts[codes])
    return rows[np.lexsort((codes[rows], places[rows]))]


def row_hashes(values: Matrix, seed: int) -> Array:
    """64 random-looking bits per row. Equal rows get equal bits, whether dense or sparse."""
    hashes = np.empty(values.shape[0], np.uint64)
    salt = np.uint64(seed + 1)
    if sp.issparse(values):
        _hash_sparse(*stored(values), salt, hashes)
        return hashes
    step = max(1, _BLOCK_CELLS // values.shape[1])
    for start in range(0, len(hashes), step):
        _hash_dense(dense(values[start : start + step]), salt, hashes[start : start + step])
    return hashes


def _repeats_are_natural(values: Matrix, distinct_rows: Array) -> bool:
    """In a table with few possible rows, new rows are repeats too, and holding a pattern out misleads."""
    rows = values.shape[0]
    if rows > COMMON_PATTERN * len(distinct_rows):
        return True
    if sp.issparse(values):
        return False
    possible = 1
    for column in values.T:
        possible *= len(pd.unique(column[distinct_rows]))
        if possible > rows:
            return False
    return True


@compiled
def _spread(classes: Array, sizes: Array) -> Array:
    """The middle of each group of rows, as a share of its class's rows."""
    seen, middles = np.zeros(classes.max() + 1), np.empty(len(classes))
    for group in range(len(classes)):
        middles[group] = seen[classes[group]] + sizes[group] / 2
        seen[classes[group]] += sizes[group]
    for group in range(len(classes)):
        middles[group] /= seen[classes[group]]
    return middles


@inner
def _scramble(bits: np.uint64) -> np.uint64:
    """The finaliser of the SplitMix64 generator."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inner
def _hash_cell(value: float, column: int, salt: np.uint64) -> np.uint64:
    bits = np.float64(value).view(np.uint64) if value == value else np.uint64(1)
    return _scramble(_scramble(bits) + salt * np.uint64(2 * column + 1)) if value != 0 else np.uint64(0)


@compiled
def _hash_dense(values: Array, seed: np.uint64, hashes: Array) -> None:
    salt = _scramble(seed)
    for row in range(len(values)):
        total = salt
        for column in range(values.shape[1]):
            total += _hash_cell(values[row, column], column, salt)
        hashes[row] = total


@compiled
def _hash_sparse(data: Array, columns: Array, starts: Array, seed: np.uint64, hashes: Array) -> None:
    salt = _scramble(seed)
    for row in range(len(hashes)):
        total = salt
        for cell in range(starts[row], starts[row + 1]):
            total += _hash_cell(data[cell], columns[cell], salt)
        hashes[row] = total
