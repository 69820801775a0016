"""Trains and predicts on a Dask cluster. Needs the dask extra."""

from mastaba.cluster.connection import connect
from mastaba.cluster.frames import fit, predict
from mastaba.cluster.workflow import predict_files, train

__all__ = ["connect", "fit", "predict", "predict_files", "train"]
