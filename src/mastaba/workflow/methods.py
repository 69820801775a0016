"""The one table of the methods. It imports none until asked, so that `--help` can list them."""

import warnings
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

from mastaba.errors import InputError


class Method(NamedTuple):
    estimator: str  # its name in the package
    kernel: str = ""  # of an exact SVM, whose time grows with the square of the rows


METHODS = {
    "pyramid": Method("PyramidSVC"),
    "svc": Method("SVC", "rbf"),
    "pfw": Method("PFWClassifier"),
    "polygon": Method("PolygonSVC"),
    "gaussian-pyramid": Method("GaussianPyramidSVC"),
    "svc-linear": Method("SVC", "linear"),
    "svc-poly": Method("SVC", "poly"),
    "svc-sigmoid": Method("SVC", "sigmoid"),
}
EFFORTS = ("fast", "balanced", "best")


@dataclass
class Recipe:
    """How to make a model. Each field is an option of `mastaba train`."""

    method: str = "pyramid"
    effort: str | None = None
    metric: str | None = None
    positive: Any = None
    seed: int = 0
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        from mastaba.engine.threads import thread_count
        from mastaba.validation.metrics import METRICS

        if self.metric:  # scikit-learn and the JSON results spell it with an underscore
            self.metric = self.metric.replace("_", "-")
        for option, allowed in ("method", METHODS), ("effort", EFFORTS), ("metric", METRICS):
            if (given := getattr(self, option)) not in (None, *allowed):
                raise InputError(f"--{option} takes {', '.join(allowed)}, not {given!r}.")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"--seed takes a whole number from 0 to {2**31 - 1}, not {self.seed}.")
        thread_count(self.n_jobs)

    def model(self, time_budget: float | None = None) -> Any:
        """An unfitted TableModel. `time_budget` is for each fit of its estimator."""
        package, method = import_module("mastaba"), METHODS[self.method]
        estimator = getattr(package, method.estimator)()
        wanted = {
            "kernel": method.kernel or None,
            "probability": True,
            "random_state": self.seed,
            "n_jobs": self.n_jobs,
            "effort": self.effort,
            "time_budget": time_budget,
        }
        takes = estimator.get_params()
        estimator.set_params(
            **{name: value for name, value in wanted.items() if name in takes and value is not None}
        )
        return package.TableModel(
            estimator, metric=self.metric, positive=self.positive, random_state=self.seed
        )

    def warn_of_unused(self, time_budget: float | None) -> None:
        takes = self.model().estimator.get_params()
        for name, given in ("effort", self.effort), ("time_budget", time_budget):
            if given is not None and name not in takes:
                warnings.warn(f"--{name.replace('_', '-')} has no effect on {self.method}.", stacklevel=3)
