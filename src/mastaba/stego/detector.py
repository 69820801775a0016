"""The fitted model: PFW profiles of clean and embedded photos, and how far clean estimates stray."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from mastaba.engine.arrays import Array
from mastaba.engine.threads import spans
from mastaba.estimators.pfw import PFWClassifier
from mastaba.stages.base import Widths, require
from mastaba.stages.profiles import Profiles
from mastaba.stego.measures import Measures
from mastaba.stego.payload import Message

VERDICTS = ("clean", "1-bit", "2-bit")  # by the number of bits replaced
UNSUPPORTED = "unsupported"

_FEATURES = 9
_VOTES = np.repeat(range(_FEATURES), (3, 2, 1) * 3)  # a message shows most in the nearest zone
_MOST_SETS, _LEAST_EXAMPLES = 3, 150  # a set of profiles rests on six photos or more
_DRIFTS = (0.003, 0.01)  # the limits keep a few odd photos from making a model jumpy or blind
_USUAL_THRESHOLD = 0.025  # midway between clean and the 5% payload that must be found
_LARGEST_ERROR = 0.15  # beyond it, even a full image is under seven deviations from a clean one


@dataclass(frozen=True)
class Finding:
    """What a scan says of one image. docs/steganalysis.md explains each field."""

    path: str | None
    verdict: str
    payload: float | None = None
    degrees: dict[str, float] | None = None
    sequential: bool | None = None
    threshold: float | None = None
    reason: str | None = None


class Example(NamedTuple):
    bits: int  # replaced in every sample; 0 is clean
    measures: Measures


class StegoDetector(BaseEstimator):
    """Made by `mastaba.stego.train`.

    Attributes
    ----------
    classes_ : the verdicts.
    profiles_ : for "grey" and "colour" images, up to three sets of PFW profiles, from rough images to calm
        ones. A set has a row per verdict, over the logs of the nine features. Grey and calm images have far
        more identical neighbours, so one set for all would be too wide to tell the verdicts apart.
        "colour" is missing if every photo was grey.
    cuts_ : for each of those, the values of `Similarity.calm` at which the next set takes over.
    drift_ : the standard deviation of clean photos' payload estimates, beyond what their noise explains.
    n_photos_ : how many photos it has seen.
    """

    classes_: Array
    profiles_: dict[str, list[Profiles]]
    cuts_: dict[str, list[float]]
    drift_: float
    n_photos_: int

    def fit(self, photos: Sequence[Sequence[Example]]) -> Self:
        examples = sorted(chain(*photos), key=lambda example: example.measures.similarity.calm())
        self.classes_, self.profiles_, self.cuts_ = np.array(VERDICTS), {}, {}
        for kind in sorted({_kind(example.measures) for example in examples}):
            alike = [example for example in examples if _kind(example.measures) == kind]
            parts = [
                alike[span] for span in spans(len(alike), min(len(alike) // _LEAST_EXAMPLES, _MOST_SETS))
            ]
            self.profiles_[kind] = [_profiles(part) for part in parts]
            self.cuts_[kind] = [part[0].measures.similarity.calm() for part in parts[1:]]
        clean = [measures.message for bits, measures in examples if not bits and measures.message]
        squares = np.square([(one.payload, one.error) for one in clean]).clip(max=_USUAL_THRESHOLD**2)
        excess = float(np.mean(squares[:, 0] - squares[:, 1]))
        self.drift_, self.n_photos_ = float(np.clip(np.sqrt(max(excess, 0)), *_DRIFTS)), len(photos)
        return self

    def judge(self, measures: Measures, path: str | None = None) -> Finding:
        """By the payload estimate, or by the paper's method alone if `measures` has none."""
        kind, row, profiles, degrees = _kind(measures), measures.similarity.logs()[None, _VOTES], None, None
        if kind in self.profiles_:
            profiles = _voting(
                self.profiles_[kind][bisect_left(self.cuts_[kind], measures.similarity.calm())]
            )
            degrees = dict(zip(VERDICTS, profiles.degrees(row, 1)[0].tolist(), strict=True))
        if message := measures.message:
            if message.error > _LARGEST_ERROR:
                reason = "It is too noisy for its size: a message would not stand out."
                return Finding(path, UNSUPPORTED, degrees=degrees, reason=reason)
            threshold = self._threshold(message)
            if message.sequential or message.payload > threshold:
                sequential = message.sequential
                return Finding(path, VERDICTS[message.bits], message.payload, degrees, sequential, threshold)
            return Finding(path, VERDICTS[0], 0.0, degrees, threshold=threshold)
        if profiles is None:
            return Finding(
                path, UNSUPPORTED, reason="It is in colour, and the model has seen only grey photos."
            )
        bits = int(profiles.ranks(row, 1).argmax())
        return Finding(path, VERDICTS[bits], float(bits > 0), degrees)

    def check(self) -> None:
        """Raises ValueError unless the fitted parts fit together. `load` calls it."""
        require(_DRIFTS[0] <= self.drift_ <= _DRIFTS[1] and self.n_photos_ > 0, "a number is out of range")
        for kind, sets in self.profiles_.items():
            require(len(sets) == len(self.cuts_[kind]) + 1, "its profiles and their cuts differ")
            for profiles in sets:
                profiles.check(Widths(_FEATURES, _FEATURES))
                require(len(profiles.means) == len(VERDICTS), "its profiles are not of the three verdicts")

    def _threshold(self, message: Message) -> float:
        """Lower than usual where the image is calm, and higher where its noise would raise false alarms."""
        if message.sequential:
            return message.error
        # Two deviations while a 5% payload is still in reach, and three once it is not.
        lowest = message.error * np.interp(message.error, (0.015, 0.04), (2, 3))
        return float(np.clip(_USUAL_THRESHOLD, lowest, 4 * np.hypot(message.error, self.drift_)))


def _kind(measures: Measures) -> str:
    return "grey" if measures.grey else "colour"


def _voting(profiles: Profiles) -> Profiles:
    """With each feature repeated, so that the mean degree is a weighted one."""
    names = ("means", "deviations", "lows", "highs")
    return replace(profiles, **{name: getattr(profiles, name).take(_VOTES, 1) for name in names})


def _profiles(examples: list[Example]) -> Profiles:
    """The classifier's profiles alone. Its tallies, which only refitting needs, would triple the file."""
    logs = np.array([example.measures.similarity.logs() for example in examples])
    profiles = PFWClassifier().fit(logs, [example.bits for example in examples]).stages_[0]
    assert isinstance(profiles, Profiles)
    return profiles
