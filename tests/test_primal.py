import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import LinearSVC

from mastaba.engine.primal import solve_linear


def problem(seed, rows, columns, targets=1, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + 2 * rng.normal(size=(rows, 1))
    y = np.sign(X @ rng.normal(size=(columns, targets)) + noise * rng.normal(size=(rows, targets)))
    y[0], y[1] = 1, -1
    return X, y, rng.uniform(0.1, 2, rows)


def objective(X, y, costs, solution):
    slack = np.maximum(0, 1 - y * (X @ solution[:-1] + solution[-1]))
    return (solution[:-1] ** 2).sum(0) / 2 + costs @ slack**2


@given(
    st.integers(0, 1000),
    st.integers(2, 200),
    st.integers(1, 130),
    st.sampled_from([1e-3, 1, 100]),
    st.sampled_from([0, 1e4]),
)
def test_the_duality_gap_closes(seed, rows, columns, C, shift):
    X, y, weights = problem(seed, rows, columns)
    costs = C * weights
    solution = solve_linear(X + shift, y, costs, 1, tolerance=1e-12)
    alpha = 2 * costs * np.maximum(0, 1 - y * ((X + shift) @ solution[:-1] + solution[-1]))[:, 0]
    dual = alpha.sum() - np.sum((X.T @ (alpha * y[:, 0])) ** 2) / 2 - np.sum(alpha**2 / costs) / 4
    assert abs(alpha @ y[:, 0]) <= 1e-3 * alpha.sum()
    assert objective(X + shift, y, costs, solution)[0] == pytest.approx(dual, rel=1e-3)


def test_each_target_matches_liblinear():
    X, y, costs = problem(0, 400, 12, targets=3)
    solution = solve_linear(X, y, costs, 2)
    for target in range(3):
        peer = LinearSVC(dual=False, tol=1e-10, intercept_scaling=100).fit(X, y[:, target], costs)
        np.testing.assert_allclose(solution[:, target], [*peer.coef_[0], *peer.intercept_], atol=2e-3)


def test_threads_change_nothing_and_a_start_changes_little():
    X, y, costs = problem(1, 30_000, 80)
    solution = solve_linear(X, y, costs, 1)
    np.testing.assert_array_equal(solve_linear(X, y, costs, 3), solution)
    np.testing.assert_allclose(solve_linear(X, y, costs, 1, start=-solution), solution, atol=1e-3)


def test_a_target_with_one_class_gets_a_constant():
    X, y, costs = problem(2, 50, 3)
    solution = solve_linear(X, -np.ones_like(y), costs, 1)
    np.testing.assert_allclose(solution[:-1], 0, atol=1e-9)
    assert solution[-1, 0] <= -1 + 1e-9
