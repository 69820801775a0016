"""The other libraries, used as a careful person would. Each takes a table as it is."""

from typing import Any, Self

import lightgbm
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC as LibSVC

try:
    from sklearnex.svm import SVC as IntelSVC
except ImportError:  # it exists only for x86
    IntelSVC = None

FastestSVC = IntelSVC or LibSVC


def prepared(estimator: Any) -> Any:
    """Behind z-scores, filled gaps and one-hot text."""
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=200),
    )
    return make_pipeline(columns, estimator)


class LightGBM:
    """63 leaves and up to 2,000 rounds or 20,000 trees, stopped early on a tenth of the rows."""

    def fit(self, X: Any, y: Any) -> Self:
        text = X.select_dtypes(exclude="number") if isinstance(X, pd.DataFrame) else {}
        self.categories = {name: pd.CategoricalDtype(X[name].dropna().unique()) for name in text}
        self.classes_, codes = np.unique(y, return_inverse=True)
        X, held = self._coded(X), np.random.default_rng(0).random(len(y)) < 0.1
        rounds = min(2000, 20_000 // len(self.classes_))
        self.model = lightgbm.LGBMClassifier(n_estimators=rounds, num_leaves=63, reg_lambda=1.0, verbose=-1)
        stop = lightgbm.early_stopping(50, verbose=False)
        self.model.fit(X[~held], codes[~held], eval_X=X[held], eval_y=codes[held], callbacks=[stop])
        return self

    def predict_proba(self, X: Any) -> Any:
        return self.model.predict_proba(self._coded(X))

    def predict(self, X: Any) -> Any:
        return self.classes_[self.predict_proba(X).argmax(1)]

    def _coded(self, X: Any) -> Any:
        if not isinstance(X, pd.DataFrame):
            return X
        X = X.astype(self.categories) if self.categories else X
        return X.set_axis([f"x{place}" for place in range(X.shape[1])], axis=1)  # it refuses some names
