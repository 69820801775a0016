"""What the pictures share: their style, and their way into the page."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from mastaba.engine.arrays import Array

MOST_CLASSES = 10  # there are no more colours that can be told apart
_LONGEST_LABEL = 26
_STYLE: Any = {
    "svg.fonttype": "none",  # the browser sets the text, and has fonts for every script
    "svg.hashsalt": "mastaba",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class Picture(NamedTuple):
    title: str
    caption: str
    address: str  # a data: URL. As an image, an SVG can run nothing.
    wide: bool


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def canvas(width: float = 4.8, height: float = 4.0) -> Figure:
    return Figure((width, height), layout="constrained")


def picture(figure: Figure, title: str, caption: str) -> Picture:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    address = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return Picture(title, caption, address, figure.get_figwidth() > 7)


def short(label: object) -> str:
    """Fit for an axis, and for XML."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(label))
    text = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
    return f" {text}" if text.startswith("_") else text  # a legend hides such a label


def colour(rank: int) -> str:
    return f"C{rank % MOST_CLASSES}"


def commonest(codes: Array | None, classes: int, most: int = MOST_CLASSES) -> Array:
    """The classes to draw, in their own order."""
    counts = np.zeros(classes) if codes is None else np.bincount(codes, minlength=classes)
    return np.sort(np.argsort(-counts, kind="stable")[:most])
