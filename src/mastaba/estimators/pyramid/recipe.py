"""What a fit may spend, and the settings that the user has fixed."""

from typing import NamedTuple

from mastaba.stages.cells import KERNELS


class Recipe(NamedTuple):
    steps: int  # of tuning; a large table gets more
    batch: int  # the rows of each step's small SVM
    cell_sizes: tuple[int, ...]  # for rows that fill few, more and many dimensions; or one for all
    polygon_cells: float  # rows × columns × scores that the polygons may be fitted on
    rounds: int = 1  # each holds out other rows and tunes its own levels; the model is their mean
    small_table_rounds: int = 4
    kernels: tuple[str, ...] = KERNELS  # a level each
    C: float | None = None
    gamma: float | None = None
    polygons: bool = True
    learn_metric: bool = True


EFFORTS = {
    "fast": Recipe(9, 500, (1200,), 1e7, small_table_rounds=1),
    "balanced": Recipe(20, 750, (2500, 5000, 10_000), 3e7),
    "best": Recipe(40, 1400, (5000, 10_000, 20_000), 1e8, rounds=3),
}
