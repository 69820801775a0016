import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, recall_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from mastaba import PolygonSVC
from mastaba.columns.plan import ColumnPlan
from mastaba.engine.primal import Descent
from mastaba.engine.smoothing import Smoother
from mastaba.estimators.base import Rows
from mastaba.estimators.polygon import _calibration
from mastaba.estimators.polygon_fit import PolygonProblem
from mastaba.stages.base import Flow
from mastaba.stages.link import Link

REASON = "weights move neither the knots nor the held-out rows, and repeated rows do"


@parametrize_with_checks(
    [PolygonSVC()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": REASON,
        "check_sample_weight_equivalence_on_sparse_data": REASON,
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def mixed(rows, seed=0, classes=2):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "bent": rng.normal(size=rows),
            "gappy": np.where(rng.random(rows) < 0.3, np.nan, rng.normal(size=rows)),
            "mostly zero": rng.exponential(size=rows) * (rng.random(rows) < 0.3),
            "text": rng.choice(np.array(["a", "b", "c", None]), rows),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
            "constant": 7.0,
        }
    )
    score = 2 * np.sin(2 * frame["bent"]) + (frame["text"] == "b") + 0.5 * rng.normal(size=rows)
    return frame, np.digitize(score, np.quantile(score, np.arange(1, classes) / classes))


def accuracy(X, y):
    half = len(y) // 2
    return PolygonSVC().fit(X[:half], y[:half]).score(X[half:], y[half:])


def smoothed(seed, rows):
    frame, y = mixed(rows, seed)
    plan, values = ColumnPlan.learn(frame)
    problem = PolygonProblem(plan, Rows(values, y, np.ones(rows)), 2, 1)
    smoother = Smoother(problem.hats, 1)
    descent = Descent(smoother, problem.targets[:, 0], problem.costs, np.zeros(problem.hats.size))
    smoother.adapt(descent)
    return problem, values, smoother, descent


@given(st.integers(0, 1000), st.integers(5, 300))
def test_the_design_interpolates_and_its_transpose_agrees(seed, rows):
    problem, values, smoother, _ = smoothed(seed, rows)
    rng = np.random.default_rng(seed)
    weights, residuals = rng.normal(size=problem.hats.size), rng.normal(size=rows)
    heights = problem.hats.heights(weights)
    expected = heights[-1]
    for cells, knots, start in zip(values.T, problem.knots, problem.hats.starts, strict=False):
        known = np.interp(cells, knots, heights[start : start + len(knots)])
        expected += np.where(np.isnan(cells), heights[start + len(knots)], known)
    np.testing.assert_allclose(smoother.scores(weights), expected, atol=1e-5)
    assert smoother.pull(residuals) @ weights == pytest.approx(residuals @ smoother.scores(weights))


def test_the_descent_reaches_the_minimum():
    _, _, smoother, descent = smoothed(0, 500)
    assert descent.run(2000, 1e-15)
    slack = np.maximum(0, 1 - descent.targets * smoother.scores(descent.weights))
    np.testing.assert_allclose(
        smoother.pull(descent.targets * slack), smoother.penalty(descent.weights), atol=1e-3
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_contributions_are_the_polygons_and_sum_to_the_score(classes):
    frame, y = mixed(1500, classes=classes)
    model = PolygonSVC().fit(frame, y)
    parts = model.contributions(frame).reshape(1500, 6, -1)
    scores, chances = parts.sum(1) + model.intercept_, model.predict_proba(frame)
    np.testing.assert_allclose(model.decision_function(frame).reshape(1500, -1), scores, atol=1e-12)
    both = np.c_[np.zeros(1500), scores] if classes == 2 else scores
    np.testing.assert_array_equal(model.predict(frame), both.argmax(1))
    assert (np.diff(np.take_along_axis(chances, both.argsort(1), 1)) >= 0).all()
    bent, text = model.polygons_["bent"].iloc[:-1], model.polygons_["text"]
    np.testing.assert_allclose(parts[:, 0, -1], np.interp(frame["bent"], bent.index, bent.iloc[:, -1]))
    np.testing.assert_allclose(parts[frame["text"] == "b", 3][0], text.loc["b"])
    np.testing.assert_allclose(parts[frame["text"].isna(), 3][0], text.iloc[-1])
    assert "constant" not in model.polygons_
    assert model.feature_importances_.argsort()[-2:].tolist() == [3, 0]


@given(st.integers(0, 1000), st.sampled_from([100, 3000]), st.floats(-3, 3))
def test_moving_the_threshold_into_the_intercept_keeps_the_probabilities(seed, rows, offset):
    rng = np.random.default_rng(seed)
    scores, weights = rng.normal(size=(rows, 1)), np.ones(rows)
    codes = (scores[:, 0] ** 3 + rng.logistic(size=rows) > offset).astype(int)
    shift, link = _calibration(scores, codes, weights, True)
    expected = Link.fit(scores, codes, weights).apply(Flow(None, None, scores), 1).scores
    found = link.apply(Flow(None, None, np.vstack([scores + shift, [0]])), 1).scores
    np.testing.assert_allclose(found, np.vstack([expected, [0]]), atol=1e-9)


def test_steps_and_spikes_are_caught():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(8000) < 0.1, 0.4321, rng.random(8000))
    assert accuracy(np.c_[x, rng.random(8000)], (x == 0.4321) | (x > 0.8)) > 0.99


@pytest.mark.parametrize("spelling", [np.array(["open", "closed"]), np.array([0.0, 1.0])])
def test_a_column_that_separates_the_classes_is_never_flattened(spelling):
    for seed in range(25):
        frame, y = mixed(400, seed, classes=3)
        frame["leak"] = spelling[y // 2]
        assert PolygonSVC().fit(frame[:160], y[:160] // 2).score(frame[160:], y[160:] // 2) == 1, seed


def test_a_gap_is_a_value_of_its_own():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    X[X[:, 1] > 0.5, 1] = np.nan
    X[:, 2] = np.where(X[:, 2] > 0, 1, np.nan)
    assert accuracy(X, np.isnan(X[:, 1])) == accuracy(X, np.isnan(X[:, 2])) == 1


def test_every_value_with_enough_rows_is_kept():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 1000, (30_000, 2))
    assert accuracy(pd.DataFrame(codes.astype(str)), rng.integers(0, 2, 1000)[codes[:, 0]]) > 0.995


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shares", [(0.55, 0.45), (0.3, 0.45, 0.25)])
def test_noise_gives_the_majority_guess(seed, shares):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(1200, 20)), rng.choice(len(shares), 600, p=shares)
    model = PolygonSVC().fit(X[:600], y)
    np.testing.assert_allclose(model.predict_proba(X[600:]) - np.bincount(y) / 600, 0, atol=1e-9)


def test_straight_polygons_go_on_past_the_data_and_bent_ones_stay_level():
    X = np.random.default_rng(0).normal(size=(3000, 4))
    model = PolygonSVC().fit(X, X[:, 0] > X[:, 1])
    assert model.score(10 * X, X[:, 0] > X[:, 1]) > 0.97
    model = PolygonSVC().fit(X, abs(X[:, 0]) > 1)
    assert np.ptp(model.contributions([[10, 0, 0, 0], [1000, 0, 0, 0]])[:, 0]) == 0


def test_probabilities_are_near_the_true_ones():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 5))
    truth = 1 / (1 + np.exp(1 - 2 * X[:, 0] - np.cos(3 * X[:, 1])))
    y = rng.random(12_000) < truth
    found = PolygonSVC().fit(X[:6000], y[:6000]).predict_proba(X[6000:])
    assert log_loss(y[6000:], found) < log_loss(y[6000:], truth[6000:]) + 0.01


def test_class_weights_move_the_threshold_and_a_weightless_class_is_never_predicted():
    frame, y = mixed(2000, classes=10)
    plain, balanced = (PolygonSVC(class_weight=w).fit(frame, y == 8) for w in (None, "balanced"))
    assert recall_score(y == 8, balanced.predict(frame)) > recall_score(y == 8, plain.predict(frame)) + 0.3
    model = PolygonSVC(class_weight={9: 0}).fit(frame[:80], y[:80])
    assert model.predict_proba(frame)[:, 9].max() == 0


@pytest.mark.parametrize("classes", [2, 3])
def test_threads_and_row_order_change_nothing(classes):
    frame, y = mixed(70_000, classes=classes)
    one = PolygonSVC(n_jobs=1).fit(frame, y).decision_function(frame[:500])
    np.testing.assert_array_equal(PolygonSVC(n_jobs=7).fit(frame, y).decision_function(frame[:500]), one)
    order = np.argsort(y)
    again = PolygonSVC().fit(frame.iloc[order], y[order])
    np.testing.assert_allclose(again.decision_function(frame[:500]), one, atol=1e-3)


def test_sparse_rows_give_the_dense_model():
    X = sp.random(800, 30, 0.1, "csr", random_state=0)
    y = X[:, :10].sum(1).A1 > 0.4
    dense = PolygonSVC().fit(X.toarray(), y)
    np.testing.assert_allclose(PolygonSVC().fit(X, y).predict_proba(X), dense.predict_proba(X))
    assert dense.score(X, y) > 0.9


@given(st.lists(st.floats(-1e100, 1e100) | st.just(np.nan), min_size=2, max_size=60))
def test_any_numbers_give_a_sound_model(cells):
    X = np.array(cells)[:, None]
    model = PolygonSVC().fit(X, np.arange(len(X)) > len(X) / 2 - 1)
    model.check()
    assert np.isfinite(model.predict_proba(X)).all()


def test_a_few_rows_are_enough():
    X, y = [[0, 0], [1, 1], [2, 1], [3, 0]], ["a", "a", "b", "b"]
    assert PolygonSVC().fit(X, y).predict(X).tolist() == y
    assert PolygonSVC().fit(X[1:3], y[1:3]).predict(X).tolist() == y
