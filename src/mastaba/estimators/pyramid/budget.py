"""The best model within a time budget: ever larger fits, each sized from the time that the last one took."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress

from mastaba.engine.threads import checkpoint, time_limit
from mastaba.estimators.pyramid.assembly import Model
from mastaba.estimators.pyramid.recipe import Recipe

_FIRST_ROWS, _SECOND_ROWS = 600, 5000
_MARGIN = 0.75  # of the time left; a fit that overruns is lost
_WORTH_A_FIT = 1.5  # times the rows of the last one
_DEARER = 4.0  # what each effort costs beside the one before


def fit_within(
    deadline: float, fit: Callable[[Recipe, int], Model], rows: int, recipes: Sequence[Recipe]
) -> Model:
    """`fit` takes a recipe and a number of rows. `recipes` rise in effort. A tiny first fit always ends."""
    tiny = recipes[0]._replace(steps=3, batch=300, small_table_rounds=1)
    model = fit(tiny, min(rows, _FIRST_ROWS))
    effort, count = 0, min(rows, _SECOND_ROWS)
    with suppress(CancelledError), time_limit(deadline - time.monotonic()):
        while (start := time.monotonic()) < deadline:
            model = fit(recipes[effort], count)
            now = time.monotonic()
            affordable = count * _MARGIN * (deadline - now) / (now - start + 1e-9)
            if count == rows and effort == len(recipes) - 1:
                break
            before = effort, count
            while effort < len(recipes) - 1 and (affordable >= _DEARER * rows or before == (effort, rows)):
                effort, affordable = effort + 1, affordable / _DEARER
            count = rows if effort > before[0] else min(rows, int(max(affordable, _WORTH_A_FIT * count)))
    checkpoint()  # it may have been an outer job that was cancelled
    return model
