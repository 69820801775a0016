"""The PFW paper's Tables 4 and 6 and Figure 6, and the default detector on the same covers.

Each folder in `photos` is a collection. Its photos are judged by models fitted on the other collections.
"""

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measure import print_table
from PIL import Image, ImageDraw, ImageFont
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mastaba import SVC, InputError, PFWClassifier
from mastaba.engine.arrays import Array
from mastaba.engine.threads import thread_count, thread_map
from mastaba.stego import StegoDetector, embed
from mastaba.stego.detector import UNSUPPORTED, VERDICTS
from mastaba.stego.images import as_image, as_pixels, find_images, read_cover
from mastaba.stego.measures import colour_channels, measure
from mastaba.stego.similarity import PIXEL_CLASSES, REACH, ZONE_SIZES, neighbourhoods
from mastaba.stego.training import examples_of
from reproduction.stego_covers import PLAIN, covers_of

# In %, by pixel class, zone, and bits replaced.
_TABLE_4 = [
    [(62.05, 8.02, 1.13), (52.94, 6.90, 1.01), (50.71, 6.60, 0.98)],
    [(27.64, 3.86, 0.652), (16.04, 2.32, 0.465), (13.09, 1.90, 0.396)],
    [(4.60, 0.64, 0.11), (2.41, 0.33, 0.05), (1.9, 0.26, 0.04)],
]
_TABLE_6 = {
    "PFW": (69.042, 77.004, 98.635),
    "RBF": (70.293, 74.11, 89.942),
    "Linear": (43.021, 49.771, 57.21),
}
_CLASSIFIERS: dict[str, Callable[[], Any]] = {
    "PFW": PFWClassifier,
    "RBF": lambda: make_pipeline(SimpleImputer(), StandardScaler(), SVC()),
    "Linear": lambda: make_pipeline(SimpleImputer(), StandardScaler(), SVC(kernel="linear")),
}
_SHIPPED = "PFW, as `--method psw`"
_PARTIAL_RATES = (0.1, 0.25, 0.5, 0.75)
_PIXELS_PER_CLASS = 2000
_FREE_COLLECTION = "gb82"  # CC0, so a picture made from it binds nobody
_PANEL_WIDTH = 288


def run(photos: Path, out: Path) -> None:
    folders = sorted(path for path in photos.glob("*") if path.is_dir())
    if len(folders) < 2:
        raise InputError(f"{photos} needs two folders of clean photos or more, one per collection.")
    collection_of = {path: folder.name for folder in folders for path in find_images(folder)}
    examples = thread_map(lambda path: examples_of(_pixels(path)), collection_of, thread_count(None))
    tests = thread_map(lambda path: list(_measured_tests(path)), collection_of, thread_count(None))
    trials = pd.DataFrame([row for rows in tests for row in rows])
    trials["collection"] = trials["path"].map(collection_of)
    judged = []
    for name, held_out in trials.groupby("collection"):
        others = [one for one, home in zip(examples, collection_of.values(), strict=True) if home != name]
        judged.append(_judged(held_out, others))
    trials = pd.concat(judged)
    covers = (trials["bits"] == 0).sum()
    print(f"\n{covers} covers from {len(collection_of)} photos in {len(folders)} collections.")
    full = trials[trials["message"].isin(["none", "full"])]
    _table_4(full[full["kind"].isin(PLAIN)])
    _table_6(full)
    _default_tables(trials)
    _figure_6(collection_of, out / "smooth-pixels.png")


def _pixels(path: str) -> Array:
    return colour_channels(read_cover(path)[0])


def _measured_tests(path: str) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(zlib.crc32(Path(path).name.encode()))
    for kind, cover in covers_of(as_image(_pixels(path)), random):
        pixels, (some_bits, more_bits) = as_pixels(cover), random.integers(1, 3, 2).tolist()
        messages = [("none", 0, 0.0), ("full", 1, 1.0), ("full", 2, 1.0), ("5%", 1, 0.05), ("5%", 2, 0.05)]
        messages += [("partial", some_bits, random.choice(_PARTIAL_RATES))]
        messages += [("sequential", more_bits, random.choice((0.05, *_PARTIAL_RATES)))]
        for message, bits, rate in messages:
            seed = int(random.integers(2**32))
            marked = (
                embed(pixels, bits, rate, sequential=message == "sequential", seed=seed) if bits else pixels
            )
            test = {"path": path, "kind": kind, "message": message, "bits": bits, "rate": rate}
            yield test | {"measures": measure(marked)}


def _judged(trials: pd.DataFrame, photos: list[Any]) -> pd.DataFrame:
    """The trials with the default's findings, and with each classifier's from the nine features."""
    detector = StegoDetector().fit(photos)
    findings = [detector.judge(measures) for measures in trials["measures"]]
    trials = trials.assign(
        verdict=[one.verdict for one in findings], payload=[one.payload or 0 for one in findings]
    )
    alone = [detector.judge(measures._replace(message=None)) for measures in trials["measures"]]
    trials[_SHIPPED] = [VERDICTS.index(one.verdict) for one in alone]
    for grey, part in trials.groupby(trials["measures"].map(lambda measures: measures.grey)):
        examples = [example for photo in photos for example in photo if example.measures.grey == grey]
        features, bits = _features(one.measures for one in examples), [one.bits for one in examples]
        for name, make in _CLASSIFIERS.items():
            trials.loc[part.index, name] = make().fit(features, bits).predict(_features(part["measures"]))
    return trials


def _features(measures: Any) -> Array:
    return np.array([one.similarity.shares() for one in measures])


def _slashed(percents: Any, digits: int = 1) -> str:
    return " / ".join(f"{percent:.{digits}f}" for percent in percents)


def _table_4(trials: pd.DataFrame) -> None:
    colour = trials[~trials["measures"].map(lambda measures: measures.grey)]
    means = np.array([np.nanmean(_features(part["measures"]), 0) for _, part in colour.groupby("bits")])
    ours = 100 * means.T.reshape(3, 3, 3)
    rows = [
        (name.capitalize(), zone + 1, _slashed(_TABLE_4[at][zone], 2), _slashed(ours[at, zone], 2))
        for at, name in enumerate(PIXEL_CLASSES)
        for zone in range(3)
    ]
    print_table(
        "Table 4: identical neighbours, % (clean / 1-bit / 2-bit)", ("Class", "Zone", "Paper", "Here"), rows
    )


def _table_6(trials: pd.DataFrame) -> None:
    plain = trials["kind"].isin(PLAIN)
    groups = {"Crops and sizes": trials[plain], "Edited and grey": trials[~plain], "All": trials}

    def accuracy(part: pd.DataFrame, name: str) -> str:
        return _slashed(100 * (part[name] == part["bits"]).groupby(part["bits"]).mean())

    rows = [
        (name, _slashed(paper), *(accuracy(part, name) for part in groups.values()))
        for name, paper in {_SHIPPED: (), **_TABLE_6}.items()
    ]
    header = ("Classifier", "Paper", *(f"{name} ({len(part) // 3})" for name, part in groups.items()))
    print_table("Table 6: accuracy, % (clean / 1-bit / 2-bit)", header, rows)


def _default_tables(trials: pd.DataFrame) -> None:
    """An unsupported image counts against the detector, whatever it held."""
    trials["right"] = trials["verdict"] == np.array(VERDICTS)[trials["bits"]]
    trials["found"] = trials["verdict"].isin(VERDICTS[1:])
    trials["error"] = (trials["payload"] - trials["rate"]).abs()

    def row(name: Any, part: pd.DataFrame) -> tuple[Any, ...]:
        of = dict(iter(part.groupby("message")))
        faint = _slashed(100 * of["5%"].groupby("bits")["found"].mean())
        shares = (1 - of["none"]["right"].mean(), of["full"]["right"].mean())
        scattered = pd.concat([of["5%"], of["partial"]])
        errors = (f"{some['error'].mean():.4f}" for some in (scattered, of["sequential"]))
        return (name, len(of["none"]), *(f"{100 * share:.1f}" for share in shares), faint, *errors)

    header = ("Covers", "False alarms, %", "Full, right, %", "5% found, % (1-bit / 2-bit)")
    header += ("Payload error, scattered", "Payload error, sequential")
    for column in ("kind", "collection"):
        rows = [row(*group) for group in trials.groupby(column, sort=False)]
        if column == "kind":
            rows += [row("edited and grey", trials[~trials["kind"].isin(PLAIN)]), row("all", trials)]
        print_table(f"The default method, by {column}", (column.capitalize(), *header), rows)
    right = trials.groupby("message")["right"].mean()
    print(f"\nRight verdict, with its number of bits: {', '.join(f'{n} {r:.1%}' for n, r in right.items())}.")
    print(f"Unsupported: {(trials['verdict'] == UNSUPPORTED).sum()} of {len(trials)}.")


def _pixel_rows(path: str) -> tuple[Array, Array]:
    """Each pixel's share of identical neighbours in the three zones, and its class."""
    classes, counts = neighbourhoods(_pixels(path))
    return counts.reshape(3, -1).T / ZONE_SIZES, classes.ravel()


def _figure_6(collection_of: dict[str, str], target: Path) -> None:
    """Of the photo whose rarest class is the largest, so that there is something of each to find."""
    random, samples, rarest = np.random.default_rng(0), {}, {}
    for path in collection_of:
        features, classes = _pixel_rows(path)
        rarest[path] = np.bincount(classes, minlength=3).min() / len(classes)
        some = random.integers(len(classes), size=_PIXELS_PER_CLASS)
        samples[path] = features[some], classes[some]
    shown = max(rarest, key=lambda path: (collection_of[path] == _FREE_COLLECTION, rarest[path]))
    others = [sample for path, sample in samples.items() if collection_of[path] != collection_of[shown]]
    features, classes = map(np.concatenate, zip(*others, strict=True))
    even = np.concatenate(
        [random.choice(np.flatnonzero(classes == at), _PIXELS_PER_CLASS) for at in range(3)]
    )
    rows, truth = _pixel_rows(shown)
    distinct, places = np.unique(rows, axis=0, return_inverse=True)
    found = {
        name: make().fit(features[even], classes[even]).predict(distinct)[places]
        for name, make in _CLASSIFIERS.items()
    }
    scores = [
        (name, np.mean(guess[truth == 1] == 1), np.mean(truth[guess == 1] == 1), np.mean(guess == truth))
        for name, guess in found.items()
    ]
    header = ("Classifier", "Smooth pixels found", "Of those called smooth, right", "All pixels right")
    print_table(f"Figure 6: {collection_of[shown]}/{Path(shown).name}", header, scores)
    photo = as_image(_pixels(shown)[REACH:-REACH, REACH:-REACH]).convert("L")
    panels = {"Photo": photo}
    for name, guess in {"By definition": truth, **found}.items():
        panels[name] = Image.fromarray(
            np.where(guess == 1, 0, 255).astype(np.uint8).reshape(photo.height, -1)
        )
    _save_panels(panels, target)


def _save_panels(panels: dict[str, Image.Image], target: Path) -> None:
    width, height = _PANEL_WIDTH, _PANEL_WIDTH * panels["Photo"].height // panels["Photo"].width
    sheet = Image.new("L", (3 * (width + 8), 2 * (height + 32)), 255)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)
    for place, (name, panel) in zip((0, 1, 3, 4, 5), panels.items(), strict=True):
        left, top = place % 3 * (width + 8) + 4, place // 3 * (height + 32) + 28
        kernel = Image.Resampling.NEAREST if place else Image.Resampling.BOX  # masks stay black and white
        sheet.paste(panel.resize((width, height), kernel), (left, top))
        pen.rectangle((left - 1, top - 1, left + width, top + height), outline=128)
        pen.text((left, top - 24), name, 0, font)
    sheet.quantize(16).save(target, optimize=True)
    print(f"\nWrote {target}")
