"""The multivariate Gaussian of each class, and how far apart the classes lie."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh, qr

from mastaba.engine.arrays import Array
from mastaba.engine.threads import checkpoint
from mastaba.stages.base import require_array

_MOST_DIMENSIONS = 128
_PAIR_BUDGET = 2e8  # pairs of classes × dimensions³, which is what the distances cost
_RIDGE = 1e-6  # of the mean variance: gives a singular covariance an inverse


@dataclass(frozen=True)
class ClassGaussians:
    """`distances` are Bhattacharyya's: two equally common classes overlap by at most ½·exp(−distance).

    A table that is too wide is first projected on the directions in which it varies most.
    """

    means: Array  # (classes, dimensions)
    covariances: Array  # (classes, dimensions, dimensions)
    distances: Array  # (classes, classes)

    @classmethod
    def fit(cls, rows: Array, codes: Array) -> "ClassGaussians":
        """Every class up to the last must have a row."""
        members = [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
        pairs = len(members) * (len(members) - 1) / 2
        dimensions = min(_MOST_DIMENSIONS, int((_PAIR_BUDGET / pairs) ** (1 / 3)))
        if rows.shape[1] > dimensions:
            rows = rows @ _main_directions(rows, members, dimensions)
        means = np.array([rows[own].mean(0) for own in members])
        offsets = rows - means[codes]
        covariances = np.array([offsets[own].T @ offsets[own] / len(own) for own in members])
        return cls(means, covariances, _bhattacharyya(means, covariances))

    def plane(self) -> tuple[Array, Array]:
        """The means and covariances in the two directions that best part the classes, for drawing."""
        width = self.means.shape[1]
        within = _invertible(self.means, self.covariances).mean(0)
        offsets = self.means - self.means.mean(0)
        # Two classes differ along one direction only. The small second term picks the widest other one.
        between = offsets.T @ offsets + _RIDGE * within @ within / np.trace(within)
        axes = np.zeros((width, 2))
        axes[:, : min(2, width)] = qr(eigh(between, within)[1][:, ::-1][:, :2], mode="economic")[0]
        axes *= np.where(offsets[-1] @ axes < 0, -1, 1)
        return offsets @ axes, axes.T @ self.covariances @ axes

    def check(self, classes: int) -> None:
        require_array("the class means", self.means, np.float64, classes, None)
        require_array("the covariances", self.covariances, np.float64, *self.means.shape, self.means.shape[1])
        require_array("the class distances", self.distances, np.float64, classes, classes)


def _main_directions(rows: Array, members: list[Array], count: int) -> Array:
    """An orthonormal basis: the class means, then random mixes of rows, which lean to the widest axes."""
    centre = rows.mean(0)
    means = np.array([rows[own].mean(0) - centre for own in members[: count // 2]])
    mixes = np.random.default_rng(0).normal(size=(count - len(means), len(rows)))
    mixes -= mixes.mean(1, keepdims=True)
    return qr(np.vstack([means, mixes @ rows]).T, mode="economic")[0]


def _invertible(means: Array, covariances: Array) -> Array:
    variance = np.einsum("cii->ci", covariances).mean() + means.var(0).mean()
    return covariances + _RIDGE * (variance or 1.0) * np.eye(means.shape[1])


def _bhattacharyya(means: Array, covariances: Array) -> Array:
    covariances = _invertible(means, covariances)
    own_volumes = np.linalg.slogdet(covariances)[1]
    distances = np.zeros((len(means), len(means)))
    for last in range(1, len(means)):
        checkpoint()
        mixed, gaps = (covariances[:last] + covariances[last]) / 2, means[:last] - means[last]
        apart = (gaps * np.linalg.solve(mixed, gaps[..., None])[..., 0]).sum(1)
        unlike = np.linalg.slogdet(mixed)[1] - (own_volumes[:last] + own_volumes[last]) / 2
        distances[last, :last] = apart / 8 + unlike / 2
    return distances + distances.T
