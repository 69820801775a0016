"""Draws the picture of docs/pyramid.md: each level's scores on a table of two columns."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from measure import save_picture

from mastaba import PyramidSVC
from mastaba.stages.base import flow_through
from mastaba.stages.cells import Cells
from mastaba.stages.curves import Polygons


def main() -> None:
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (8000, 2))
    swirl = np.sin(6 * np.hypot(*X.T) + 2 * np.arctan2(*X.T))
    y = swirl + 2 * (np.abs(X[:, 0] - 0.55) < 0.08) - X[:, 1] + 0.3 * rng.logistic(size=len(X)) > 0
    model, side = PyramidSVC(cell_size=2000).fit(X, y), np.linspace(-1, 1, 300)
    grid, figure = np.dstack(np.meshgrid(side, side)).reshape(-1, 2), Figure((11, 2.5), layout="constrained")
    panels, before = [], 0.0
    for count, stage in enumerate(model.stages_, 1):
        flow = flow_through(model.stages_[:count], grid, 1)
        if isinstance(stage, Polygons):
            panels.append(("Polygons", flow.scores - before, None))
        elif isinstance(stage, Cells):
            cells = stage.tree.route(flow.features)[0][:, 0]
            panels.append((f"{stage.kernel.capitalize()} cells", flow.scores - before, cells))
        before = flow.scores
    panels.append(("Blended and calibrated", before, None))
    first, *others = figure.subplots(1, 1 + len(panels), subplot_kw={"xticks": [], "yticks": [], "aspect": 1})
    first.scatter(*X.T, 1, np.where(y, "#b2182b", "#2166ac"), linewidths=0)
    first.set(title="Training rows", xlim=(-1, 1), ylim=(-1, 1))
    for axes, (title, scores, cells) in zip(others, panels, strict=True):
        reach = np.abs(scores).max()
        axes.contourf(side, side, scores.reshape(300, 300), np.linspace(-reach, reach, 13), cmap="RdBu_r")
        for cell in [] if cells is None else np.unique(cells):
            axes.contour(side, side, (cells == cell).reshape(300, 300), [0.5], colors="black", linewidths=0.7)
        axes.set_title(title)
    save_picture(figure, Path(__file__).parent.parent / "docs" / "images" / "pyramid.png")


if __name__ == "__main__":
    main()
