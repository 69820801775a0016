import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from mastaba import SVC, InputError, PFWClassifier, load, save


def equation_16(x, sample, printed):
    """One value's degree in the profile of `sample`, written as the paper writes it."""
    mean, sigma = sample.mean(), sample.std()
    if not sample.min() <= x <= sample.max():
        return 0.0
    a, b, c, d, e, f = mean + sigma * np.array([-3, -2, -1, 1, 2, 3])
    if c <= x <= d or sample.min() == sample.max():
        return 1.0
    if x < a or x > f:
        return 0.0
    base, height = (0.0, 1.0) if printed else (0.5, 0.5)
    if x < b:
        return height * (x - a) / (b - a)
    if x < c:
        return base + height * (x - b) / (c - b)
    return base + height * (e - x) / (e - d) if x <= e else height * (f - x) / (f - e)


def table(seed, rows=60, columns=3, classes=3, gaps=0.1):
    random = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    X = random.standard_t(3, (rows, columns)) * (1 + y[:, None]) + y[:, None]
    X[classes:][random.random(X[classes:].shape) < gaps] = np.nan
    return X, y


@parametrize_with_checks([PFWClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@given(st.integers(0, 999), st.integers(1, 9), st.integers(2, 4), st.booleans())
def test_degrees_follow_the_equations(seed, columns, classes, printed):
    X, y = table(seed, 60, columns, classes)
    new, _ = table(seed + 1, 15, columns, classes)
    model = PFWClassifier("printed" if printed else "polygon").fit(X, y)
    samples = [[cells[~np.isnan(cells)] for cells in X[y == label].T] for label in range(classes)]
    expected = np.array(
        [
            [[equation_16(x, s, printed) for x, s in zip(row, own, strict=True)] for own in samples]
            for row in new
        ]
    )
    means = expected.sum(2) / np.maximum(1, (~np.isnan(new)).sum(1))[:, None]
    np.testing.assert_allclose(model.transform(new), expected.reshape(15, -1), atol=1e-9)
    np.testing.assert_allclose(model.membership_degrees(new), means, atol=1e-9)
    np.testing.assert_allclose(means[np.arange(15), model.predict(new)], means.max(1), atol=1e-9)
    leads = means[:, :, None] > means[:, None, :] + 1e-6
    chances = model.predict_proba(new)
    assert (chances[:, :, None] >= chances[:, None, :])[leads].all()


@pytest.mark.parametrize(
    ("membership", "expected"),
    [("polygon", [1, 1, 0.75, 0.5, 0.25, 0, 0]), ("printed", [1, 1, 0.5, 0, 0.5, 0, 0])],
)
def test_degrees_at_each_border(membership, expected):
    X, y = [[2.0], [10], [18], [99]], [0, 0, 0, 1]
    model = PFWClassifier(membership).fit(X, y, sample_weight=[1, 30, 1, 1])  # mean 10, σ 2
    z = np.array([0, 1, 1.5, 2, 2.5, 3, 3.5])[:, None]
    for side in (-1, 1):
        np.testing.assert_allclose(model.membership_degrees(10 + side * 2 * z)[:, 0], expected, atol=1e-9)


def test_profiles_show_moved_borders_and_null_bands():
    frame = pd.DataFrame({"size": [0, 0, 0, 0, 5, 7, 7]})
    model = PFWClassifier().fit(frame, list("aaaaabb"))
    np.testing.assert_allclose(
        model.profiles_.loc["a", "size"], [1, 2, 0, 5, np.nan, np.nan, 0, 3, 5, np.nan]
    )
    degrees = model.transform(pd.DataFrame({"size": [-0.01, 0, 5, 5.01, 7, 7.01]}))
    np.testing.assert_allclose(degrees.T, [[0, 1, 0.5, 0, 0, 0], [0, 0, 0, 0, 1, 0]])
    assert list(model.get_feature_names_out()) == ["size in a", "size in b"]


@given(st.integers(0, 999), st.floats(0.01, 100), st.integers(1, 40))
def test_rounding_does_not_move_a_value_off_a_border(seed, unit, copies):
    halves, fifth = [0, 1] * 5, [0, 0, 0, 0, 1] * 2  # 1 is at z = 1, and at z = 2
    X = unit * np.random.default_rng(seed).permutation(np.tile(np.c_[halves, fifth], (copies, 1)))
    model = PFWClassifier("printed").partial_fit(X, np.zeros(len(X), int))
    borders = model.profiles_.loc[0].loc[:, "LL3":"RR3"]
    null = np.nan
    np.testing.assert_allclose(
        borders / unit, [[null, null, 0, 1, null, null], [null, null, 0, 0.6, 1, null]], atol=1e-12
    )
    np.testing.assert_allclose(model.transform([[unit, unit]]), [[1, 0]], atol=1e-12)


@given(st.integers(0, 999), st.integers(2, 5))
def test_ties_go_to_the_smallest_mean_z(seed, classes):
    X, y = table(seed, 60, 2, classes, gaps=0)
    model, groups = PFWClassifier().fit(X, y), pd.DataFrame(X).groupby(y)
    new = np.r_[X, 30 * X]
    z = (abs(new[:, None] - groups.mean().to_numpy()) / groups.std(ddof=0).to_numpy()).mean(2)
    np.testing.assert_array_equal(model.predict(new), np.lexsort([z, -model.membership_degrees(new)])[:, 0])


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(2, 4))
def test_a_sparse_matrix_gives_what_its_dense_copy_does(seed, columns, classes):
    rng = np.random.default_rng(seed)
    X = rng.normal(2, 1, (120, columns)) * (rng.random((120, columns)) < rng.choice([0, 0.2, 1], columns))
    X[rng.random(X.shape) < 0.05] = np.nan
    y, weights = np.arange(80) % classes, rng.choice([0, 0.3, 1, 5], 80)
    plain, sparse = (PFWClassifier().fit(form(X[:80]), y, weights) for form in (np.asarray, sp.csr_matrix))
    pd.testing.assert_frame_equal(sparse.profiles_, plain.profiles_, rtol=1e-9)
    for method in "membership_degrees", "predict_proba":
        expected = getattr(plain, method)(X)
        np.testing.assert_allclose(getattr(sparse, method)(sp.csr_matrix(X)), expected, atol=1e-9)
    clear = np.diff(np.sort(plain.predict_proba(X))[:, -2:])[:, 0] > 1e-13
    assert (sparse.predict(sp.csr_matrix(X)) == plain.predict(X))[clear].all()


def test_a_tie_goes_to_the_nearest_class():
    model = PFWClassifier().fit([[-2], [2], [-1], [3]], [0, 0, 1, 1])
    assert model.predict([[0.4], [0.6], [-50], [50]]).tolist() == [0, 1, 0, 1]


@given(st.integers(0, 999), st.lists(st.integers(1, 59), unique=True, max_size=5), st.sampled_from([0, 1e9]))
def test_batches_and_merges_equal_one_fit(seed, cuts, shift):
    X, y = table(seed)
    X, y = X[np.argsort(-y)] + shift, np.array(["a", "bb", "ccc"])[-np.sort(-y)]
    parts = [slice(*ends) for ends in pairwise([0, *sorted(cuts), 60])]
    streamed, merged = PFWClassifier(), PFWClassifier().partial_fit(X[parts[0]], y[parts[0]])
    for part in parts:
        streamed.partial_fit(X[part], y[part])
    for part in parts[1:]:
        merged.merge(PFWClassifier().partial_fit(X[part], y[part]))
    whole = PFWClassifier().fit(X, y)
    np.testing.assert_allclose(
        whole.profiles_["std"], pd.DataFrame(X - shift).groupby(y).std(ddof=0).stack(), 1e-6
    )
    for model in (streamed, merged):
        pd.testing.assert_frame_equal(model.profiles_, whole.profiles_, rtol=1e-14, atol=1e-6)
        assert np.isfinite(model.predict_proba(X)).all()


def test_moments_survive_a_large_offset_a_late_start_and_a_light_outlier():
    random = np.random.default_rng(0)
    X, weights = 1e9 + random.normal(size=(200_000, 3)) * [1e-3, 1, 1], np.ones(200_000)
    X[:70_000, 1], X[:4, 2], weights[:4] = np.nan, 0, 1e-20
    profiles = PFWClassifier().fit(X, np.arange(200_000) % 2, weights).profiles_.loc[0]
    for cells, mean, std in zip(X[::2].T - 1e9, profiles["mean"], profiles["std"], strict=True):
        cells, own = cells[~np.isnan(cells)], weights[::2][~np.isnan(cells)]
        assert mean - 1e9 == pytest.approx(np.average(cells, weights=own), abs=1e-6)
        assert std == pytest.approx(np.cov(cells, aweights=own, ddof=0) ** 0.5, rel=1e-6)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("batch", [6000, 20])
def test_probabilities_match_how_often_it_is_right(classes, batch):
    X, y = make_classification(12000, n_informative=6, n_classes=classes, random_state=0)
    model = PFWClassifier()
    for start in range(0, 6000, batch):
        model.partial_fit(X[start : start + batch], y[start : start + batch])
    assert model.predict_proba(X[6000:]).max(1).mean() == pytest.approx(
        model.score(X[6000:], y[6000:]), abs=0.04
    )


def test_noise_gets_no_confidence_from_the_training_rows():
    X, y = np.random.default_rng(0).normal(size=(2200, 500)), np.arange(2200) % 2
    assert log_loss(y[200:], PFWClassifier().fit(X[:200], y[:200]).predict_proba(X[200:])) < 0.72


def test_a_class_without_weight_is_never_predicted():
    X, y = table(0)
    chances = PFWClassifier().fit(X, y, sample_weight=y != 1).predict_proba(X * 100)
    assert (chances[:, 1] < 1e-100).all()


def mixed_types(X):
    return pd.DataFrame(X).astype({0: int, 3: bool, 7: np.float32})


@pytest.mark.parametrize(
    ("layout", "rows", "columns"),
    [
        *((layout, 100_000, 80) for layout in (np.asarray, np.float32, np.asfortranarray, pd.DataFrame)),
        (mixed_types, 100_000, 80),
        (np.asarray, 2000, 4000),
    ],
)
def test_large_input_is_not_copied_and_threads_change_nothing(layout, rows, columns):
    X, y = table(0, rows, columns, 2, gaps=0)
    X = layout(X)
    plain = np.array(X, float, order="C")
    serial = PFWClassifier(n_jobs=1).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(serial, PFWClassifier().fit(plain, y).predict_proba(plain), atol=1e-9)
    tracemalloc.start()
    threaded = PFWClassifier(n_jobs=2).fit(X, y).predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < plain.nbytes / 4
    np.testing.assert_array_equal(serial, threaded)


def test_bad_input_is_named():
    frame = pd.DataFrame({"size": [1, 2, np.inf, 4], "town": list("abab")})
    with pytest.raises(InputError, match="'town' does not hold numbers"):
        PFWClassifier().fit(frame, [0, 0, 1, 1])
    with pytest.raises(InputError, match="'size' has inf in row 2"):
        PFWClassifier().fit(frame[["size"]], [0, 0, 1, 1])
    tall = pd.DataFrame({"count": np.arange(100_000), "size": np.r_[np.ones(99_999), -np.inf]})
    with pytest.raises(InputError, match="'size' has -inf in row 99999"):
        PFWClassifier().fit(tall, tall["count"] % 2)
    with pytest.raises(InputError, match="another PFWClassifier"):
        PFWClassifier().fit(*table(0)).merge(SVC())
    with pytest.raises(InputError, match="same columns"):
        PFWClassifier().fit(*table(0)).merge(PFWClassifier().fit(*table(0, columns=2)))
    with pytest.raises(InputError, match="1 class so far"):
        PFWClassifier().partial_fit([[1.0]], [0]).predict([[1.0]])


def test_it_serves_as_a_kernel():
    random = np.random.default_rng(0)
    y = np.arange(1200) % 2
    X = random.normal(size=(1200, 12)) * (1 + y[:, None])  # a narrow class inside a wide one
    kernel = make_pipeline(PFWClassifier(), SVC()).fit(X[:800], y[:800])
    assert kernel.score(X[800:], y[800:]) > 0.9 > 0.6 > kernel[0].score(X[800:], y[800:])


def test_the_telling_feature_is_the_important_one():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    assert PFWClassifier().fit(X, X[:, 1] > 0).feature_importances_[1] > 0.8


def test_a_loaded_model_goes_on_learning(tmp_path):
    X, y = table(0)
    model = PFWClassifier().fit(X[:30], y[:30])
    save(model, tmp_path / "pfw.mastaba")
    loaded = load(tmp_path / "pfw.mastaba").partial_fit(X[30:], y[30:])
    np.testing.assert_array_equal(loaded.predict_proba(X), model.partial_fit(X[30:], y[30:]).predict_proba(X))
