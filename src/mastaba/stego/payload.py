"""From the residuals' sums to the likeliest message: how many bits deep, how long, and how sure."""

from typing import NamedTuple

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.stego.histograms import Estimate, payload_in_gaps, payload_limits
from mastaba.stego.residuals import B0, B0_OF_TWO, B1, DOUBT, S0, S1, SQUARE0, SQUARE1, WEIGHT, Sums

_COUNTED_SAMPLES = 1 << 20
_PLAINLY = 5.0  # deviations. Hundreds of places for a message's end are tried, so three would not do
_LEAST_EVIDENCE = 3.0  # a run with less could never be that plain
_LINE_DRIFT = 0.2  # how far the scene alone can move the estimate of a single row or column
_CHANNEL_DRIFT = 0.005  # the same, for a whole channel
_MIDWAY = 0.45  # between a clean line's s and a full one's, which is 1 for random bits and 0.7 for text
_LEEWAY = 0.15  # how far a full area's sums may stray, beyond their noise
_MOST_TEXT_BIAS = 0.5  # English has b near 0.3
_LARGEST_DRIFT = 0.25  # no cover explains more, so a histogram that disagrees by this much is overruled
_PLAIN_PAYLOAD = 0.06  # more than uneven levels give a clean photo in both planes
_GAP_LEAD = 0.15  # gaps may raise an estimate by this much. Beyond it they were partly filled in the cover


class Message(NamedTuple):
    bits: int
    payload: float  # a clean image's may fall below 0
    error: float  # one standard deviation of the payload, from the image's noise
    sequential: bool = False


def likeliest_message(pixels: Array, sums: Sums) -> Message:
    """What the image holds, if it holds anything. Only a sequential message is already known to be real."""
    totals, channels = sums.rows.sum(2), pixels.shape[2]
    if message := _sequential(pixels, sums, slice(None)):
        return message
    # Some tools fill one channel only, or one after another.
    singles = [_sequential(pixels, sums, slice(at, at + 1)) for at in range(channels) if channels > 1]
    if found := [single for single in singles if single]:
        full = sum(_is_replaced(pixels[..., at], totals[:, at]) for at in range(channels) if not singles[at])
        return found[0]._replace(payload=(full + sum(single.payload for single in found)) / channels)
    return _scattered(totals, sums.histograms)


def _scattered(totals: Array, histograms: Array) -> Message:
    """`totals` has a column per channel."""
    lower = [_estimate(channel, S0, SQUARE0, B0) for channel in totals.T]
    upper = [_estimate(channel, S1, SQUARE1, B1) for channel in totals.T]
    bits, estimate = 1, _pooled([_checked(*pair, 1) for pair in zip(lower, histograms, strict=True)])
    if _pooled(upper).payload > max(estimate.payload, _PLAIN_PAYLOAD / 2) / 2:
        lower = [_estimate(channel, S0, SQUARE0, B0_OF_TWO) for channel in totals.T]
        both = [_pooled(list(pair)) for pair in zip(lower, upper, strict=True)]
        deeper = _pooled([_checked(*pair, 2) for pair in zip(both, histograms, strict=True)])
        # Uneven levels bias the upper plane most, so a faint message must show in the lower one too.
        ceiling = np.inf if deeper.payload > _PLAIN_PAYLOAD else 2 * estimate.payload + estimate.error
        if estimate.payload / 2 < deeper.payload < ceiling:
            bits, estimate = 2, deeper
    if estimate.payload > 1 - _LEEWAY - estimate.error and _is_full(totals.sum(1), bits):
        return Message(bits, 1.0, estimate.error)
    return Message(bits, min(estimate.payload, 1.0), estimate.error)


def _estimate(sums: Array, s_at: int, square_at: int, b_at: int) -> Estimate:
    """The WS estimate, freed of the neighbours' bias.

    With q = 1 − payload, the part of s that pairs a bit with the higher bits shrinks as q, and b, which
    pairs two replaced bits, as q². In the cover s = 0, so q² + (s + b − 1)·q − b = 0.
    """
    s, b = sums[s_at] / sums[WEIGHT], sums[b_at] / sums[WEIGHT]
    half = (1 - s - b) / 2
    payload = 1 - half - np.sqrt(max(half**2 + b, 0))
    error = np.sqrt(sums[square_at] + sums[DOUBT] ** 2) / sums[WEIGHT] / (1 + max(b, 0))
    return Estimate(float(payload), float(error))


def _checked(estimate: Estimate, histogram: Array, bits: int) -> Estimate:
    """Uneven levels bias the residuals, and they are just what makes a histogram exact."""
    gaps, slack = payload_in_gaps(histogram, bits), _PLAINLY * estimate.error
    if gaps and -_LARGEST_DRIFT - slack < gaps.payload - max(estimate.payload, 0) < _GAP_LEAD + slack:
        estimate = gaps
    limit, firm_limit = payload_limits(histogram, bits)
    if estimate.payload > limit + _LARGEST_DRIFT + slack:  # a message may have spared a frame or a caption
        limit = firm_limit
    if limit < min(estimate.payload, 1):
        return Estimate(limit, min(estimate.error, limit))
    return estimate


def _pooled(estimates: list[Estimate]) -> Estimate:
    """Each counts by its precision, unless they plainly differ, as with a message in the blue alone."""
    payloads, errors = np.array(estimates).T
    weights = 1 / (errors**2 + _CHANNEL_DRIFT**2)
    middle = np.average(payloads, weights=weights)
    if (abs(payloads - middle) > _PLAINLY / np.sqrt(weights)).any():
        weights = np.ones(len(payloads))
    weights /= weights.sum()
    return Estimate(float(weights @ payloads), float(np.linalg.norm(weights * errors)))


def _is_full(sums: Array, bits: int) -> bool:
    """Where every bit is replaced, s is 1 whatever the cover."""
    planes = ((S0, SQUARE0), (S1, SQUARE1))[:bits]
    return all(sums[s] > sums[WEIGHT] - 3 * np.sqrt(sums[square]) for s, square in planes)


def _is_replaced(samples: Array, sums: Array) -> bool:
    """Whether all of an area's lowest bits were replaced. Then they ignore the higher bits, so s + b = 1.

    Random bits ignore each other too, and have b = 0. Plain text repeats every eight bits, and does not.
    Nor does a smooth sky, which can also give s + b = 1, but only while it stays on one pair of levels.
    """
    s, b, noise = np.array([sums[S0], sums[B0], 3 * np.sqrt(sums[SQUARE0])]) / sums[WEIGHT]
    if abs(s + b - 1) > _LEEWAY + noise or abs(b) > _MOST_TEXT_BIAS:
        return False
    for plane in np.atleast_3d(samples[:: 1 + samples.size // _COUNTED_SAMPLES]).T:
        histogram = np.bincount(plane.ravel(), minlength=256)
        lingers = histogram.reshape(-1, 2).sum(1).max() > plane.size / 2
        if payload_limits(histogram, 1)[0] < 0.5 or (lingers and abs(b) > _LEEWAY):
            return False
    return True


def _sequential(pixels: Array, sums: Sums, channels: slice) -> Message | None:
    """A message that fills every sample from one side onwards: the top, the bottom, the left or the right."""
    image = pixels[..., channels]
    rows, columns = sums.rows[:, channels].sum(1), sums.columns[:, channels].sum(1)
    sides = ((image, rows), (image.swapaxes(0, 1), columns))
    runs = []
    for samples, lines in sides:
        shares = lines[[S0, S1]] / lines[WEIGHT]
        precisions = 1 / (lines[[SQUARE0, SQUARE1]] / lines[WEIGHT] ** 2 + _LINE_DRIFT**2)
        votes = (shares.clip(-1, 2) - _MIDWAY) * precisions  # the log likelihood of a full line, per plane
        for step in (1, -1):
            evidence = votes[:, ::step].cumsum(1)
            if (most := evidence[0].max()) > _LEAST_EVIDENCE:
                message = _run(samples[::step], lines[:, ::step], evidence, precisions[0, ::step])
                runs += [(most, message)] if message else []
    return max(runs)[1] if runs else None


def _recurs(lines: Array, length: int) -> bool:
    """Whether later runs are as biased as the first, both ways, as in a dithered gradient."""
    totals = lines[[WEIGHT, S0, SQUARE0], length:].cumsum(1)
    weights, s, squares = totals[:, length:] - totals[:, :-length]
    bar = _MIDWAY * weights + _PLAINLY * np.sqrt(squares)
    return bool((s > bar).any() and (s < -bar).any())


def _run(samples: Array, lines: Array, evidence: Array, precisions: Array) -> Message | None:
    """The message that ends where the running `evidence` peaks, if that change point stands up."""
    bits = 2 if evidence[1, evidence[0].argmax()] > 0 else 1
    end = int(evidence[:bits].sum(0).argmax()) + 1
    if end == len(samples):
        return None
    even = lines * (precisions / lines[WEIGHT])  # so that a few very calm lines do not outvote the rest
    even[[SQUARE0, SQUARE1]] *= precisions / lines[WEIGHT]
    head, tail = even[:, :end].sum(1), even[:, end:].sum(1)
    inside, outside = _estimate(head, S0, SQUARE0, B0), _estimate(tail, S0, SQUARE0, B0)
    plain = inside.payload - max(outside.payload, 0) > _PLAINLY * np.hypot(inside.error, outside.error)
    whole = slice(max(end - 1, 1))  # the last line may be part full
    ends = outside.payload < _LINE_DRIFT + 3 * outside.error
    if not (plain and ends and _is_replaced(samples[whole], even[:, whole].sum(1))) or _recurs(even, end):
        return None
    last = lines[:, end - 1 : end + 1]
    filled = end - 1 + np.clip((last[[S0, S1][:bits]] / last[WEIGHT]).mean(0).sum(), 0.5, 1.5)
    return Message(bits, float(filled / len(samples)), 0.5 / len(samples), True)
