import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mastaba import SVC, InputError, PolygonSVC, TableModel, load, save
from mastaba.estimators import table_model


def test_an_estimator_of_numbers_gets_the_textbook_encoding(customers):
    table = customers[["plan", "months", "spend"]].assign(spend=customers.spend.mask(customers.index < 20))
    numbers = table[["months", "spend"]]
    scaled = ((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0)
    by_hand = np.c_[table.plan.str.get_dummies(), scaled]
    model = TableModel(LogisticRegression(tol=1e-9)).fit(table, customers.churned)
    expected = LogisticRegression(tol=1e-9).fit(by_hand, customers.churned).predict_proba(by_hand)
    np.testing.assert_allclose(model.predict_proba(table), expected, atol=1e-6)


def test_without_probabilities_it_predicts_as_the_estimator_does():
    X, y = make_classification(120, n_informative=4, n_classes=3, random_state=0)
    model = TableModel(SVC()).fit(X, y)
    assert not hasattr(model, "predict_proba")
    assert (model.predict(X) == make_pipeline(StandardScaler(), SVC()).fit(X, y).predict(X)).all()
    with pytest.raises(InputError, match="probability=True"):
        TableModel(SVC(), metric="f1").fit(X, y)


@pytest.mark.parametrize("positive", [None, 0])
def test_the_threshold_helps_on_new_rows_and_is_kept(positive, tmp_path):
    X, y = make_classification(4000, weights=[0.93], class_sep=0.7, random_state=0)
    plain = TableModel(PolygonSVC()).fit(X[:2000], y[:2000])
    tuned = TableModel(PolygonSVC(), metric="balanced_accuracy", positive=positive).fit(X[:2000], y[:2000])
    before, after = (balanced_accuracy_score(y[2000:], model.predict(X[2000:])) for model in (plain, tuned))
    assert after > before + 0.05
    np.testing.assert_array_equal(tuned.predict_proba(X), plain.predict_proba(X))
    wanted = 1 if positive is None else positive
    assert ((tuned.predict(X) == wanted) == (tuned.predict_proba(X)[:, wanted] > tuned.threshold_)).all()
    assert (tuned.predict(X) == (tuned.decision_function(X) > 0)).all()
    save(tuned, tmp_path / "model")
    for copy in load(tmp_path / "model"), pickle.loads(pickle.dumps(tuned)):
        assert (copy.predict(X) == tuned.predict(X)).all()


def test_it_works_in_a_grid_search(customers):
    search = GridSearchCV(TableModel(SVC()), {"estimator__C": [1e-4, 10]}, cv=2)
    search.fit(customers[["plan", "months", "spend"]], customers.churned)
    assert search.best_params_ == {"estimator__C": 10}


def test_a_huge_sparse_matrix_stays_sparse(monkeypatch):
    monkeypatch.setattr(table_model, "_MOST_SPELT_OUT", 1000)
    X, y = sp.random(80, 300, 0.05, "csr", random_state=0), np.arange(80) % 2
    scores = TableModel(SVC()).fit(X, y).decision_function(X)
    np.testing.assert_allclose(scores, SVC().fit(X, y).decision_function(X))


def test_a_model_of_a_file_takes_records_but_no_bare_array(customers, model_path):
    model = load(model_path)
    np.testing.assert_allclose(
        model.predict_proba(customers.iloc[0].to_dict()), model.predict_proba(customers[:1])
    )
    with pytest.raises(InputError, match="by name"):
        model.predict(np.zeros((1, 5)))
