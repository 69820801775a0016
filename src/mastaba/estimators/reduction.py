"""REDUCE, the step down a Gaussian pyramid, for a table of n rows and m columns:

    out[i, j] = Σₐ Σ_b mask[a, b] · table[2i + a − r, 2j + b − r],  i < ⌈n / 2⌉, j < ⌈m / 2⌉

where r is the mask's radius and the edges reflect: row −1 is row 1.
"""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.special import comb
from sklearn.utils import check_array

from mastaba.columns.cells import NUMBER
from mastaba.columns.labels import encode_labels
from mastaba.columns.plan import ColumnPlan
from mastaba.engine.arrays import Array, dense
from mastaba.engine.jit import compiled
from mastaba.engine.threads import checkpoint, thread_count, thread_map
from mastaba.errors import InputError
from mastaba.estimators.base import seed_of

LARGEST_MASK = 99
MOST_LEVELS = 32  # by then any table is one cell per class
_BLOCK_CELLS = 1 << 16


class Source(NamedTuple):
    """A table that is read a few rows at a time, with its columns reordered and their signs flipped."""

    read: Callable[[Array], Array]
    order: Array
    signs: Array  # of the columns in their new order

    @classmethod
    def of(cls, matrix: Array) -> "Source":
        return cls(matrix.__getitem__, np.arange(matrix.shape[1]), np.ones(matrix.shape[1]))


def reduce(
    X: Any, y: Any = None, *, size: int = 3, mask: Any = "random", levels: int = 1, random_state: Any = 0
) -> Any:
    """A smoothed copy of `X` with half its rows and half its columns, `levels` times over.

    With `y`, rows are blended within their class only, and the result is `(X, y)`, class by class. Reduce
    training rows only: a blended row gives its label away. `mask` is "random", "binomial" or an odd × odd
    array, which is used as it is.
    """
    matrix = _numbers(X)
    weights = make_mask(mask, size, seed_of(random_state)) if isinstance(mask, str) else check_array(mask)
    _require_odd(len(weights))
    if weights.shape[0] != weights.shape[1]:
        raise InputError(f"The mask must be square, but its shape is {weights.shape}.")
    if not isinstance(levels, Integral) or not 1 <= levels <= MOST_LEVELS:
        raise InputError(f"levels must be a whole number from 1 to {MOST_LEVELS}, not {levels!r}.")
    classes, codes = encode_labels(np.zeros(len(matrix)) if y is None else y, len(matrix))
    groups = by_class(codes)
    reduced, codes = reduce_groups(Source.of(matrix), groups, dense(weights), levels, thread_count(None))
    return reduced if y is None else (reduced, classes[codes])


def make_mask(kind: str, size: int, seed: int) -> Array:
    """Weights that sum to 1."""
    _require_odd(size)
    if kind == "random":
        mask = np.random.default_rng(seed).random((size, size))
    elif kind == "binomial":
        side = comb(size - 1, np.arange(size))
        mask = np.outer(side, side)
    else:
        raise InputError(f"The mask must be 'random' or 'binomial', not {kind!r}.")
    return mask / mask.sum()


def by_class(codes: Array) -> list[Array]:
    """The rows of each class, in their order."""
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])


def reduce_groups(
    source: Source, groups: Sequence[Array], mask: Array, levels: int, threads: int
) -> tuple[Array, Array]:
    """Each group of rows, reduced by itself. Returns the new rows and the group of each."""
    for _ in range(levels):
        codes = np.repeat(np.arange(len(groups)), [_half(len(rows)) for rows in groups])
        reduced = _reduce_once(source, groups, mask, threads)
        source, groups = Source.of(reduced), by_class(codes)
    return reduced, codes


def unfold(weights: Array, source: Source, mask: Array, levels: int) -> Array:
    """Weights for the source's own columns that score a lone row as `weights` score its reduced copy.

    A lone row is its own neighbour, so it meets the mask summed over its rows.
    """
    widths = [len(source.order)]
    for _ in range(levels - 1):
        widths.append(_half(widths[-1]))
    for width in reversed(widths):
        columns, wider = _reach(np.arange(width), len(mask)), np.zeros((width, weights.shape[1]))
        for offset, share in enumerate(mask.sum(0)):
            np.add.at(wider, columns[offset::2][: len(weights)], share * weights)
        weights = wider
    return (weights * source.signs[:, None])[np.argsort(source.order)]


def _numbers(table: Any) -> Array:
    plan, values = ColumnPlan.learn(table)
    for column in plan.columns:
        if column.kind != NUMBER:
            raise InputError(f"Column {column.name!r} does not hold numbers. Encode it before you reduce.")
    matrix = dense(values)
    for row, place in np.argwhere(np.isnan(matrix))[:1]:
        raise InputError(f"Column {plan.names[place]!r} has a gap in row {row}. Fill it before you reduce.")
    return matrix


def _require_odd(size: Any) -> None:
    if isinstance(size, bool) or not isinstance(size, Integral) or not 1 <= int(size) <= LARGEST_MASK:
        raise InputError(f"The mask's size must be a whole number from 1 to {LARGEST_MASK}, not {size!r}.")
    if size % 2 == 0:
        raise InputError(f"The mask's size must be odd, so that it has a centre, but it is {size}.")


def _half(length: int) -> int:
    return (length + 1) // 2


def _reach(items: Array, size: int) -> Array:
    """`items` with the reflected ends that a mask of this size reaches."""
    period = max(1, 2 * len(items) - 2)
    places = np.arange(-(size // 2), len(items) + size // 2) % period
    return items[np.minimum(places, period - places)]


def _reduce_once(source: Source, groups: Sequence[Array], mask: Array, threads: int) -> Array:
    size, width = len(mask), len(source.order)
    columns, signs = _reach(source.order, size), _reach(source.signs, size)
    out = np.zeros((sum(_half(len(rows)) for rows in groups), _half(width)))
    step = max(4 * size, _BLOCK_CELLS // width)  # neighbouring blocks read size − 2 rows twice
    blocks, done = [], 0
    for rows in groups:
        reached, own = _reach(rows, size), out[done : done + _half(len(rows))]
        for start in range(0, len(own), step):
            part = own[start : start + step]
            blocks.append((reached[2 * start : 2 * (start + len(part) - 1) + size], part))
        done += len(own)

    def blend(block: tuple[Array, Array]) -> None:
        checkpoint()
        _blend(dense(source.read(block[0])), columns, signs, mask, block[1])

    thread_map(blend, blocks, threads)
    return out


@compiled
def _blend(rows: Array, columns: Array, signs: Array, mask: Array, out: Array) -> None:
    """Each row is split into its even and odd columns, so that the sums run over neighbouring cells."""
    size, width = len(mask), out.shape[1]
    halves = np.empty((2, (len(columns) + 1) // 2))
    for row in range(len(rows)):
        for at in range(len(columns)):
            halves[at & 1, at >> 1] = rows[row, np.uint64(columns[at])] * signs[at]
        for target in range(max(0, (row - size + 2) // 2), min(len(out), row // 2 + 1)):
            sums = out[target]
            for offset in range(size):
                weight, cells = mask[row - 2 * target, offset], halves[offset & 1, offset >> 1 :]
                for column in range(width):
                    sums[column] += weight * cells[column]
