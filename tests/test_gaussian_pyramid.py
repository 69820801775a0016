import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from mastaba import GaussianPyramidSVC, InputError, load, reduce, save
from mastaba.estimators.class_gaussians import ClassGaussians
from mastaba.estimators.reduction import Source, unfold
from mastaba.stages.base import score

seeds, sizes = st.integers(0, 999), st.sampled_from([1, 3, 5, 9])


def double_loop(X, mask):
    size = len(mask)
    padded = np.pad(X, size // 2, mode="reflect")
    out = np.empty(((len(X) + 1) // 2, (X.shape[1] + 1) // 2))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = (mask * padded[2 * i : 2 * i + size, 2 * j : 2 * j + size]).sum()
    return out


@parametrize_with_checks([GaussianPyramidSVC()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@given(
    seeds, st.lists(st.integers(1, 12), min_size=1, max_size=4), st.integers(1, 11), sizes, st.integers(1, 3)
)
def test_reduce_equals_a_double_loop(seed, counts, columns, size, levels):
    random = np.random.default_rng(seed)
    y = random.permutation(np.repeat(list("abcd")[: len(counts)], counts))
    X, mask = random.normal(size=(len(y), columns)), random.random((size, size))
    reduced, labels = reduce(X, y, mask=mask, levels=levels)
    for label in set(y):
        expected = X[y == label]
        for _ in range(levels):
            expected = double_loop(expected, mask)
        np.testing.assert_allclose(reduced[labels == label], expected, atol=1e-9)


def test_reduce_joins_its_blocks_and_knows_the_binomial_mask():
    X = np.random.default_rng(0).normal(size=(101, 3001))
    mask = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256
    np.testing.assert_allclose(reduce(X, size=5, mask="binomial"), double_loop(X, mask), atol=1e-12)


@given(seeds, st.integers(1, 20), sizes, st.integers(1, 3))
def test_folded_weights_score_a_row_as_its_reduced_copy(seed, columns, size, levels):
    random = np.random.default_rng(seed)
    row, mask = random.normal(size=(1, columns)), random.random((size, size))
    source = Source(None, random.permutation(columns), random.choice([-1.0, 1.0], columns))
    reduced = reduce(row[:, source.order] * source.signs, mask=mask, levels=levels)
    weights = random.normal(size=(reduced.shape[1], 2))
    np.testing.assert_allclose(row @ unfold(weights, source, mask, levels), reduced @ weights, atol=1e-8)


def test_an_even_size_is_refused():
    with pytest.raises(InputError, match="odd, so that it has a centre"):
        GaussianPyramidSVC(4).fit(np.eye(4), [0, 0, 1, 1])
    with pytest.raises(InputError, match="odd"):
        reduce(np.eye(4), mask=np.ones((2, 2)))


def test_reduce_names_the_cell_that_it_cannot_blend():
    frame = pd.DataFrame({"size": [1, None, 3], "town": list("aba")})
    with pytest.raises(InputError, match="'town' does not hold numbers"):
        reduce(frame)
    with pytest.raises(InputError, match="'size' has a gap in row 1"):
        reduce(frame[["size"]])


def test_oversampling_moves_the_svm_and_leaves_the_probabilities_true():
    random = np.random.default_rng(0)
    y = random.random(8000) < 0.1
    X = random.normal(size=(8000, 6)) + 0.5 * y[:, None]
    even, plain = (GaussianPyramidSVC(oversample=on).fit(X[:4000], y[:4000]) for on in (True, False))
    svm_calls = [(score(model.stages_[:2], X[4000:], 1)[y[4000:]] > 0).mean() for model in (even, plain)]
    assert svm_calls[0] > svm_calls[1] + 0.1
    for model in (even, plain):
        assert model.predict_proba(X[4000:])[:, 1].mean() == pytest.approx(0.1, abs=0.015)


def test_the_order_of_the_file_does_not_matter():
    X, y = load_breast_cancer(return_X_y=True)
    by_class = np.argsort(y[:400])
    model, other = (
        GaussianPyramidSVC().fit(X[:400], y[:400]),
        GaussianPyramidSVC().fit(X[by_class], y[by_class]),
    )
    np.testing.assert_allclose(model.predict_proba(X), other.predict_proba(X), atol=1e-9)
    assert model.score(X[400:], y[400:]) > 0.93


@pytest.mark.parametrize("oversample", [True, False])
def test_shuffled_labels_score_at_chance(oversample):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(4000, 30)), random.random(4000) < 0.2
    model = GaussianPyramidSVC(oversample=oversample).fit(X[:1000], y[:1000])
    assert balanced_accuracy_score(y[1000:], model.predict(X[1000:])) == pytest.approx(0.5, abs=0.02)
    assert np.abs(model.predict_proba(X[1000:])[:, 1] - 0.2).mean() < 0.04


def test_correlation_lines_up_columns_that_would_cancel():
    random = np.random.default_rng(0)
    hidden = random.normal(size=(30000, 2))
    X = np.tile(hidden, 20) * random.choice([-1, 1], 40) + random.normal(size=(30000, 40))
    model = GaussianPyramidSVC().fit(X, hidden[:, 0] > 0)
    np.testing.assert_allclose(model.correlation_, np.corrcoef(X.T), atol=1e-9)
    lined_up = X[:, model.order_] * model.signs_
    assert (np.corrcoef(lined_up.T).diagonal(1) > 0.4).sum() == 38
    assert model.score(X, hidden[:, 0] > 0) > 0.91
    assert model.feature_importances_[::2].sum() > 0.85


def test_many_classes_and_an_automatic_size():
    X, y = load_digits(return_X_y=True)
    model = GaussianPyramidSVC("auto").fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.88
    same = GaussianPyramidSVC(model.size_).fit(X[::2], y[::2])
    np.testing.assert_allclose(model.predict_proba(X), same.predict_proba(X))
    assert np.isfinite(model.gaussians_before_.distances).all()  # the corner pixels never vary


@pytest.mark.parametrize(("impute", "fill"), [("mean", 4.0), ("median", 2.0), ("mode", 1.0)])
def test_tables_with_text_and_gaps_save_and_load(impute, fill, tmp_path):
    frame = pd.DataFrame({"size": [1, 1, 2, 6, 10, None] * 5, "town": list("aabbc") * 6})
    save(GaussianPyramidSVC(impute=impute).fit(frame, frame["size"] > 3), tmp_path / "model.mastaba")
    model = load(tmp_path / "model.mastaba")
    assert list(model.correlation_) == ["size", "town=a", "town=b", "town=c"]
    scores = model.decision_function(pd.DataFrame({"size": [None, fill, fill + 1], "town": "a"}))
    assert scores[0] == pytest.approx(scores[1])
    assert scores[0] != pytest.approx(scores[2])


@pytest.mark.parametrize("columns", [1, 3, 200])
def test_the_distance_is_bhattacharyyas(columns):
    random = np.random.default_rng(0)
    codes = np.arange(40000) % 2
    rows = random.normal(size=(40000, columns))
    rows[:, 0] = rows[:, 0] * (1 + (columns < 200) * codes) + 6 * codes
    expected = 36 / 8 if columns == 200 else 36 / (8 * 2.5) + np.log(2.5 / 2) / 2
    gaussians = ClassGaussians.fit(rows, codes)
    assert gaussians.distances[0, 1] == pytest.approx(expected, rel=0.05)
    means, _ = gaussians.plane()
    np.testing.assert_allclose(means, [[-3, 0], [3, 0]], atol=0.1)


@pytest.mark.parametrize("odd", [0.0, np.nan, 1e30])
@pytest.mark.parametrize("container", [np.array, sp.csr_matrix])
def test_a_large_batch_scores_as_its_rows_do(container, odd):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.4, (900, 30)) * np.arange(30.0)
    model = GaussianPyramidSVC().fit(X, (X[:, 5] > 0) * 1 + (X[:, 9] > 0))
    X[3, 5] = odd
    alone = np.vstack([model.decision_function(row[None]) for row in X[:20]])
    np.testing.assert_allclose(model.decision_function(container(X))[:20], alone, rtol=1e-9, atol=1e-9)
