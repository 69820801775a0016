"""A labelled table whose rows stay on the workers, and fair samples of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask import delayed
from dask.delayed import Delayed
from distributed import Client

from mastaba.cluster.connection import gathered
from mastaba.columns.plan import ColumnPlan
from mastaba.engine.arrays import Array, Matrix
from mastaba.validation.splits import COMMON_PATTERN, positions, row_hashes

_OWN_SEEDS = 1 << 36  # a fit splits its sample by hash too, and must not find them all low
_LEAST_PER_CLASS = 5
_DRAWN_PER_CLASS = 20  # on average, so that a class is missed once in half a billion draws


class Part(NamedTuple):
    """Some rows. As in `validation.splits`, each has a place in [0, 1) once the table is `placed`."""

    values: Array
    codes: Array
    places: Array = np.empty(0)

    def take(self, rows: Array) -> "Part":
        return Part(*(field[rows] for field in self))


@dataclass(frozen=True)
class Table:
    client: Client
    parts: Sequence[Delayed]  # each gives a Part
    plan: ColumnPlan
    classes: Array
    counts: Array  # rows of each class; an estimate, once some are held out
    sizes: Array  # the most rows that each part has
    repeats: bool  # whether copies of a row are the table's nature, and count as rows of their own

    def placed(self, seed: int) -> "Table":
        """A place comes from the row's hash, so copies share one and no worker needs another's rows."""
        place = delayed(_placed)
        return replace(self, parts=[place(p, seed, at, self.repeats) for at, p in enumerate(self.parts)])

    def above(self, cuts: Array) -> "Table":
        """Without the rows whose place is below their class's cut."""
        parts = [delayed(_above)(part, cuts) for part in self.parts]
        return replace(self, parts=parts, counts=self.counts * (1 - cuts))

    def below(self, cuts: Array, step: str, with_rare: bool = False) -> Part:
        """The rows whose place is below their class's cut, by rising place; on request, also rare ones."""
        extra = rare_shares(self.counts) * (cuts > 0) * with_rare
        draws = [delayed(_drawn)(part, at, cuts, extra) for at, part in enumerate(self.parts)]
        found = Part(*map(np.concatenate, zip(*gathered(self.client, step, draws), strict=True)))
        order = np.lexsort((found.codes, found.places))
        codes = found.codes[order]
        return found.take(order[(found.places[order] < cuts[codes]) | (_ranks(codes) < _LEAST_PER_CLASS)])


def rare_shares(counts: Any) -> Any:
    """The share of each class to draw, so that a sample is sure to have some."""
    return _DRAWN_PER_CLASS / np.maximum(counts, 1)


def tickets(number: int, rows: int, seed: int = 0) -> Array:
    """A random share for each row of a part, the same whenever its task is run."""
    return np.random.default_rng([seed, number]).random(rows)


def has_natural_repeats(values: Matrix, total_rows: int) -> bool:
    """What `positions` would find in the whole table, from a random sample of it."""
    copies = np.unique(row_hashes(values, 0), return_counts=True)[1]
    once, twice = np.count_nonzero(copies == 1), np.count_nonzero(copies == 2)
    distinct = len(copies) + once * (once - 1) / (2 * twice + 2)  # Chao's estimate
    parted = len(np.unique(positions(values, np.zeros(len(values), int), 0))) > len(copies)
    return bool(parted or total_rows > COMMON_PATTERN * distinct)


def _placed(part: Part, seed: int, number: int, repeats: bool) -> Part:
    if repeats:
        return part._replace(places=tickets(number, len(part.codes), seed + 1))
    return part._replace(places=(row_hashes(part.values, seed + _OWN_SEEDS) >> np.uint64(11)) * 2.0**-53)


def _above(part: Part, cuts: Array) -> Part:
    return part.take(part.places >= cuts[part.codes])


def _drawn(part: Part, number: int, cuts: Array, extra: Array) -> Part:
    lots = tickets(number, len(part.codes))
    low = np.flatnonzero(part.places < cuts[part.codes])
    low = low[np.argsort(lots[low])]
    # One much-copied row with a low place must not flood the client.
    most = 4 * cuts * np.bincount(part.codes, minlength=len(cuts)) + _DRAWN_PER_CLASS
    low = low[_ranks(part.codes[low]) < most[part.codes[low]]]
    return part.take(np.union1d(low, np.flatnonzero(lots < extra[part.codes])))


def _ranks(codes: Array) -> Array:
    """How many earlier rows each has in its class."""
    return pd.Series(codes).groupby(codes).cumcount().to_numpy()
