"""The penalty on one target's polygons, and how it picks its own strength.

A number's polygon is a straight line plus a random walk: its penalty is μ · slope² + λ · Σ link · rise².
A category's is λ · Σ height². Each column gets the λ, and all together the μ, under which the present
residuals are likeliest (MacKay's evidence). A column's own block of the Hessian is tridiagonal with one
border, for the slope, so both the evidence and the preconditioner take time linear in its knots.
"""

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.hats import Hats
from mastaba.engine.jit import compiled
from mastaba.engine.primal import Descent

_STRENGTHS = np.append(0.02 * 3.0 ** np.arange(15), 1e8)  # for λ and μ, in rows; the last leaves nothing
_FREE = 1e-3  # the ridge on what is meant to have none
_LEAST_NOISE = 1e-3
_SEPARATED = 0.2  # a mean slack below this means that the classes are all but apart
# A head start for stiff polygons: among hundreds of noise columns, some always look bent.
_DOUBT = np.minimum(np.log(_STRENGTHS), 8) / 4
_LANES = len(_STRENGTHS)
_INVERSE, _ALONG, _WANT, _FIT, _STIFFNESS, _SIGNAL, _VOLUME = range(0, 7 * _LANES, _LANES)


class Smoother:
    """A `Design` for the primal solver."""

    def __init__(self, hats: Hats, threads: int) -> None:
        self.hats, self.threads = hats, threads
        self.links, self.ridges = np.zeros(hats.size), np.zeros(hats.size)

    def scores(self, weights: Array) -> Array:
        return self.hats.scores(weights, self.threads)

    def pull(self, residuals: Array) -> Array:
        return self.hats.pull(residuals, self.threads)

    def penalty(self, weights: Array) -> Array:
        return _penalty(weights, self.links, self.ridges)

    def precondition(self, gradient: Array) -> Array:
        return _solve(gradient, self.hats.starts, self.hats.line, self.masses, self.factors)

    def adapt(self, descent: Descent) -> None:
        """Fits the penalty and the preconditioner to where the descent stands."""
        hats, residuals = self.hats, descent.residuals
        count, first, second = hats.moments(_supporting_costs(descent), self.threads, 3).T
        beside = first - second  # with `diagonal`, each column's block of the loss's Hessian
        diagonal = count - first - beside
        diagonal[1:] += second[:-1]
        np.maximum(diagonal, 0, out=diagonal)
        self.masses = _times(diagonal, beside, np.ones(hats.size))
        self.masses[-1] += _FREE
        border = _times(diagonal, beside, hats.line)
        wanted = _times(diagonal, beside, hats.heights(descent.weights)) + self.pull(residuals)
        # The mean slack counts the penalty too, so unlike the mean square it holds up under overfitting.
        slack = residuals @ descent.targets / self.masses[-1]
        noise = max(slack * (residuals @ residuals) / (descent.loss or 1), _LEAST_NOISE)
        layout = hats.starts, hats.ordered, hats.line, hats.links
        self._choose(*_evidence(*layout, diagonal, beside, border, wanted, noise))
        diagonal += self.ridges + self.links
        diagonal[1:] += self.links[:-1]
        self.factors = _factor(hats.starts, hats.line, diagonal, beside - self.links, border)

    def _choose(self, evidence: Array, stiffness: Array, signal: Array) -> None:
        hats = self.hats
        slope_ridges = np.where(hats.ordered, _STRENGTHS[:, None], _FREE)  # a category's slope is its level
        ridges = slope_ridges[:, :, None]
        evidence = evidence + _DOUBT + signal / (stiffness + ridges) - np.log(1 + stiffness / ridges)
        pooled = evidence.max(2).sum(1).argmax()
        lengths = np.diff(hats.starts)
        strengths = np.repeat(_STRENGTHS[evidence[pooled].argmax(1)], lengths)
        self.links[:-1] = strengths * hats.links[:-1]
        self.ridges[:-1] = np.where(np.repeat(hats.ordered, lengths), _FREE, strengths)
        self.ridges[hats.starts[1:] - 1] = slope_ridges[pooled]


def _supporting_costs(descent: Descent) -> Array:
    """The costs of the rows that hold the polygons in place.

    Once the classes are apart, a whole class can lie just past the margin. Were those rows left out, the
    column that separates them would look useless, and be flattened.
    """
    active = descent.active_costs()
    reach = 1 - descent.residuals @ descent.targets / (active.sum() or 1) / _SEPARATED
    return descent.costs * (descent.scores * descent.targets < 1 + reach) if reach > 0 else active


@compiled
def _times(diagonal: Array, beside: Array, vector: Array) -> Array:
    product = diagonal * vector
    for slot in range(len(vector) - 1):
        product[slot] += beside[slot] * vector[slot + 1]
        product[slot + 1] += beside[slot] * vector[slot]
    return product


@compiled
def _penalty(weights: Array, links: Array, ridges: Array) -> Array:
    product, last = np.zeros(len(weights)), 0.0
    for slot in range(len(weights) - 1):
        tension = links[slot] * (weights[slot + 1] - weights[slot])
        product[slot], last = ridges[slot] * weights[slot] + last - tension, tension
    return product


@compiled
def _evidence(
    starts: Array,
    ordered: Array,
    line: Array,
    links: Array,
    diagonal: Array,
    beside: Array,
    border: Array,
    wanted: Array,
    noise: float,
) -> Array:
    """Per column and λ: twice the log evidence with no slope, and the slope's curvature and signal."""
    out = np.zeros((3, len(ordered), _LANES))
    state = np.empty(7 * _LANES)  # one LDLᵀ per λ, side by side at fixed distances, so that they vectorise
    for column in range(len(ordered)):
        start, stop = starts[column], starts[column + 1] - 1 - ordered[column]
        state[:] = 0
        state[_VOLUME:] = 1
        ridge, free = (0.0, _FREE) if ordered[column] else (1.0, 0.0)
        for slot in range(start, stop):
            left, left_link = (beside[slot - 1], links[slot - 1]) if slot > start else (0.0, 0.0)
            own, tied = diagonal[slot] + free, ridge + links[slot] + left_link
            tilt, edge, pull = line[slot], border[slot], wanted[slot]
            for at in range(_LANES):
                coupling = left - _STRENGTHS[at] * left_link
                share = coupling * state[_INVERSE + at]
                pivot = own + _STRENGTHS[at] * tied - share * coupling
                along, want = edge - share * state[_ALONG + at], pull - share * state[_WANT + at]
                inverse = 1 / pivot
                state[_INVERSE + at], state[_ALONG + at], state[_WANT + at] = inverse, along, want
                state[_FIT + at] += want * want * inverse
                state[_STIFFNESS + at] += tilt * edge - along * along * inverse
                state[_SIGNAL + at] += tilt * pull - along * want * inverse
                state[_VOLUME + at] *= pivot
            if slot % 16 == 0 or slot == stop - 1:  # before the product can overflow
                for at in range(_LANES):
                    out[0, column, at] -= np.log(state[_VOLUME + at])
                    state[_VOLUME + at] = 1
        for at in range(_LANES):
            rank = stop - start - ordered[column]
            out[0, column, at] += state[_FIT + at] / noise + rank * np.log(_STRENGTHS[at])
            out[1, column, at] = max(state[_STIFFNESS + at], 0.0)
            out[2, column, at] = state[_SIGNAL + at] ** 2 / noise
    return out


@compiled
def _factor(starts: Array, line: Array, diagonal: Array, beside: Array, border: Array) -> Array:
    """LDLᵀ. Per slot: L's entry for the slot before, 1 / D, and L's entry in the slope's row."""
    factors = np.zeros((len(line), 3))
    for column in range(len(starts) - 1):
        slope = starts[column + 1] - 1
        left = along = inverse = stiffness = 0.0
        for slot in range(starts[column], slope):
            share = left * inverse
            inverse, along = 1 / (diagonal[slot] - share * left), border[slot] - share * along
            factors[slot, 0], factors[slot, 1], factors[slot, 2] = share, inverse, along * inverse
            stiffness += line[slot] * border[slot] - along * along * inverse
            left = beside[slot]
        factors[slope, 1] = 1 / (max(stiffness, 0.0) + diagonal[slope])
    return factors


@compiled
def _solve(gradient: Array, starts: Array, line: Array, masses: Array, factors: Array) -> Array:
    """Each column's own Newton step, once the intercept has taken its part."""
    step = np.empty(len(gradient))
    step[-1] = level = gradient[-1] / masses[-1]
    for column in range(len(starts) - 1):
        slope = starts[column + 1] - 1
        tilt, carried = gradient[slope], 0.0
        for slot in range(starts[column], slope):
            step[slot] = carried = gradient[slot] - level * masses[slot] - factors[slot, 0] * carried
            tilt -= level * masses[slot] * line[slot] + factors[slot, 2] * carried
        step[slope] = tilt = tilt * factors[slope, 1]
        for slot in range(slope - 1, starts[column] - 1, -1):
            own = step[slot] * factors[slot, 1] - factors[slot, 2] * tilt
            step[slot] = own - factors[slot + 1, 0] * step[slot + 1]
    return step
