"""The tuning's slopes, against finite differences of an SVM that SciPy solves."""

from functools import partial

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from mastaba.engine import slopes
from mastaba.engine.points import Formula
from mastaba.estimators.pyramid.bending import Bends
from mastaba.stages.curves import Curve, Curves

ROWS, WIDTH = 60, 3
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, WIDTH))
Y = np.sign(X[:, 0] * X[:, 1] + RNG.normal(size=ROWS) / 3)
HELD = np.arange(ROWS) % 3 == np.arange(3)[:, None]
PULL = RNG.normal(size=ROWS)
for fold in HELD:
    PULL[fold] -= PULL[fold].mean()


def loss(X, kind, mix, ridge, softness):
    Z = X @ mix
    soft = np.sqrt(cdist(Z, Z, "sqeuclidean") + softness) - np.sqrt(softness)
    K, total = np.exp(-(cdist(Z, Z, "cityblock") if kind == "manhattan" else soft)), 0
    for held in HELD:  # equal rows make K singular, so its diagonal gets a trace more
        root, y = np.linalg.cholesky(K[~held][:, ~held] + 1e-9 * np.eye((~held).sum())), Y[~held]

        def primal(w, root=root, y=y):
            slack = np.maximum(0, 1 - y * (root @ w[1:] + w[0]))
            pull = -y * slack / ridge
            return (w[1:] @ w[1:] + slack @ slack / ridge) / 2, np.r_[pull.sum(), w[1:] + pull @ root]

        w = minimize(primal, np.zeros(len(y) + 1), jac=True, method="BFGS", tol=1e-10).x
        total += PULL[held] @ (K[held][:, ~held] @ np.linalg.solve(root.T, w[1:]))
    return total


@pytest.fixture(autouse=True)
def exact_solves(monkeypatch):
    for name in ("_TOLERANCE", "_ADJOINT_TOLERANCE"):
        monkeypatch.setattr(slopes, name, 1e-5)
    for name in ("_STEPS_PER_ROW", "_ADJOINT_STEPS_PER_ROW"):
        monkeypatch.setattr(slopes, name, 1000)


def difference(function):
    return (function(1e-4) - function(-1e-4)) / 2e-4


@pytest.mark.parametrize(
    ("kind", "full"), [("manhattan", False), ("exponential", False), ("exponential", True)]
)
@pytest.mark.parametrize("X", [X, X * (np.abs(X) > 1.2)], ids=["dense", "mostly zero"])
def test_slopes_match_finite_differences(X, kind, full):
    ridge, softness, eye = 0.2, 0.3 * (kind == "exponential"), np.eye(WIDTH)
    formula = Formula(kind, 1.0, softness)
    found = slopes.loss_slopes(X, Y[None], np.full(ROWS, ridge), HELD, formula, lambda _: PULL[None], full)
    metric = np.array(
        [
            [
                difference(lambda h, i=i, j=j: loss(X, kind, eye + h * np.outer(i, j), ridge, softness))
                for j in eye
            ]
            for i in eye
        ]
    )
    assert found.metric == pytest.approx(metric if full else metric.diagonal(), abs=0.01)
    assert found.ridge == pytest.approx(
        difference(lambda h: loss(X, kind, eye, ridge * (1 + h), softness)), abs=0.01
    )
    by_softness = difference(lambda h: loss(X, kind, eye, ridge, softness * (1 + h)))
    assert found.softness == pytest.approx(by_softness, abs=0.01)


def test_the_slope_of_each_bend_matches_finite_differences():
    values = X * (np.abs(X) > [0, 1.2, 0])  # the second column has many equal cells
    lines = [np.linspace(-3, 3, count) for count in (6, 4, 2)]  # and the third is too straight to bend
    curves = Curves.side_by_side([Curve(at, k, np.append(k, 0)[:, None]) for at, k in enumerate(lines)])
    step = Curves.of([Curve(0, np.array([0.0, 1]), np.array([[0.0], [1], [0]]))], 1)
    features = curves.evaluate(values)
    bends = Bends(curves, step, features, np.ones(WIDTH))
    bends.bend(features, places := bends.places(features))
    formula, ridge = Formula("manhattan"), np.full(ROWS, 0.2)
    by_cell = slopes.loss_slopes(features, Y[None], ridge, HELD, formula, lambda _: PULL[None]).cells
    found = bends.by_log_slope(places, by_cell)

    def bent_loss(piece, h):
        bends.log_slopes = bends.start.copy()
        bends.log_slopes[piece] += h
        return loss(bends.bent_curves().evaluate(values), "manhattan", np.eye(WIDTH), 0.2, 0)

    expected = [difference(partial(bent_loss, piece)) for piece in np.ndindex(found.shape)]
    assert np.abs(expected).max() > 0.1
    assert found.ravel() == pytest.approx(expected, abs=0.01)
