"""Support vectors and their weights."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from mastaba.engine.arrays import Array, Matrix, dense
from mastaba.engine.jit import compiled
from mastaba.engine.kernels import SINGLE_ROUNDING, Source, error_growth, suits_single
from mastaba.engine.points import KINDS, Formula, Points, kernel_block, kernel_sum
from mastaba.stages.base import Record, require, require_array

_FEW_ROWS = 8  # fewer rows would leave most lanes empty, so the vectors take the lanes instead
_MANY_TARGETS = 16  # enough to vectorise along
_MOST_DEGREE = 10_000
_KINDS = set(KINDS) - {"manhattan"}  # only cells have that one


@dataclass(frozen=True)
class Vectors(Record):
    """Rows to compare others with: an array of floats, or a canonical CSR matrix."""

    matrix: Any
    kind: str
    gamma: float
    coef0: float = 0.0
    degree: int = 1

    @cached_property
    def formula(self) -> Formula:
        return Formula(self.kind, self.gamma, self.coef0, self.degree)

    @cached_property
    def _source(self) -> Source:
        return Source(self.matrix, self.formula)

    def sums(self, features: Matrix, weights: Array, groups: Array, dtype: Any, threads: int) -> Array:
        """K(features, vectors) @ weights, as (rows, groups, targets). `groups` holds the groups' edges."""
        return self._sums(self._source.points_of(features, dtype), weights, groups, threads)

    def rough_sums(
        self, features: Matrix, weights: Array, groups: Array, threads: int
    ) -> tuple[Array, Array] | None:
        """`sums` in float32 where that suits, with each row's error per unit of the weights' norm."""
        vectors = self._source.points(np.float32)
        if not suits_single(self.formula, vectors):
            return None
        rows = self._source.points_of(features, np.float32)
        reach = np.maximum(rows.half_norms, self._typical_half_norm)
        return self._sums(rows, weights, groups, threads), SINGLE_ROUNDING * error_growth(self.formula, reach)

    @cached_property
    def _typical_half_norm(self) -> float:
        return float(np.sqrt(np.mean(self._source.points(np.float32).half_norms.astype(float) ** 2)))

    def _sums(self, rows: Points, weights: Array, groups: Array, threads: int) -> Array:
        vectors = self._source.points(rows.dtype.type)
        sums = np.zeros((rows.count, len(groups) - 1, weights.shape[1]))
        if rows.count >= _FEW_ROWS:
            for group, (start, stop) in enumerate(pairwise(groups)):
                own = np.arange(start, stop)
                sums[:, group] = kernel_sum(
                    self.formula, rows, rows.every, vectors, own, weights[start:stop], threads
                )
        elif vectors.count:
            if vectors.sparse:  # to lay those on their side would be most of the work
                turned = kernel_block(self.formula, rows, rows.every, vectors, vectors.every, threads)
                block = dense(turned[:, : rows.count].T, turned.dtype)
            else:
                block = kernel_block(self.formula, vectors, vectors.every, rows, rows.every, threads)
            _add_groups(block, dense(weights), dense(groups, np.int64), sums)
        return sums

    def check(self, features: int) -> int:
        """The number of vectors."""
        matrix = self.matrix
        require(self.kind in _KINDS and 0 <= self.degree <= _MOST_DEGREE, "the kernel is unknown")
        require(0 <= self.gamma < np.inf and np.isfinite(self.coef0), "the kernel's settings are not finite")
        if sp.issparse(matrix):
            require(matrix.format == "csr" and matrix.dtype == np.float64, "the vectors have the wrong type")
            matrix.check_format(full_check=True)
            require(matrix.has_canonical_format and np.isfinite(matrix.data).all(), "the vectors are damaged")
            require(matrix.shape[1] == features, "the vectors have the wrong width")
        else:
            single = getattr(matrix, "dtype", None) == np.float32
            require_array("the vectors", matrix, np.float32 if single else np.float64, None, features)
        return int(matrix.shape[0])


@compiled
def _add_groups(block: Array, weights: Array, groups: Array, sums: Array) -> None:
    for row in range(len(block)):
        for group in range(len(groups) - 1):
            own = range(np.uint64(groups[group]), np.uint64(groups[group + 1]))
            if weights.shape[1] >= _MANY_TARGETS:
                for vector in own:
                    value = block[row, vector]
                    for target in range(weights.shape[1]):
                        sums[row, group, target] += value * weights[vector, target]
                continue
            for target in range(weights.shape[1]):
                total = 0.0
                for vector in own:
                    total += block[row, vector] * weights[vector, target]
                sums[row, group, target] = total
