"""Kernel SVM classifiers for tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mastaba.errors import InputError as InputError
from mastaba.version import __version__ as __version__

if TYPE_CHECKING:
    from mastaba.estimators.gaussian_pyramid import GaussianPyramidSVC as GaussianPyramidSVC
    from mastaba.estimators.pfw import PFWClassifier as PFWClassifier
    from mastaba.estimators.polygon import PolygonSVC as PolygonSVC
    from mastaba.estimators.pyramid import PyramidSVC as PyramidSVC
    from mastaba.estimators.reduction import reduce as reduce
    from mastaba.estimators.svc import SVC as SVC
    from mastaba.estimators.table_model import TableModel as TableModel
    from mastaba.files.model_file import load as load
    from mastaba.files.model_file import save as save
    from mastaba.files.reading import read_table as read_table
    from mastaba.files.source import TableWarning as TableWarning
    from mastaba.workflow.comparison import compare as compare
    from mastaba.workflow.evaluation import evaluate as evaluate
    from mastaba.workflow.explanation import explain as explain
    from mastaba.workflow.prediction import predict as predict
    from mastaba.workflow.training import train as train

# Imported on first use, so that `mastaba --help` loads no numerical library.
_HOMES = {
    "SVC": "estimators.svc",
    "GaussianPyramidSVC": "estimators.gaussian_pyramid",
    "PFWClassifier": "estimators.pfw",
    "PolygonSVC": "estimators.polygon",
    "PyramidSVC": "estimators.pyramid",
    "TableModel": "estimators.table_model",
    "load": "files.model_file",
    "save": "files.model_file",
    "read_table": "files.reading",
    "reduce": "estimators.reduction",
    "compare": "workflow.comparison",
    "evaluate": "workflow.evaluation",
    "explain": "workflow.explanation",
    "predict": "workflow.prediction",
    "train": "workflow.training",
    "TableWarning": "files.source",
}
_EXTRAS = ("cluster", "export", "report", "stego")

__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _EXTRAS:
        return import_module(f"mastaba.{name}")
    if name in _HOMES:
        return getattr(import_module(f"mastaba.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'mastaba' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_EXTRAS]
