"""The self-tuning model. `estimator.py` reads as the method; the other files are its steps."""

from mastaba.estimators.pyramid.estimator import PyramidSVC

__all__ = ["PyramidSVC"]
