"""Fits the estimators that can be spread. Only a bounded sample and the model reach the client."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from dask import delayed
from dask.delayed import Delayed
from sklearn.base import clone

from mastaba.cluster.cells import rows_of, solve_levels
from mastaba.cluster.connection import gathered, shared
from mastaba.cluster.table import Part, Table
from mastaba.columns.labels import class_weights, require_two_classes
from mastaba.engine.arrays import Array
from mastaba.engine.progress import announcer
from mastaba.engine.threads import single_threaded_blas, thread_count
from mastaba.errors import InputError
from mastaba.estimators import pfw_tallies as tallies
from mastaba.estimators.base import adopt_columns, describe_input, seed_of
from mastaba.estimators.pfw import PFWClassifier, keep_tallies
from mastaba.estimators.pyramid import PyramidSVC
from mastaba.estimators.pyramid.assembly import assemble
from mastaba.estimators.pyramid.estimator import recipe_of
from mastaba.estimators.pyramid.planning import plan, sample_size
from mastaba.estimators.table_model import TableModel
from mastaba.estimators.traces import fingerprints, lowest_prints, typical_values
from mastaba.stages.base import chunks
from mastaba.stages.curves import Encode
from mastaba.stages.standard import standard_encoding
from mastaba.validation.metrics import decision_weights, positive_index

_HELD_SHARE, _MOST_HELD = 0.2, 50_000
_NEGLIGIBLE = 0.01  # of the rows: so few are not worth a second fit
_HELD_SEED = 1 << 33  # beyond any estimator's, so that its places are unrelated to these


class Scored(NamedTuple):
    """What a model made of rows that had no part in it."""

    truth: Array
    predicted: Array
    scores: Array
    kept_out: int  # rows that the final model has not learned from either


def require_spreadable(model: Any) -> None:
    inner = model.estimator if isinstance(model, TableModel) else model
    if not isinstance(inner, PyramidSVC | PFWClassifier):
        raise InputError(
            f"{type(inner).__name__} cannot be spread over a cluster. PyramidSVC and PFWClassifier can: "
            "the methods pyramid and pfw."
        )
    if isinstance(inner, PyramidSVC):
        inner._validate_params()
        if inner.time_budget is not None:
            raise InputError("A fit on a cluster takes no time budget. The effort fast makes it shorter.")
    if isinstance(model, TableModel):
        model.check_settings()


def fit_model(model: Any, table: Table, report: bool = False) -> Scored:
    """A TableModel holds rows out to tune its threshold on and, with `report`, others to be scored on."""
    scored = Scored(np.empty(0, int), np.empty(0, int), np.empty(0), 0)
    if not isinstance(model, TableModel):
        _fit_estimator(model, table)
        return scored
    positive, weights = _positive(model, table), None
    if turns := report + bool(model.metric):
        share = min(_HELD_SHARE, min(_MOST_HELD, sample_size(len(table.plan.columns))) / table.counts.sum())
        placed = table.placed(_HELD_SEED + seed_of(model.random_state))
        cuts = share * turns * (table.counts > 1)  # the only row of a class is of use only to the fit
        held = placed.below(cuts, "Holding rows out")
        reported, tuning = held.take(held.places < share * report), held.take(held.places >= share * report)
        if (report and not len(reported.codes)) or (model.metric and not len(tuning.codes)):
            raise InputError("The table has too few different rows to keep any out for a test.")
        announcer()("Fitting, with rows held out", 0, 1)
        _fit_inside(model, placed.above(cuts), positive, None)
        if model.metric:
            weights = decision_weights(tuning.codes, model.decide(tuning.values)[1], model.metric, positive)
            model.decision_weights_ = weights
        if report:
            scored = Scored(reported.codes, *model.decide(reported.values), 0)
        if share * turns <= _NEGLIGIBLE:
            return scored._replace(kept_out=len(held.codes))
    announcer()(f"Fitting on all {table.counts.sum():,.0f} rows", 0, 1)
    _fit_inside(model, table, positive, weights)
    return scored


def _positive(model: TableModel, table: Table) -> int | None:
    order = np.sign(table.counts - table.counts[::-1]).astype(int)  # all that matters of two classes' sizes
    return positive_index(model.positive, table.classes, np.repeat(np.arange(len(order)), order + 2))


def _fit_inside(model: TableModel, table: Table, positive: int | None, weights: Array | None) -> None:
    estimator = model.estimator_ = clone(model.estimator)  # the last fit's is let go first
    sample, encoding = _fit_estimator(estimator, table, encoded=True)
    model.adopt(estimator, table.plan, encoding)
    model.positive_, model.decision_weights_ = positive, weights
    model.typical_ = typical_values(sample.values)
    tasks = [delayed(_prints)(part) for part in table.parts]
    model.fingerprints_ = _reduced(table, "Fingerprinting", tasks, lowest_prints)


def _prints(part: Part) -> Array:
    return lowest_prints(fingerprints(part.values))


def _reduced(table: Table, step: str, tasks: list[Delayed], join: Callable[[Any, Any], Any]) -> Any:
    """Joins the results on the workers, in a fixed order, so that rounding repeats."""
    while len(tasks) > 1:
        pairs = [delayed(join)(*pair) for pair in zip(tasks[::2], tasks[1::2], strict=False)]
        tasks = pairs + tasks[2 * len(pairs) :]
    return gathered(table.client, step, tasks)[0]


def _fit_estimator(model: Any, table: Table, encoded: bool = False) -> tuple[Part, Encode | None]:
    model.__dict__.pop("stages_", None)  # an interrupted fit must not leave old stages on new columns
    each = np.arange(len(table.classes))
    weights = class_weights(getattr(model, "class_weight", None), table.classes, each, table.counts)
    require_two_classes(table.classes, each, weights)
    seed = seed_of(getattr(model, "random_state", 0))
    table = table.placed(seed)
    if not weights.all():
        table = table.above(1.0 * (weights == 0))
    share = sample_size(len(table.plan.columns)) / table.counts.sum()
    sample = table.below(share * (weights > 0), "Sampling", with_rare=True)
    require_two_classes(table.classes, sample.codes, weights[sample.codes])
    if isinstance(model, PyramidSVC):
        _fit_pyramid(model, table, sample, weights, seed)
        return sample, None
    encoding = standard_encoding(table.plan, sample.values, None, False) if encoded else None
    _fit_profiles(model, table, sample, encoding)
    return sample, encoding


def _fit_pyramid(model: PyramidSVC, table: Table, sample: Part, weights: Array, seed: int) -> None:
    rows, total, recipe = rows_of(sample, weights), round(table.counts.sum()), recipe_of(model, model.effort)
    with single_threaded_blas():
        threads = thread_count(model.n_jobs)
        draft = plan(table.plan, rows, sample.places, len(weights), total, recipe, seed, threads)
        finished = assemble(draft, solve_levels(draft, table, weights, sample))
    adopt_columns(model, table.plan)
    model.classes_ = table.classes
    model.stages_, model.settings_, model.feature_importances_ = finished


def _fit_profiles(model: PFWClassifier, table: Table, sample: Part, encoding: Encode | None) -> None:
    """The link's evidence comes from the sample, since a part of a sorted table may hold one class."""
    if not (encoding or table.plan.all_numbers):
        raise InputError("Not every column holds numbers. TableModel(PFWClassifier()) takes any table.")
    node, classes = shared(encoding), len(table.classes)
    tasks = [delayed(_moments)(part, node, classes) for part in table.parts]
    moments = _reduced(table, "Profiles", tasks, _pooled)
    pilot = _tallied(clone(model), sample, encoding, classes)
    named = table.plan.named and not encoding
    describe_input(model, pilot.n_features_in_, table.plan.names if named else None)
    keep_tallies(model, table.classes, moments, pilot.evidence_)


def _moments(part: Part, encoding: Encode | None, classes: int) -> Array:
    if not len(part.codes):
        return tallies.no_moments(classes, encoding.curves.width if encoding else part.values.shape[1])
    return _tallied(PFWClassifier(n_jobs=1), part, encoding, classes).moments_


def _pooled(left: Array, right: Array) -> Array:
    return tallies.pooled(left.copy(), right.copy())  # arrays may arrive read-only, which would compile anew


def _tallied(model: PFWClassifier, part: Part, encoding: Encode | None, classes: int) -> PFWClassifier:
    start = 0
    for values in chunks(part.values, encoding.made_width if encoding else 0):
        codes = part.codes[start : (start := start + len(values))]
        model.partial_fit(encoding.curves.evaluate(values) if encoding else values, codes, np.arange(classes))
    return model
