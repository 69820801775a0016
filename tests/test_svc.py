"""SVC against LIBSVM, through scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris, make_classification
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from mastaba import SVC

WEIGHT_CHECKS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "as in scikit-learn: gamma ignores weights"
    for kind in ("dense", "sparse")
}


@parametrize_with_checks([SVC()], expected_failed_checks=lambda _: WEIGHT_CHECKS)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def table(classes=2, rows=200, seed=0):
    return make_classification(
        rows,
        6,
        n_informative=4,
        n_redundant=0,
        n_classes=classes,
        n_clusters_per_class=1,
        flip_y=0.1,
        random_state=seed,
    )


def test_every_parameter_has_scikit_learns_default():
    ours, theirs = SVC().get_params(), svm.SVC().get_params()
    assert ours == {**theirs, "probability": False, "n_jobs": None}


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("classes", "rows"), [(2, 200), (4, 120), (4, 500)])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_attributes_and_scores_equal_libsvms(kernel, classes, rows, sparse):
    X, y = table(classes, rows)
    X = sp.csr_matrix(X) if sparse else X
    params = {"kernel": kernel, "tol": 1e-8, "class_weight": "balanced", "coef0": 0.5}
    params |= {"gamma": 0.005, "coef0": -1} if kernel == "sigmoid" else {}
    ours, theirs = SVC(**params).fit(X, y), svm.SVC(**params).fit(X, y)
    names = [
        "support_",
        "support_vectors_",
        "n_support_",
        "dual_coef_",
        "intercept_",
        "class_weight_",
        "fit_status_",
    ]
    for name in names + ["coef_"] * (kernel == "linear"):
        mine, expected = getattr(ours, name), getattr(theirs, name)
        assert sp.issparse(mine) == sp.issparse(expected), name
        mine, expected = (a.toarray() if sp.issparse(a) else a for a in (mine, expected))
        np.testing.assert_allclose(mine, expected, atol=5e-3, err_msg=name)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert hasattr(ours, "coef_") == (kernel == "linear")
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    for shape, ties in [("ovo", False), ("ovr", True)]:
        for model in ours, theirs:
            model.set_params(decision_function_shape=shape, break_ties=ties)
        np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def dual_objectives(model, K):
    edges, support = np.r_[0, np.cumsum(model.n_support_)], model.support_
    for first, second in zip(*np.triu_indices(len(model.classes_), 1), strict=True):
        a, b = (slice(edges[code], edges[code + 1]) for code in (first, second))
        c, rows = (
            np.r_[model.dual_coef_[second - 1, a], model.dual_coef_[first, b]],
            np.r_[support[a], support[b]],
        )
        yield np.abs(c).sum() - c @ K[np.ix_(rows, rows)] @ c / 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=120)
@given(
    kernel=st.sampled_from(["linear", "poly", "rbf", "exponential"]),
    scale=st.integers(-6, 6),
    cost=st.integers(-3, 3),
    gamma=st.sampled_from(["scale", "auto"]),
    classes=st.integers(2, 4),
    weighted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_the_dual_objective_is_as_good_as_libsvms(kernel, scale, cost, gamma, classes, weighted, seed):
    X, y = table(classes, 70, seed)
    X *= 10.0**scale
    weights = np.random.default_rng(seed).uniform(0.1, 3, len(y)) if weighted else None
    gamma = "scale" if kernel == "poly" else gamma
    ours = SVC(kernel=kernel, C=10.0**cost, gamma=gamma, max_iter=200_000).fit(X, y, weights)
    value = 1 / (6 * X.var()) if gamma == "scale" else 1 / 6
    if kernel == "exponential":
        K = np.exp(-np.sqrt(value) * cdist(X, X))
    else:
        K = pairwise_kernels(X, metric=kernel, filter_params=True, gamma=value, coef0=0)
    theirs = svm.SVC(kernel="precomputed", C=10.0**cost, max_iter=200_000).fit(K, y, weights)
    for mine, expected in zip(dual_objectives(ours, K), dual_objectives(theirs, K), strict=True):
        assert mine >= expected - 1e-3 * abs(expected)


@pytest.mark.parametrize("classes", [2, 3])
def test_precomputed_and_callable_kernels(classes):
    X, y = table(classes)
    expected = svm.SVC(gamma=0.2, tol=1e-6).fit(X[:150], y[:150]).decision_function(X[150:])

    def kernel(a, b):
        return np.exp(-0.2 * cdist(a, b, "sqeuclidean"))

    given_matrix = SVC(kernel="precomputed", tol=1e-6, probability=True).fit(
        kernel(X[:150], X[:150]), y[:150]
    )
    np.testing.assert_allclose(given_matrix.decision_function(kernel(X[150:], X[:150])), expected, atol=1e-4)
    called = SVC(kernel=kernel, tol=1e-6).fit(X[:150], y[:150])
    np.testing.assert_allclose(called.decision_function(X[150:]), expected, atol=1e-4)
    with pytest.raises(ValueError, match="square"):
        SVC(kernel="precomputed").fit(X, y)


def test_a_callable_kernel_takes_rows_that_are_not_numbers():
    words, y = ["aab", "aaa", "abb", "bbb"], [0, 0, 1, 1]
    model = SVC(kernel=lambda a, b: np.array([[u.count("a") * v.count("a") for v in b] for u in a]), C=10)
    assert model.fit(words, y).predict(["aaaa", "b"]).tolist() == [0, 1]


@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_are_calibrated_and_agree_with_predict(classes):
    X, y = table(classes, 1200)
    model = SVC(probability=True, random_state=0).fit(X[:600], y[:600])
    shares = model.predict_proba(X[600:])
    peer = CalibratedClassifierCV(svm.SVC(), ensemble=False).fit(X[:600], y[:600])
    assert log_loss(y[600:], shares) < 1.05 * log_loss(y[600:], peer.predict_proba(X[600:]))
    np.testing.assert_array_equal(model.predict(X[600:]), shares.argmax(1))
    if classes == 2:
        assert (np.diff(shares[np.argsort(model.decision_function(X[600:])), 1]) >= 0).all()
    assert not hasattr(SVC(), "predict_proba")


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", "exponential"])
@pytest.mark.parametrize("classes", [2, 5])
def test_a_row_does_not_depend_on_its_batch(kernel, classes):
    X, y = table(classes, 2500)
    model = SVC(kernel=kernel, C=30).fit(X[:900], y[:900])
    X[-1] *= 1e12
    single = np.concatenate([model.decision_function(X[[row]]) for row in range(0, 2500, 100)])
    np.testing.assert_allclose(single, model.decision_function(X)[::100], atol=1e-7)
    small_batches = np.concatenate([model.predict(part) for part in np.split(X, 50)])
    np.testing.assert_array_equal(model.predict(X), small_batches)


def test_labels_on_the_boundary_are_decided_in_float64():
    X, y = table(2, 1000)
    model = SVC(C=100).fit(X, y)
    scores = model.decision_function(X)
    below, above = X[scores < 0][:400], X[scores > 0][:400]
    for _ in range(24):
        middle = (below + above) / 2
        high = model.decision_function(middle)[:, None] > 0
        below, above = np.where(high, below, middle), np.where(high, middle, above)
    assert model.predict(np.r_[below, above]).tolist() == [0] * 400 + [1] * 400


def test_frames_integers_pipelines_and_pickles():
    X, y = load_iris(return_X_y=True, as_frame=True)
    X, y = (X * 10).round().astype(int), y.map({0: "a", 1: "b", 2: "c"})
    ours, theirs = (make_pipeline(StandardScaler(), kind()).fit(X, y) for kind in (SVC, svm.SVC))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X))
    model = CalibratedClassifierCV(SVC()).fit(X, y)
    assert model.score(X, y) > 0.9
    with pytest.raises(ValueError, match="feature names"):
        SVC().fit(X, y).predict(pd.DataFrame(X.to_numpy(), columns=list("wxyz")))


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("width", [400, 2**31 - 1 >> 10])
def test_wide_sparse_rows(kernel, width):
    rng = np.random.default_rng(0)
    columns = rng.choice(width, 400, replace=False)[rng.integers(0, 400, 3000)]
    X = sp.csr_matrix((rng.normal(size=3000), columns, np.arange(0, 3001, 10)), (300, width))
    X.sum_duplicates()
    y = np.asarray(X.sum(1)).ravel() > 0
    ours, theirs = (kind(kernel=kernel, tol=1e-6).fit(X[:30], y[:30]) for kind in (SVC, svm.SVC))
    for rows in X, X[-1:]:
        np.testing.assert_allclose(ours.decision_function(rows), theirs.decision_function(rows), atol=1e-4)
