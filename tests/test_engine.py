"""The kernels against plain formulas, and the solver against its optimality conditions."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from mastaba.engine.dual import Problem, solve
from mastaba.engine.kernels import Stored, kernel_of
from mastaba.engine.points import Formula, Points, kernel_block, kernel_sum
from mastaba.engine.working_sets import Chooser

FORMULAS = {
    Formula("linear"): lambda a, b: a @ b.T,
    Formula("poly", 0.1, 1.0, 3): lambda a, b: (0.1 * a @ b.T + 1) ** 3,
    Formula("poly", 0.1, 1.0, 0): lambda a, b: np.ones((len(a), len(b))),
    Formula("sigmoid", 0.1, -0.5): lambda a, b: np.tanh(0.1 * a @ b.T - 0.5),
    Formula("rbf", 0.2): lambda a, b: np.exp(-0.2 * cdist(a, b, "sqeuclidean")),
    Formula("exponential", 0.5, 0.01): lambda a, b: np.exp(-0.5 * (np.hypot(cdist(a, b), 0.1) - 0.1)),
    Formula("manhattan", 0.1): lambda a, b: np.exp(-0.1 * cdist(a, b, "cityblock")),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-12)])
@pytest.mark.parametrize("formula", FORMULAS, ids=str)
@given(st.integers(1, 200), st.sampled_from([1, 2, 7, 49, 130]), st.integers(1, 90), st.booleans())
def test_blocks_and_sums_equal_the_formula(dtype, tolerance, formula, rows, others, width, sparse):
    rng = np.random.default_rng(rows)
    a, b = (rng.normal(size=(n, width)) * (rng.random((n, width)) < 0.3) for n in (rows, others))
    left, right = Points(a, None, dtype, sparse), Points(sp.csr_matrix(b), None, dtype, sparse)
    expected, weights = FORMULAS[formula](a, b), rng.normal(size=(others, 3))
    scale = tolerance * max(1, np.abs(expected).max())
    block = kernel_block(formula, left, left.every, right, right.every, 2)
    np.testing.assert_allclose(block[:, :rows].T, expected, atol=scale, rtol=0)
    sums = kernel_sum(formula, left, left.every, right, right.every, weights, 2)
    np.testing.assert_allclose(sums, expected @ weights, atol=3 * scale, rtol=0)


def test_a_mirrored_block_is_whole():
    X = np.random.default_rng(0).normal(size=(700, 120)) / 8
    block = kernel_of(X, Formula("rbf", 0.2)).block(np.arange(700), 2)
    np.testing.assert_allclose(block[:, :700], FORMULAS[Formula("rbf", 0.2)](X, X), atol=1e-5)


def assert_optimal(K, problem, solution, tol):
    c = solution.coefficients
    excess = problem.target - K @ c - problem.ridge * c - solution.intercept
    assert solution.converged
    assert (problem.low <= c).all()
    assert (c <= problem.high).all()
    assert abs(c.sum()) < 1e-8 * max(1, np.abs(c).sum())
    assert max(excess[c < problem.high].max(), -excess[c > problem.low].min()) < 1.5 * tol


def noisy(rows, width, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width))
    return X, np.where(X[:, 0] * X[:, 1] + 0.5 * rng.normal(size=rows) > 0, 1.0, -1.0), rng


@pytest.mark.parametrize(
    ("rows", "width", "cost", "tol", "cache"),
    [(300, 3, 1, 1e-3, 0), (4000, 4, 30, 1e-3, 0), (3000, 12, 30, 1e-3, 0), (2500, 150, 5, 1e-3, 1e9),
     (1500, 3, 1e4, 1e-3, 0), (1500, 5, 1, 1e-8, 1e9)],
)  # fmt: skip
def test_the_optimum_is_reached(rows, width, cost, tol, cache):
    X, y, rng = noisy(rows, width)
    problem = Problem.hinge(y, cost * rng.uniform(0.5, 2, rows))
    solution = solve(kernel_of(X, Formula("rbf", 2 / width)), problem, tol, 2, cache)
    assert_optimal(np.exp(-2 / width * cdist(X, X, "sqeuclidean")), problem, solution, tol)


def test_several_targets_with_ridges_and_offsets():
    X, y, rng = noisy(1500, 80)
    labels = [y, -y, *(np.sign(X[:, column]) for column in range(6))]
    formula = Formula("manhattan", 0.1)
    K, kernel = FORMULAS[formula](X, X), Stored.of(kernel_of(X, formula), 2)
    for target in labels:
        problem = Problem.squared_hinge(target, rng.uniform(0.05, 5, 1500))
        problem = problem._replace(target=target - rng.normal(size=1500) / 3)
        assert_optimal(K, problem, solve(kernel, problem, 1e-3), 1e-3)


def test_overlapping_classes_take_few_rounds(monkeypatch):
    """Nearly every row must go to its cap. The worst rows alone move a few dozen at a time."""
    rng, rounds = np.random.default_rng(0), []
    X = rng.normal(size=(8000, 3))
    y = np.sign(X[:, 0] + 2 * rng.normal(size=8000))
    kernel, problem = kernel_of(X, Formula("rbf", 0.3)), Problem.hinge(y, np.ones(8000))
    learn = Chooser.learn
    monkeypatch.setattr(Chooser, "learn", lambda *arguments: rounds.append(learn(*arguments)))
    solution = solve(kernel, problem, 1e-3)
    assert solution.converged
    assert len(rounds) < 40


def test_rows_can_join_a_solved_problem():
    X, y, rng = noisy(1500, 3)
    kernel, ridge = kernel_of(X, Formula("rbf", 0.5)), np.full(1500, 0.3)
    first = solve(kernel, Problem.squared_hinge(y * (rng.random(1500) < 0.8), ridge)._replace(target=y), 1e-3)
    whole = Problem.squared_hinge(y, ridge)
    K = np.exp(-0.5 * cdist(X, X, "sqeuclidean"))
    assert_optimal(K, whole, solve(kernel, whole, 1e-3, start=first), 1e-3)


def test_a_flat_valley_is_crossed_by_newton_steps():
    """Pair steps alone need millions of steps here."""
    X, _, rng = noisy(400, 4)
    problem = Problem.hinge(np.sign(X[:, 0] + rng.normal(size=400)), np.full(400, 1e6))
    kernel = kernel_of(X, Formula("linear"))
    solution, centred = solve(kernel, problem, 1e-3, max_steps=1_000_000), X - kernel.source.centre
    assert_optimal(centred @ centred.T, problem, solution, 1e-3)


def test_the_step_limit_is_kept():
    X, y, _ = noisy(500, 3)
    solution = solve(Stored(X @ X.T), Problem.hinge(y, np.ones(500)), 1e-3, max_steps=7)
    assert (solution.steps, solution.converged) == (7, False)
