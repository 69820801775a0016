"""The fitted model: PFW profiles of clean and embedded photos, and how far clean estimates stray."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from mastaba.engine.arrays import Array
from mastaba.estimators.pfw import PFWClassifier
from mastaba.stages.base import require
from mastaba.stego.measures import Measures
from mastaba.stego.payload import Message

VERDICTS = ("clean", "1-bit", "2-bit")  # by the number of bits replaced
UNSUPPORTED = "unsupported"

_FEATURES = 9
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
    colour_, grey_ : a PFWClassifier of the nine features, whose classes are the bits replaced.
        A grey pixel has far more identical neighbours. `colour_` is None if every photo was grey.
    drift_ : the standard deviation of clean photos' payload estimates, beyond what their noise explains.
    n_photos_ : how many photos it has seen.
    """

    classes_: Array
    colour_: PFWClassifier | None
    grey_: PFWClassifier
    drift_: float
    n_photos_: int

    def fit(self, photos: Sequence[Sequence[Example]]) -> Self:
        examples = [example for photo in photos for example in photo]
        colour = [example for example in examples if not example.measures.grey]
        self.classes_ = np.array(VERDICTS)
        self.colour_ = _profiles(colour) if colour else None
        self.grey_ = _profiles([example for example in examples if example.measures.grey])
        clean = [measures.message for bits, measures in examples if not bits and measures.message]
        squares = np.square([(one.payload, one.error) for one in clean]).clip(max=_USUAL_THRESHOLD**2)
        excess = float(np.mean(squares[:, 0] - squares[:, 1]))
        self.drift_, self.n_photos_ = float(np.clip(np.sqrt(max(excess, 0)), *_DRIFTS)), len(photos)
        return self

    def judge(self, measures: Measures, path: str | None = None) -> Finding:
        """By the payload estimate, or by the paper's method alone if `measures` has none."""
        profiles, row = self.grey_ if measures.grey else self.colour_, measures.features[None]
        degrees = None
        if profiles is not None:
            degrees = dict(zip(VERDICTS, profiles.membership_degrees(row)[0].tolist(), strict=True))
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
        bits = profiles.predict(row)[0]
        return Finding(path, VERDICTS[bits], float(bits > 0), degrees)

    def check(self) -> None:
        """Raises ValueError unless the fitted parts fit together. `load` calls it."""
        require(_DRIFTS[0] <= self.drift_ <= _DRIFTS[1] and self.n_photos_ > 0, "a number is out of range")
        for profiles in [self.grey_] if self.colour_ is None else [self.grey_, self.colour_]:
            profiles.check()
            fits = profiles.n_features_in_ == _FEATURES and profiles.classes_.dtype.kind == "i"
            require(fits and profiles.classes_.tolist() == [0, 1, 2], "its profiles are not of images")

    def _threshold(self, message: Message) -> float:
        """Lower than usual where the image is calm, and higher where its noise would raise false alarms."""
        if message.sequential:
            return message.error
        # Two deviations while a 5% payload is still in reach, and three once it is not.
        lowest = message.error * np.interp(message.error, (0.015, 0.04), (2, 3))
        return float(np.clip(_USUAL_THRESHOLD, lowest, 4 * np.hypot(message.error, self.drift_)))


def _profiles(examples: list[Example]) -> PFWClassifier:
    features: Array = np.array([example.measures.features for example in examples])
    return PFWClassifier().fit(features, np.array([example.bits for example in examples], np.int64))
