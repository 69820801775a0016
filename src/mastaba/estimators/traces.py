"""What a TableModel keeps of its training rows: enough to explain a new row, and to know an old one."""

import numpy as np

from mastaba.engine.arrays import Array, Matrix
from mastaba.stages.standard import each_column
from mastaba.validation.splits import row_hashes

TYPICAL_SHARES = np.arange(0.1, 1, 0.2)
_TYPICAL_ROWS = 20_000
_FINGERPRINTS = 1000


def typical_values(values: Matrix) -> Array:
    """Five rows that stand for each column's spread, one column at a time. A gap counts as a value."""
    sample = values[:: -(-values.shape[0] // _TYPICAL_ROWS)]
    places = (TYPICAL_SHARES * sample.shape[0]).astype(int)
    return np.column_stack([np.sort(cells)[places] for cells in each_column(sample)])


def fingerprints(values: Matrix) -> Array:
    return row_hashes(values, seed=1 << 40)  # no split uses this seed, so no fold favours low hashes


def lowest_prints(*prints: Array) -> Array:
    return np.sort(np.concatenate(prints))[:_FINGERPRINTS].copy()
