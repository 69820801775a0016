"""Finds pairs of columns that explain, together, what the polygons miss.

Such columns may show nothing alone, and tuning would drop them before it noticed.
"""

import numpy as np

from mastaba.engine.arrays import Array, Matrix
from mastaba.engine.jit import compiled
from mastaba.stages.standard import each_column

_BINS = 8
_MOST_COLUMNS, _MOST_ROWS, _WORK = 100, 20_000, 8e6
_CHANCE = 4.5  # standard deviations of χ², for the largest of thousands of pairs


def pair_effects(values: Matrix, rows: Array, misses: Array, spreads: Array) -> Array:
    """Per column, its largest joint effect beyond chance on the `misses` of `rows`, in the scores' unit."""
    columns = np.argsort(-spreads, kind="stable")[:_MOST_COLUMNS]
    count = min(len(rows), _MOST_ROWS, int(2 * _WORK / len(columns) ** 2))
    worst = misses[:count, misses[:count].var(0).argmax()]
    bins = np.array([_binned(cells) for cells in each_column(values[rows[:count]][:, columns])], np.uint8)
    effects = np.zeros(len(spreads))
    effects[columns] = np.sqrt(_excess(bins, worst - worst.mean()) / count) * worst.std()
    return effects


def _binned(cells: Array) -> Array:
    return np.searchsorted(np.sort(cells)[np.arange(1, _BINS) * len(cells) // _BINS], cells)


@compiled
def _excess(bins: Array, misses: Array) -> Array:
    largest, sums = np.zeros(len(bins)), np.empty((_BINS * _BINS, 2))
    for first in range(len(bins)):
        for second in range(first):
            sums[:] = 0
            for row in range(len(misses)):
                square = np.uint32(bins[first, row] * _BINS + bins[second, row])
                sums[square, 0] += misses[row]
                sums[square, 1] += misses[row] ** 2
            chi_squared = used = 0.0
            for at in range(len(sums)):
                if sums[at, 1] > 0:
                    chi_squared, used = chi_squared + sums[at, 0] ** 2 / sums[at, 1], used + 1
            excess = chi_squared - used - _CHANCE * np.sqrt(2 * used)
            largest[first], largest[second] = max(largest[first], excess), max(largest[second], excess)
    return largest
