"""What a channel's histogram says about a scattered message.

Replacing k bits in a share p of the samples moves them evenly within groups of 2ᵏ levels. So every level
holds at least p / 2ᵏ of its group, and a level that the cover never used holds exactly that.
"""

from typing import NamedTuple

import numpy as np

from mastaba.engine.arrays import Array

_SURE = 3.0  # deviations of a count
_LEAST_GAPS = 3  # one thin level may be chance or clipping, but several that agree are gaps
_WITNESSES = np.array([0.05, 0.3])  # the shares of the samples behind a limit, and behind a firm one
_NEAR = 0.3  # of the dips this near the thinnest in payload, most must agree with it
_FULLEST_GAP = 0.6  # of its neighbours


class Estimate(NamedTuple):
    payload: float
    error: float  # one standard deviation


def payload_limits(histogram: Array, bits: int) -> list[float]:
    """The largest payload that the uneven groups allow, and a firmer limit. Flat areas make both tight."""
    groups = histogram.reshape(-1, 1 << bits)
    sizes = groups.sum(1)
    limits = _most(groups.min(1)) * (1 << bits) / np.maximum(sizes, 1)
    order = limits.argsort()
    return limits[order[sizes[order].cumsum().searchsorted(_WITNESSES * sizes.sum())]].tolist()


def payload_in_gaps(histogram: Array, bits: int) -> Estimate | None:
    """From the levels that a contrast stretch left empty. None if the histogram shows no such gaps."""
    counts, capacities = histogram[1:-1], histogram.reshape(-1, 1 << bits).mean(1).repeat(1 << bits)[1:-1]
    # A double gap has a full level on one side, and two levels away on the other.
    pairs = np.maximum(np.append(0, histogram), np.append(histogram, 0))
    dips = _most(counts) < np.minimum(_FULLEST_GAP * np.minimum(pairs[:-3], pairs[3:]), capacities)
    if dips.sum() < _LEAST_GAPS:
        return None
    counts, capacities = counts[dips], capacities[dips]
    payload = np.min(_most(counts) / capacities)
    for _ in range(3):  # from that limit down to the levels that agree with the thinnest
        gaps = counts <= payload * capacities + _SURE * np.sqrt(payload * capacities)
        if gaps.sum() < _LEAST_GAPS:
            return None
        payload = counts[gaps].sum() / capacities[gaps].sum()
    if gaps.sum() < np.sum(counts < (payload + _NEAR) * capacities) / 2:  # just the thinnest of uneven levels
        return None
    if capacities[gaps].sum() * (1 << bits) < _WITNESSES[0] * histogram.sum():
        return None
    return Estimate(float(payload), float(np.sqrt(counts[gaps].sum() + 1) / capacities[gaps].sum()))


def _most(counts: Array) -> Array:
    """The largest mean that could well have given each count."""
    return (np.sqrt(counts + 1) + _SURE / 2) ** 2
