"""Every method on the same folds of one table."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mastaba.columns.frames import rows_of
from mastaba.engine.arrays import Array
from mastaba.engine.progress import announcer
from mastaba.errors import InputError
from mastaba.files.options import Options
from mastaba.files.reading import TrainingTable, read_training_table
from mastaba.workflow.evaluation import SCORES, Evaluation, defined
from mastaba.workflow.methods import METHODS, Recipe
from mastaba.workflow.trials import Trials, Turn, pooled

BASELINE = "largest class"
LONGEST_EXACT = 300  # seconds for one kernel's folds
_LONGEST_PROBE = 1.0  # seconds
_WARM_UP_ROWS, _PROBE_ROWS = 200, 4000
_MOST_FOLDS = 100


@dataclass
class Entry:
    """One method's results."""

    folds: list[dict[str, float]]
    evaluation: Evaluation  # of every fold's rows together, with the last fold's model
    fit_seconds: float = 0.0  # per fold
    predict_seconds: float = 0.0

    def summary(self, score: str) -> tuple[float, float]:
        """The mean over folds, and the standard deviation."""
        each = [fold[score] for fold in self.folds if not np.isnan(fold[score])]
        return float(np.mean(each)) if each else np.nan, float(np.std(each, ddof=1)) if each[1:] else np.nan


@dataclass
class Comparison:
    table: TrainingTable = field(repr=False)
    entries: dict[str, Entry]  # the most accurate first, and the baseline last
    skipped: dict[str, str]  # why

    @property
    def best(self) -> str:
        return next(iter(self.entries))

    def as_dict(self) -> dict[str, Any]:
        methods = {
            method: {
                **{score: defined(entry.summary(score)[0]) for score in SCORES},
                **({"kernel": kernel} if (kernel := getattr(METHODS.get(method), "kernel", "")) else {}),
                "std": {score: defined(entry.summary(score)[1]) for score in SCORES},
                "fit_seconds": entry.fit_seconds,
                "predict_seconds": entry.predict_seconds,
            }
            for method, entry in self.entries.items()
        }
        folds = len(self.entries[self.best].folds)
        return {**self.table.as_dict(), "folds": folds, "methods": methods, "skipped": self.skipped}


def compare(
    data: Any,
    target: str | None = None,
    *,
    methods: Sequence[str] = (),
    folds: int = 5,
    effort: str | None = None,
    metric: str | None = None,
    positive: Any = None,
    seed: int = 0,
    n_jobs: int | None = None,
    on_read: Callable[[TrainingTable], None] | None = None,
    **options: Any,
) -> Comparison:
    """What `mastaba compare` does, on a file or a DataFrame. See `read_table` for the options.

    By default it tries every method but those that would take too long. Any named in `methods` is run.
    """
    if not 2 <= folds <= _MOST_FOLDS:
        raise InputError(f"--folds takes a number from 2 to {_MOST_FOLDS}, not {folds}.")
    recipe = Recipe(effort=effort, metric=metric, positive=positive, seed=seed, n_jobs=n_jobs)
    methods = [methods] if isinstance(methods, str) else methods
    chosen = [replace(recipe, method=method).method for method in methods or METHODS]
    trials = Trials(read_training_table(data, target, Options(**options), n_jobs), recipe)
    if on_read:
        on_read(trials.table)
    turns, entries, skipped = trials.turns(folds), {}, {}
    few = _some_rows(trials.codes, _WARM_UP_ROWS)
    for method in chosen:
        announcer()(f"Trying {method}", 0, len(turns))
        try:
            trials.score(trials.fit(few, method), few)  # compiling is no part of a method's time
            seconds = _forecast(trials, method, turns) if METHODS[method].kernel and not methods else 0.0
            if seconds > LONGEST_EXACT:
                length = f"{seconds / 3600:.0f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
                skipped[method] = f"it would take about {length}. --method {method} runs it anyway"
            else:
                entries[method] = _entry(trials, method, turns)
        except InputError as error:
            skipped[method] = str(error).rstrip(".")
    if not entries:
        raise InputError(f"No method could run: {next(iter(skipped.values()))}.")
    score = (recipe.metric or "accuracy").replace("-", "_")
    entries = dict(sorted(entries.items(), key=lambda item: -item[1].summary(score)[0]))
    best = next(iter(entries.values())).evaluation
    guesses = [replace(best, truth=trials.codes[held]).guessing(trials.largest) for _, held in turns]
    entries[BASELINE] = Entry([guess.metrics for guess in guesses], pooled(guesses))
    return Comparison(trials.table, entries, skipped)


def _entry(trials: Trials, method: str, turns: list[Turn]) -> Entry:
    parts, times = [], []
    for done, (kept, held) in enumerate(turns):
        announcer()(f"Trying {method}", done, len(turns))
        start = time.perf_counter()
        model = trials.fit(kept, method)
        fitted = time.perf_counter()
        parts.append(trials.score(model, held))
        times.append((fitted - start, time.perf_counter() - fitted))
    evaluation = replace(pooled(parts), sample=trials.sample(model))
    return Entry([part.metrics for part in parts], evaluation, *np.mean(times, axis=0).tolist())


def _forecast(trials: Trials, method: str, turns: list[Turn]) -> float:
    """Seconds for every fold of an exact method, from fits on ever larger samples.

    A fit's fixed costs make a small sample's forecast too long, so only a short one is believed at once.
    """
    # Probabilities cost several fits of a sample, but little beside one of a large table.
    bare = replace(trials.recipe, method=method, metric=None, positive=None).model()
    bare.set_params(estimator__probability=False)
    size = _PROBE_ROWS
    while size < len(turns[0][0]):
        rows, start = _some_rows(trials.codes, size), time.perf_counter()
        bare.fit(rows_of(trials.table.features, rows), trials.codes[rows])
        probe = time.perf_counter() - start
        seconds = probe * sum((len(kept) / size) ** 2 for kept, _ in turns)
        if seconds <= LONGEST_EXACT or probe > _LONGEST_PROBE:
            return seconds
        size *= 2
    return 0.0


def _some_rows(codes: Array, size: int) -> Array:
    """About `size` rows, with some of every class."""
    order = np.argsort(codes, kind="stable")
    firsts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    return np.union1d(order[np.linspace(0, len(order) - 1, size).astype(int)], order[firsts])
