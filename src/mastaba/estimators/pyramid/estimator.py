"""The estimator, and a fit on one machine."""

import time
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from mastaba.engine.arrays import Array
from mastaba.engine.points import Workspace
from mastaba.engine.progress import announcer, printing
from mastaba.engine.threads import single_threaded_blas, thread_count, thread_map
from mastaba.estimators.base import Rows, TableClassifier, seed_of
from mastaba.estimators.pyramid.assembly import Model, assemble
from mastaba.estimators.pyramid.budget import fit_within
from mastaba.estimators.pyramid.levels import Level
from mastaba.estimators.pyramid.planning import Draft, plan, sample_size
from mastaba.estimators.pyramid.recipe import EFFORTS, Recipe
from mastaba.estimators.pyramid.solving import Solved, members, route, solve_cell
from mastaba.stages.base import require, require_array
from mastaba.stages.cells import KERNELS
from mastaba.validation.splits import lowest, positions

_KERNEL_BYTES = 2e9  # for all the cells in progress; with many cores, large cells share them instead
_POSITIVE = [Interval(Real, 0, None, closed="neither"), None]


class PyramidSVC(TableClassifier):
    """A kernel SVM that takes a table as it is, tunes itself and trains in linear time.

    It blends an additive model with two kernel levels. Each level learns its own metric, cuts the rows
    into overlapping cells, and solves an exact SVM in each.

    Parameters
    ----------
    effort : "fast", "balanced" or "best"
    time_budget : seconds or None
        Returns the best model reached in that time, which then depends on the machine's speed.
    kernel : "auto", "exponential" or "manhattan"
        "auto" fits a level of each.
    C, gamma : float or None
        None tunes it. `gamma` is the distance between two typical rows, as the kernel sees them.
    cell_size : int or None
        About how many rows each cell trains on. None picks it.
    polygons : bool
        Whether the additive model may be part of the blend.
    learn_metric : bool
        Whether columns get weights of their own.
    class_weight : None, "balanced" or a dict from label to weight
    verbose : bool
        Prints progress to standard error.
    n_jobs : int or None
        Threads. None is every core. The model does not depend on it.
    random_state : int, RandomState or None

    Attributes
    ----------
    settings_ : dict
        The levels that were kept, and each one's share and settings.
    feature_importances_ : array
        Each input column's share of the polygons' heights and of the kernels' distances.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "effort": [StrOptions(set(EFFORTS))],
        "time_budget": _POSITIVE,
        "kernel": [StrOptions({"auto", *KERNELS})],
        "C": _POSITIVE,
        "gamma": _POSITIVE,
        "cell_size": [Interval(Integral, 50, None, closed="left"), None],
        "polygons": ["boolean"],
        "learn_metric": ["boolean"],
        "class_weight": "no_validation",
        "verbose": ["verbose"],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }
    settings_: dict[str, Any]
    feature_importances_: Array

    def __init__(
        self,
        *,
        effort: str = "balanced",
        time_budget: float | None = None,
        kernel: str = "auto",
        C: float | None = None,
        gamma: float | None = None,
        cell_size: int | None = None,
        polygons: bool = True,
        learn_metric: bool = True,
        class_weight: Any = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.effort = effort
        self.time_budget = time_budget
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.cell_size = cell_size
        self.polygons = polygons
        self.learn_metric = learn_metric
        self.class_weight = class_weight
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        start = time.monotonic()
        rows = self._read(X, y, sample_weight, self.class_weight)
        seed, total = seed_of(self.random_state), len(rows.codes)
        places = positions(rows.values, rows.codes, seed)

        def fit_rows(recipe: Recipe, count: int) -> Model:
            if count == total:
                return self._fit_rows(rows, places, recipe, seed)
            some = lowest(places, rows.codes, count)
            return self._fit_rows(rows.take(some), places[some], recipe, seed)

        with printing(self.verbose), single_threaded_blas():
            if self.time_budget is None:
                model = fit_rows(recipe_of(self, self.effort), total)
            else:
                efforts = list(EFFORTS)[: list(EFFORTS).index(self.effort) + 1]
                recipes = [recipe_of(self, effort) for effort in efforts]
                model = fit_within(start + self.time_budget, fit_rows, total, recipes)
        self.stages_, self.settings_, self.feature_importances_ = model
        return self

    def check(self) -> None:
        super().check()
        require(isinstance(self.settings_, dict), "the settings are missing")
        require_array("the importances", self.feature_importances_, np.float64, self.n_features_in_)

    def _fit_rows(self, rows: Rows, places: Array, recipe: Recipe, seed: int) -> Model:
        threads, classes = thread_count(self.n_jobs), len(self.classes_)
        some = lowest(places, rows.codes, sample_size(self.n_features_in_))
        draft = plan(self.plan_, rows.take(some), places[some], classes, len(places), recipe, seed, threads)
        return assemble(draft, _solve_levels(draft, rows, places, classes, threads))


def recipe_of(model: PyramidSVC, effort: str) -> Recipe:
    recipe = EFFORTS[effort]
    return recipe._replace(
        kernels=recipe.kernels if model.kernel == "auto" else (model.kernel,),
        cell_sizes=recipe.cell_sizes if model.cell_size is None else (int(model.cell_size),),
        C=model.C,
        gamma=model.gamma,
        polygons=model.polygons,
        learn_metric=model.learn_metric,
    )


def _solve_levels(draft: Draft, rows: Rows, places: Array, classes: int, threads: int) -> list[list[Solved]]:
    announce, total, finished = announcer(), sum(level.tree.cells for level in draft.levels), []
    announce("Cells", 0, total)
    workspace = Workspace()

    def solve_level(level: Level) -> list[Solved]:
        lines, pairs = route(draft, level, rows, places, threads)
        own = members(pairs, level.tree.cells)
        at_once = min(threads, len(own), max(2, int(_KERNEL_BYTES / (4 * level.cell_size**2))))

        def solve_one(cell: int) -> Solved:
            solved = solve_cell(level, cell, lines.take(own[cell]), classes, threads // at_once, workspace)
            finished.append(cell)
            announce("Cells", len(finished), total)
            return solved

        return thread_map(solve_one, range(len(own)), at_once)

    return [solve_level(level) for level in draft.levels]
