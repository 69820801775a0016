"""What a fit may spend, and the settings that the user has fixed."""

from typing import NamedTuple

from mastaba.stages.cells import KERNELS


class Recipe(NamedTuple):
    kernels: tuple[str, ...]  # a level each
    steps: int  # of tuning
    batches: int  # small SVMs in each step
    batch: int  # the rows of each
    cell_sizes: tuple[int, ...]  # the first that keeps neighbours together is used
    rounds: int  # each holds out other rows and tunes its own levels; the model is their mean
    polygon_cells: float  # rows × columns × scores that the polygons may be fitted on
    small_table_rounds: int = 4
    C: float | None = None
    gamma: float | None = None
    polygons: bool = True
    learn_metric: bool = True


EFFORTS = {
    "fast": Recipe(KERNELS[:1], 7, 2, 600, (2000,), 1, 1e7, small_table_rounds=1),
    "balanced": Recipe(KERNELS, 20, 1, 750, (2500, 5000, 10_000), 1, 3e7),
    "best": Recipe(KERNELS, 30, 2, 1200, (5000, 10_000, 20_000), 3, 1e8),
}
