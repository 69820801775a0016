"""Inputs that have broken SVM libraries."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV

from mastaba import SVC, InputError
from mastaba.engine.progress import listening


def blobs(rows=300, width=5, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 2
    return rng.normal(size=(rows, width)) + y[:, None], y


def assert_as_libsvm(X, y, atol=5e-3, **params):
    ours, theirs = SVC(**params).fit(X, y), svm.SVC(**params).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=atol)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_huge_polynomial_values_end():
    model = SVC(kernel="poly", degree=2, gamma=1).fit([[1, 99999], [2, 99999]], [0, 1])
    assert np.isfinite(model.dual_coef_).all()


def test_nearly_equal_rows_give_finite_probabilities():
    for seed in range(100):
        X, y = blobs(6, 2, seed)
        X[1] = X[0] + 2e-4
        model = SVC(kernel="poly", coef0=10, probability=True, random_state=seed).fit(X, y)
        assert np.isfinite(model.predict_proba(X)).all()


def test_predict_is_the_likeliest_class_on_few_rows():
    X, y = load_iris(return_X_y=True)
    rows = np.random.default_rng(0).permutation(150)[:30]
    model = SVC(class_weight="balanced", probability=True, random_state=0).fit(X[rows], y[rows])
    np.testing.assert_array_equal(model.predict(X), model.predict_proba(X).argmax(1))


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("absent", [0, 2])
def test_a_class_with_no_weight_is_never_predicted(absent, class_weight, probability):
    X, y = np.arange(8.0)[:, None], np.array([0, 0, 0, 1, 1, 1, 2, 2])
    model = SVC(class_weight=class_weight, probability=probability, random_state=0).fit(X, y, y != absent)
    assert model.decision_function(X).shape == (8, 3)
    assert np.isfinite(model.decision_function(X)).all()
    assert absent not in model.predict(np.linspace(-9, 20, 99)[:, None])


def test_class_weights_reach_every_pair():
    X = np.repeat(np.arange(6.0)[:, None], 2, 1)
    model = SVC(class_weight={0: 0.1, 1: 10, 2: 0.5}).fit(X, [0, 0, 1, 1, 2, 2])
    assert model.predict(X[[0, 3, 5]]).tolist() == [1, 1, 2]


def test_a_common_offset_in_float32():
    X, y = blobs()
    assert_as_libsvm((X + 10_000).astype(np.float32), y)


def test_an_overflow_is_named():
    X, y = blobs(20, 30)
    with pytest.raises(InputError, match="overflow"):
        SVC(kernel="poly", gamma=1, degree=70).fit(X + 100, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_high_degree_gives_a_finite_model():
    X, y = blobs(20, 2)
    assert np.isfinite(
        SVC(kernel="poly", gamma=1, degree=40).fit(X + 100, y).decision_function(X + 100)
    ).all()


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid", "exponential"])
def test_constant_data_and_opposite_duplicates_end(kernel):
    y = np.arange(1500) % 3 == 0
    assert not SVC(kernel=kernel).fit(np.full((1500, 3), 7.0), y).predict([[7, 7, 7]])[0]
    X = np.tile(blobs(750)[0], (2, 1))
    assert SVC(kernel=kernel, C=100).fit(X, np.arange(1500) < 750).fit_status_ == 0


def test_a_constant_column_changes_nothing():
    X, y = blobs()
    wider = np.c_[X, np.full(300, 1e7)]
    scores = [SVC(gamma=0.3).fit(rows, y).decision_function(rows) for rows in (X, wider)]
    np.testing.assert_allclose(*scores, atol=1e-9)


@pytest.mark.parametrize("C", [1e-3, 1, 1e3])
@pytest.mark.parametrize("gamma", [1e-3, 1, 1e3])
def test_rare_positives_over_the_whole_grid(C, gamma):
    X, y = blobs(1000)
    keep = (y == 0) | (np.arange(1000) < 50)
    assert_as_libsvm(X[keep], y[keep], C=C, gamma=gamma, tol=1e-5)


@pytest.mark.parametrize("params", [{"gamma": "auto"}, {"C": 1e4}, {"tol": 1e-6}, {"gamma": 1e-9, "C": 1e3}])
def test_unscaled_columns_reach_the_optimum(params):
    X, y = load_breast_cancer(return_X_y=True)
    model = SVC(**params).fit(X, y)
    c = np.zeros(len(y))
    c[model.support_] = model.dual_coef_[0]
    slack = 1 - (2 * y - 1) * (rbf_kernel(X, gamma=model.pairs_.vectors.gamma) @ c + model.intercept_)
    assert max(slack[np.abs(c) < model.C].max(), -slack[c != 0].min()) < 1.5 * model.tol


def test_one_enormous_cell():
    X, y = blobs(1500)
    X[3, 2] = 1e10
    assert_as_libsvm(X, y, gamma=0.2)


@pytest.mark.parametrize("first", [0, 1])
def test_the_attributes_rebuild_the_scores(first):
    X, y = blobs(10)
    model = SVC(gamma=0.5).fit(X, y ^ first)
    rebuilt = rbf_kernel(X, model.support_vectors_, gamma=0.5) @ model.dual_coef_[0] + model.intercept_
    np.testing.assert_allclose(model.decision_function(X), rebuilt, atol=1e-12)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_unsorted_repeated_read_only_csr(index_type):
    rng = np.random.default_rng(0)
    X = sp.csr_array((20, 50))
    X.data, X.indices = rng.normal(size=160), rng.integers(0, 50, 160).astype(index_type)
    X.indptr = np.arange(0, 161, 8, dtype=index_type)
    for array in X.data, X.indices, X.indptr:
        array.flags.writeable = False
    y, clean = np.arange(20) % 2, X.toarray()
    scores = SVC(tol=1e-7).fit(X, y).decision_function(X)
    np.testing.assert_allclose(scores, SVC(tol=1e-7).fit(clean, y).decision_function(clean), atol=1e-6)


def test_memory_maps(tmp_path):
    arrays = (*blobs(), np.linspace(1, 2, 300))
    for index, array in enumerate(arrays):
        np.save(tmp_path / f"{index}.npy", array)
    mapped = [np.load(tmp_path / f"{index}.npy", mmap_mode="r") for index in range(3)]
    np.testing.assert_array_equal(SVC().fit(*mapped).dual_coef_, SVC().fit(*arrays).dual_coef_)


def traced(job):
    """Bytes still held after the job, and at its peak."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_discarded_models_hold_no_memory():
    X, y = blobs(200, 50)
    X = (X * 3).astype(int)
    SVC().fit(X, y)
    held, _ = traced(lambda: all(SVC().fit(X, y) for _ in range(200)))
    assert held < 1_000_000


def test_memory_stays_within_the_cache_size():
    X, y = blobs(9000, 200)
    SVC().fit(X[::5] / 9, y[::5]).predict(X)
    _, peak = traced(lambda: SVC(cache_size=20, gamma=0.02).fit(X, y).predict(X))
    assert peak < 20 * 2**20 + 4 * X.nbytes


def test_the_cache_size_does_not_change_the_model():
    X, y = blobs(100)
    np.testing.assert_array_equal(*(SVC(cache_size=size).fit(X, y).dual_coef_ for size in (4000, 0.001)))


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning, match="scaling"):
        assert SVC(max_iter=3).fit(*blobs()).fit_status_ == 1


def threaded_fit(_=None):
    return SVC(n_jobs=2).fit(*blobs(3000)).dual_coef_


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_forks_and_worker_processes_give_the_serial_result():
    X, y = blobs(3000)
    serial = SVC(n_jobs=1).fit(X, y).dual_coef_
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(threaded_fit, range(3)))
    if hasattr(os, "fork"):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            results.append(pool.apply_async(threaded_fit).get(120))
    for result in results:
        np.testing.assert_array_equal(result, serial)
    searches = [GridSearchCV(SVC(n_jobs=n), {"C": [1, 9]}, cv=2, n_jobs=n).fit(X, y) for n in (1, 2)]
    np.testing.assert_array_equal(*(search.cv_results_["mean_test_score"] for search in searches))


@pytest.fixture
def ctrl_c():
    """A process that a shell starts in the background inherits an ignored SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("classes", [2, 4])
def test_ctrl_c_stops_every_thread(classes):
    expected = threaded_fit()
    rng = np.random.default_rng(0)
    X, y, solved = rng.normal(size=(80_000, 8)), rng.integers(0, classes, 80_000), []
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt), listening(lambda *step: solved.append(step)):
        SVC(C=1e4, n_jobs=2).fit(X, y)
    assert not solved
    np.testing.assert_array_equal(threaded_fit(), expected)


def test_another_processor_with_nowhere_to_cache():
    """No vector extensions, and no cache locator, as in a read-only install with no home."""
    script = """
import numba.core.caching as caching
caching.CacheImpl._locator_classes = []
from sklearn import datasets, svm
from mastaba import SVC
X, y = datasets.load_digits(return_X_y=True)
assert (SVC().fit(X, y > 4).predict(X + 1) == svm.SVC().fit(X, y > 4).predict(X + 1)).mean() > 0.998
"""
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
