import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import make_interp_spline

from mastaba.columns.plan import ColumnPlan
from mastaba.engine.lookup import FARTHEST
from mastaba.stages.curves import Curve, Curves
from mastaba.stages.standard import standard_encoding

LAYOUTS = [np.asarray, np.asfortranarray, lambda X: np.repeat(X, 2, 1)[:, ::2], sp.csr_matrix]


def by_scipy(curves, X, width):
    out = np.zeros((len(X), width))
    for column, knots, heights, first, extends in curves:
        low, high = knots[[0, -1]] + extends * FARTHEST * np.diff(knots)[[0, -1]] * (-1, 1)
        line = make_interp_spline(knots, heights[:-1], k=1)(np.clip(X[:, column], low, high))
        out[:, first : first + heights.shape[1]] += np.where(np.isnan(X[:, [column]]), heights[-1], line)
    return out


def cells(rng, rows, columns):
    X = rng.integers(-40, 40, (rows, columns)) / 8 * (rng.random((rows, columns)) < 0.6)
    odd = rng.random(X.shape) < 0.1
    X[odd] = rng.choice([np.nan, 1e12, -1e12], odd.sum())
    return X


@pytest.mark.parametrize("layout", LAYOUTS)
@given(st.integers(0, 1000), st.sampled_from([1, 7, 300]), st.integers(2, 70))
def test_heights_equal_linear_interpolation(layout, seed, rows, most_knots):
    rng, curves = np.random.default_rng(seed), []
    for column in rng.integers(0, 5, 6):
        knots = np.sort(rng.choice(80, rng.integers(2, most_knots + 1), replace=False)) / 8 - 5
        heights = rng.normal(size=(len(knots) + 1, rng.integers(1, 4)))
        curves.append(Curve(column, knots, heights, rng.integers(0, 3), rng.random() < 0.5))
    X = cells(rng, rows, 5)
    np.testing.assert_allclose(Curves.of(curves, 5).evaluate(layout(X)), by_scipy(curves, X, 5), atol=1e-7)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("knots", [2, 3])
def test_a_wide_table_is_read_in_blocks(layout, knots):
    rng = np.random.default_rng(0)
    each = [
        Curve(at, np.arange(knots) + at % 3.0, rng.normal(size=(knots + 1, 1)), at, True) for at in range(400)
    ]
    curves, X = Curves.side_by_side(each), cells(rng, 500, 400)
    assert (curves.lines is not None) == (knots == 2)
    found = curves.evaluate(layout(X), 2, np.float32)
    np.testing.assert_allclose(found, by_scipy(each, X, 400), rtol=1e-6, atol=1e-7)


@given(
    st.integers(0, 1000),
    st.sampled_from(["mean", "median", "mode"]),
    st.sampled_from([float, np.float32, int]),
)
def test_standard_features_of_any_number_type_equal_linear_interpolation(seed, impute, dtype):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(40, 4)) * [1, 0, 1e3, 1] + [0, 7, 1e6, 0]).astype(dtype)
    X[-1, 3] = 1e15  # far beyond the rows that the encoding has seen
    if dtype is not int:
        X[rng.random(X.shape) < 0.2] = np.nan
    plan, values = ColumnPlan.learn(X)
    curves = standard_encoding(plan, values[:30], impute).curves
    found = curves.evaluate(values)
    np.testing.assert_allclose(found, by_scipy(curves, values.astype(float), found.shape[1]), atol=1e-9)
