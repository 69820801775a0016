"""What a fit may spend, and the settings that the user has fixed."""

from typing import NamedTuple

from mastaba.stages.cells import KERNELS


class Recipe(NamedTuple):
    kernels: tuple[str, ...]  # a level each
    steps: int  # of tuning
    batch: int  # rows in each of a step's small SVMs
    cell_sizes: tuple[int, ...]  # the first that keeps neighbours together is used
    rounds: int  # each holds out other rows and tunes its own levels; the model is their mean
    polygon_cells: float  # rows × columns × scores that the polygons may be fitted on
    small_table_rounds: int = 4
    C: float | None = None
    gamma: float | None = None
    polygons: bool = True
    learn_metric: bool = True


EFFORTS = {
    "fast": Recipe(KERNELS[:1], 8, 900, (3000,), 1, 1e7, small_table_rounds=1),
    "balanced": Recipe(KERNELS, 14, 1200, (5000, 9000, 18_000), 1, 3e7),
    "best": Recipe(KERNELS, 30, 1600, (9000, 18_000, 30_000), 3, 1e8),
}
