"""Pictures of the columns, and of what a method made of them."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse

from mastaba.columns.cells import CATEGORY, DATE
from mastaba.engine.arrays import Array
from mastaba.estimators.table_model import TableModel
from mastaba.report.drawing import Picture, canvas, colour, commonest, picture, short
from mastaba.stages.curves import Curves, Polygons
from mastaba.stages.profiles import Profiles
from mastaba.workflow.models import Sample, column_names, value_text

_MOST_COLUMNS = 20
_PANELS, _PANELS_ACROSS = 9, 3
_MOST_LEVELS = 10
_GRID, _BINS = 200, 24


def of_model(model: TableModel, importances: dict[str, float], sample: Sample | None) -> list[Picture]:
    return of_columns(model, importances, sample) + of_method(model, importances, sample)


def of_columns(model: TableModel, importances: dict[str, float], sample: Sample | None) -> list[Picture]:
    correlation = _correlation(model, _in_order(model, importances)[:_MOST_COLUMNS], sample)
    return [each for each in (_importance(importances), correlation) if each]


def of_method(model: TableModel, importances: dict[str, float], sample: Sample | None) -> list[Picture]:
    polygons = _polygons(model, _in_order(model, importances)[:_PANELS], sample)
    return [each for each in (polygons, _gaussians(model)) if each]


def _in_order(model: TableModel, importances: dict[str, float]) -> list[int]:
    places = {name: place for place, name in enumerate(column_names(model))}
    return [places[name] for name in importances] or list(places.values())


def _importance(importances: dict[str, float]) -> Picture | None:
    if not importances:
        return None
    names, shares = zip(*list(importances.items())[:_MOST_COLUMNS], strict=True)
    figure = canvas(height=4.4)
    axes = figure.subplots()
    axes.barh(range(len(names)), np.array(shares) * 100, 0.7, tick_label=list(map(short, names)))
    axes.invert_yaxis()
    axes.set_xlabel("share, %")
    caption = "How much the model leans on each column. One that dwarfs the rest may leak the answer."
    return picture(figure, "Column importance", caption)


def _correlation(model: TableModel, columns: list[int], sample: Sample | None) -> Picture | None:
    if sample is not None:
        names, cells = column_names(model), {}
        for place in columns:
            column, values = model.plan_.columns[place], sample.values[:, place]
            if column.kind == CATEGORY:
                cells[f"{names[place]}={value_text(column, 0)}"] = values == 0
            else:
                cells[names[place]] = values
        matrix = pd.DataFrame(cells).corr()
    elif (own := getattr(model.estimator_, "correlation_", None)) is not None:
        matrix = own.iloc[:_MOST_COLUMNS, :_MOST_COLUMNS]
    else:
        return None
    figure, labels = canvas(height=4.4), list(map(short, matrix.columns))
    axes = figure.subplots()
    figure.colorbar(axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="none"), shrink=0.7)
    axes.set_xticks(range(len(labels)), labels, rotation=90, size=8)
    axes.set_yticks(range(len(labels)), labels, size=8)
    caption = "Pearson's correlation of the main columns. A category stands as its commonest value."
    return picture(figure, "Correlation matrix", caption)


def _polygons(model: TableModel, columns: list[int], sample: Sample | None) -> Picture | None:
    stages = getattr(model.estimator_, "stages_", ())
    stage = next((stage for stage in stages if isinstance(stage, Polygons | Profiles)), None)
    if stage is None:
        return None
    if isinstance(stage, Polygons):
        curved = set(stage.curves.columns.tolist())
        columns = [place for place in columns if place in curved]
    if not columns:
        return None
    classes = commonest(sample.codes if sample else None, len(model.classes_))
    lines = -(-len(columns) // _PANELS_ACROSS)
    figure = canvas(9.6, 0.5 + 2.5 * lines)
    for number, place in enumerate(columns, 1):
        axes = figure.add_subplot(
            lines, _PANELS_ACROSS, number, sharey=figure.axes[0] if number > 1 else None
        )
        grid = _grid(model, stage, place, sample)
        heights = _heights(model, stage, place, grid)
        _panel(axes, model, place, grid, heights if heights.shape[1] == 1 else heights[:, classes])
        if sample is not None:
            _histograms(axes, model.plan_.columns[place].kind, grid, sample, place, classes)
    keys = [Line2D([], [], color=colour(rank), linewidth=4) for rank in range(len(classes))]
    figure.legend(keys, list(map(short, model.classes_[classes])), loc="outside upper center", ncols=5)
    caption = "What each value adds to the score" + f" of {short(model.classes_[-1])}" * (len(classes) == 2)
    caption = (
        "The degree to which each value belongs to each class" if isinstance(stage, Profiles) else caption
    )
    return picture(figure, "Polygons", caption + ", over the classes' histograms." * (sample is not None))


def _grid(model: TableModel, stage: Any, place: int, sample: Sample | None) -> Array:
    """Where to draw one column: its commonest categories, or the range of nearly all its numbers."""
    column = model.plan_.columns[place]
    if column.kind == CATEGORY:
        return np.arange(max(1.0, min(len(column.levels), _MOST_LEVELS)))
    if sample is not None:
        known = sample.values[:, place]
    elif isinstance(stage, Polygons):
        known = np.concatenate([curve.knots for curve in stage.curves if curve.column == place])
    else:
        feature = _features(model, place)[0]
        known = np.r_[stage.lows[:, feature], stage.highs[:, feature]]
    known = known[np.isfinite(known)] if np.isfinite(known).any() else np.zeros(1)
    low, high = np.quantile(known, [0.005, 0.995], method="nearest")
    low, high = (low, high) if low < high else (known.min(), known.max() + (np.ptp(known) == 0))
    return np.linspace(low, high, _GRID)


def _features(model: TableModel, place: int) -> Array:
    return np.flatnonzero(model.encoding_.curves.sources() == place) if model.encoding_ else np.array([place])


def _heights(model: TableModel, stage: Any, place: int, grid: Array) -> Array:
    rows = np.zeros((len(grid), model.n_features_in_))
    rows[:, place] = grid
    if isinstance(stage, Polygons):
        return Curves.of([c for c in stage.curves if c.column == place], stage.curves.width).evaluate(rows)
    degrees = stage.each_degree(model.encoding_.curves.evaluate(rows) if model.encoding_ else rows, 1)
    return degrees.reshape(len(grid), len(model.classes_), -1)[:, :, _features(model, place)].mean(2)


def _panel(axes: Any, model: TableModel, place: int, grid: Array, heights: Array) -> None:
    column = model.plan_.columns[place]
    style = {"marker": "o", "linestyle": ""} if column.kind == CATEGORY else {}
    for rank, line in enumerate(heights.T):
        axes.plot(grid, line, color="black" if heights.shape[1] == 1 else colour(rank), **style)
    axes.set_title(short(column_names(model)[place]))
    if column.kind in (CATEGORY, DATE):
        ticks = grid if column.kind == CATEGORY else grid[[_GRID // 8, _GRID // 2, -_GRID // 8]].round()
        labels = [short(value_text(column, tick))[:14] for tick in ticks]
        slant = {"rotation": 40, "ha": "right"} if len("".join(labels)) > 32 else {}
        axes.set_xticks(ticks, labels, size=8, **slant)
    else:
        axes.locator_params("x", nbins=5)


def _histograms(axes: Any, kind: str, grid: Array, sample: Sample, place: int, classes: Array) -> None:
    behind, values = axes.twinx(), sample.values[:, place]
    behind.set_axis_off()
    axes.set(zorder=1, facecolor="none")
    edges = np.arange(len(grid) + 1) - 0.5 if kind == CATEGORY else np.linspace(grid[0], grid[-1], _BINS + 1)
    groups = [values] if sample.codes is None else [values[sample.codes == code] for code in classes]
    for rank, own in enumerate(groups):
        shares = np.histogram(own[~np.isnan(own)], edges)[0] / max(len(own), 1)
        style = {"alpha": 0.25, "color": "0.5" if sample.codes is None else colour(rank)}
        if kind == CATEGORY:
            width = 0.8 / len(groups)
            behind.bar(grid - 0.4 + rank * width, shares, width, align="edge", **style)
        else:
            behind.stairs(shares, edges, fill=True, **style)


def _gaussians(model: TableModel) -> Picture | None:
    estimator = model.estimator_
    if not hasattr(estimator, "gaussians_before_"):
        return None
    figure = canvas(9.6, 4.0)
    both = {"Before REDUCE": estimator.gaussians_before_, "After REDUCE": estimator.gaussians_after_}
    for axes, (title, gaussians) in zip(figure.subplots(1, 2), both.items(), strict=True):
        means, covariances = gaussians.plane()
        for code in commonest(None, len(means)):
            variances, directions = np.linalg.eigh(covariances[code])
            angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
            for reach in (2, 4):
                width, height = reach * np.sqrt(np.maximum(variances, 0))
                axes.add_patch(
                    Ellipse(means[code], width, height, angle=angle, color=colour(code), alpha=0.2)
                )
            axes.plot(*means[code], "o", color=colour(code), label=short(model.classes_[code]))
        apart = gaussians.distances[np.triu_indices(len(means), 1)].mean()
        axes.set(title=f"{title}: distance {apart:.3g}", xticks=[], yticks=[])
        axes.legend()
    caption = (
        "Each class's Gaussian at one and two standard deviations, in the plane that separates the classes "
        "best. The distance is Bhattacharyya's, as a mean over pairs of classes."
    )
    return picture(figure, "Class Gaussians", caption)
