"""Time and memory on a synthetic table as large as the pyramid paper's Swarm data."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from measure import peak_megabytes, print_table, timed
from sklearn.svm import SVC, LinearSVC

from mastaba import GaussianPyramidSVC
from reproduction.common import factor_table

ROWS, COLUMNS = 23_309, 2_400
_TEST_ROWS, _WARM_UP_ROWS = 2_000, 600
_NOISE = 3.0
_SPREAD = (20 + _NOISE**2) ** 0.5


def run() -> None:
    models = {f"Mask {size}": GaussianPyramidSVC(size) for size in (3, 5, 7, 9)}
    _report({**models, "scikit-learn `LinearSVC`": LinearSVC()})


def run_rbf() -> None:
    """Apart from the rest, since it takes minutes."""
    _report({"scikit-learn RBF `SVC`": SVC()})


def _report(models: dict[str, Any]) -> None:
    print_table(
        f"A synthetic {ROWS:,} × {COLUMNS:,} table of {ROWS * COLUMNS * 8 / 1e6:.0f} MB",
        ["Method", "Fit s", "CPU s", "Peak MB", "Added by the fit", "Accuracy"],
        ([name, *_in_new_process(model)] for name, model in models.items()),
    )


def _in_new_process(model: Any) -> list[Any]:
    """A process's peak memory never falls, so each fit needs its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure, model).result()


def _measure(model: Any) -> list[Any]:
    X, y = factor_table(ROWS, COLUMNS, noise=_NOISE)
    X /= _SPREAD  # the peers want unit variance
    model.fit(X[:_WARM_UP_ROWS, :100], y[:_WARM_UP_ROWS])
    before, cpu = peak_megabytes(), time.process_time()
    seconds, _ = timed(lambda: model.fit(X, y))
    cpu, peak = time.process_time() - cpu, peak_megabytes()
    new, truth = factor_table(_TEST_ROWS, COLUMNS, 1, _NOISE)
    accuracy = model.score(new / _SPREAD, truth)
    return [f"{seconds:.2f}", f"{cpu:.2f}", f"{peak:,.0f}", f"{peak - before:,.0f}", accuracy]
