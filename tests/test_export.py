import datetime as dt
import json
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from mastaba import (
    SVC,
    GaussianPyramidSVC,
    InputError,
    PFWClassifier,
    PolygonSVC,
    PyramidSVC,
    TableModel,
    save,
)
from mastaba.cli import main
from mastaba.export import graph, to_onnx
from mastaba.stages.cells import Cells
from mastaba.stages.linear import Mix

onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime has no build for this Python")

ESTIMATORS = [
    SVC(),
    SVC(probability=True, random_state=0),
    PFWClassifier(),
    PFWClassifier("printed"),
    PolygonSVC(),
    GaussianPyramidSVC(),
    PyramidSVC(effort="fast"),
]


def numbers(rows, classes, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 5))
    score = X[:, 0] + np.abs(X[:, 1]) + 0.5 * rng.normal(size=rows)
    return X, np.digitize(score, np.quantile(score, np.arange(1, classes) / classes))


def table(rows, classes, seed=0):
    X, y = numbers(rows, classes, seed)
    frame = pd.DataFrame(
        {
            "label": X[:, 0] * (1 + 3 * seed),
            "t0": np.where(X[:, 2] > 1, np.nan, X[:, 1]),
            "": np.array(["low", "mid", "é" + "new" * seed, None])[np.digitize(X[:, 0], [-1, 0, 1])],
            "day": pd.Timestamp("2021-03-04") + pd.to_timedelta(np.where(X[:, 3] > 1, np.nan, X[:, 1]), "D"),
            "flag": X[:, 4] > 0,
        }
    )
    return frame, np.array(["north", "east", "south", "west"])[y]


def feed(X):
    if not isinstance(X, pd.DataFrame):
        return [X.toarray() if sp.issparse(X) else X.astype(float)]
    days = X.select_dtypes("datetime").apply(lambda cells: (cells - pd.Timestamp(0)) / pd.Timedelta(days=1))
    return [
        cells.to_numpy(float) if cells.dtype.kind in "biuf" else cells.fillna("").to_numpy(object)
        for _, cells in X.assign(**days).items()
    ]


def inputs_in(graph):
    """onnxruntime warns of each constant that is not among them."""
    inner = [inputs_in(part.g) for node in graph.node for part in node.attribute if part.HasField("g")]
    return {name for node in graph.node for name in node.input}.union(*inner)


def run(exported, X):
    onnx.checker.check_model(exported, full_check=True)
    assert [opset.domain for opset in exported.opset_import] == [""]
    assert {constant.name for constant in exported.graph.initializer} <= inputs_in(exported.graph)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    return session.run(None, dict(zip([end.name for end in session.get_inputs()], feed(X), strict=True)))


def assert_agrees(model, X):
    labels, scores = run(to_onnx(model), X)
    expected = model.predict_proba(X) if hasattr(model, "predict_proba") else model.decision_function(X)
    np.testing.assert_allclose(scores, expected, atol=1e-4, rtol=0, strict=True)
    assert labels.tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_model_of_an_array_agrees(estimator, classes):
    model = clone(estimator).fit(*numbers(400, classes))
    assert_agrees(model, 2 * numbers(300, classes, seed=1)[0])
    assert_agrees(model, numbers(1, classes, seed=1)[0])


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_model_of_a_table_agrees_on_gaps_and_new_values(estimator, classes):
    metric = "f1" if hasattr(estimator, "predict_proba") else None
    assert_agrees(TableModel(estimator, metric=metric).fit(*table(400, classes)), table(300, classes, 1)[0])


@pytest.mark.parametrize("kernel", ["linear", "poly", "sigmoid", "exponential", "precomputed"])
@pytest.mark.parametrize("options", [{}, {"break_ties": True}, {"decision_function_shape": "ovo"}])
def test_every_kernel_and_way_of_voting_agrees(kernel, options):
    (X, y), new = numbers(150, 5), 2 * numbers(500, 5, seed=1)[0]
    if kernel == "precomputed":
        X, new = X @ X.T, new @ X.T
    assert_agrees(SVC(kernel=kernel, coef0=-0.5, **options).fit(X, y), new)


def test_a_column_far_from_zero_and_sparse_rows_and_a_weightless_class_agree():
    X, y = numbers(300, 4)
    far = X + np.eye(5)[0] * 1e8
    assert_agrees(SVC(gamma=0.3).fit(far, y), far)
    sparse = sp.csr_matrix(X * (X > 1))
    assert_agrees(SVC().fit(sparse, y), sparse)
    for estimator in (SVC(), PFWClassifier(), PolygonSVC()):
        assert_agrees(estimator.fit(X, y, sample_weight=1.0 * (y != 1)), X)


def test_a_model_that_ignores_its_columns_agrees():
    assert_agrees(PolygonSVC().fit(np.ones((90, 2)), np.arange(90) % 3 == 0), np.eye(2))
    for classes in (2, 3):
        constant = PyramidSVC(effort="fast").fit(np.ones((300, 2)), np.arange(300) % 7 % classes)
        assert constant.settings_["levels"] == "none"
        assert_agrees(constant, np.eye(2))


@pytest.mark.parametrize(("kernel", "classes"), [("exponential", 2), ("manhattan", 2), ("exponential", 12)])
def test_many_cells_agree_though_some_or_all_are_empty(kernel, classes):
    X = np.random.default_rng(0).uniform(size=(3000, 3))
    y = (np.clip(X[:, 0] + X[:, 1] - 0.7, 0, 0.599) / 0.6 * classes).astype(int)
    model = PyramidSVC(effort="fast", kernel=kernel, cell_size=100, polygons=False).fit(X[:2000], y[:2000])
    *encoder, cells, link = model.stages_
    assert isinstance(cells, Cells)
    assert isinstance(encoder[-1], Mix) == (kernel == "exponential")
    assert 0 < np.count_nonzero(np.diff(cells.edges)) < cells.tree.cells
    assert_agrees(model, X[2000:])
    emptied = replace(cells, edges=0 * cells.edges, vectors=cells.vectors[:0], weights=cells.weights[:0])
    model.stages_ = (*encoder, emptied, link)
    assert_agrees(model, X[2000:])


def test_the_default_pyramid_agrees():
    assert_agrees(PyramidSVC(cell_size=200).fit(*table(900, 3)), table(300, 3, seed=1)[0])


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (np.array([False, True]), [False, True]),
        (np.array([3, 200], np.uint8), [3, 200]),
        (np.array([-1, 1], object), [-1, 1]),
        (np.array([1, 2], np.float32), [1.0, 2.0]),
        (np.array([dt.date(2020, 1, 1), dt.date(2021, 1, 1)]), ["2020-01-01", "2021-01-01"]),
    ],
)
def test_labels_keep_their_kind(classes, expected):
    X = np.array([[0.0], [1.0]])
    exported = to_onnx(SVC().fit(X, classes))
    assert repr(run(exported, X)[0].tolist()) == repr(expected)
    assert json.loads(exported.metadata_props[0].value) == expected


def test_what_cannot_be_exported_is_refused():
    X, y = numbers(50, 2)
    for model in (SVC(), SVC(kernel=np.inner).fit(X, y), LogisticRegression().fit(X, y)):
        with pytest.raises(InputError):
            to_onnx(model)
    wide = sp.hstack([sp.csr_matrix(numbers(900, 2)[0]), sp.csr_matrix((900, 10**6))], "csr")
    with pytest.raises(InputError, match="at most 2 GB"):
        to_onnx(SVC().fit(wide, np.arange(900) % 2))


def test_the_command_writes_the_file_or_nothing(tmp_path, capsys, monkeypatch):
    frame, y = table(200, 2)
    model, saved, exported = PolygonSVC().fit(frame, y), tmp_path / "model", tmp_path / "model.onnx"
    save(model, saved)
    assert main(["export", str(saved), "-o", str(exported)]) == 0
    assert "label_" in capsys.readouterr().out
    assert main(["export", str(saved), "-o", str(saved)]) == 2
    monkeypatch.setattr(graph, "MOST_BYTES", 100)
    assert main(["export", str(saved), "-o", str(exported)]) == 2
    assert run(onnx.load(exported), frame)[0].tolist() == model.predict(frame).tolist()
