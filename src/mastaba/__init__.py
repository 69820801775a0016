"""Kernel SVM classifiers for tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mastaba.errors import InputError as InputError
from mastaba.version import __version__ as __version__

if TYPE_CHECKING:
    from mastaba.estimators.svc import SVC as SVC

# Imported on first use, so that `mastaba --help` loads no numerical library.
_HOMES = {
    "SVC": "estimators.svc",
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
