import datetime as dt
import enum
import json
import pickle
import uuid
import zipfile
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import mastaba
from mastaba import (
    SVC,
    GaussianPyramidSVC,
    InputError,
    PFWClassifier,
    PolygonSVC,
    PyramidSVC,
    TableModel,
    load,
    save,
)
from mastaba.files.model_file import FORMAT
from mastaba.stages.cells import Cells

X = np.random.default_rng(0).normal(size=(60, 3))
Y = np.digitize(X[:, 0], [-0.5, 0.5])
FRAME = pd.DataFrame({"a": np.where(X[:, 1] > 1, np.nan, X[:, 0]), "b": np.array(list("xyz"))[Y]})
MODELS = {
    "svc": (SVC(), X),
    "sparse": (SVC(probability=True, random_state=0), sp.csr_matrix(X * (abs(X) > 1.2))),
    "linear": (SVC(kernel="linear", class_weight={0: 2}), X.astype(np.float32)),
    "precomputed": (SVC(kernel="precomputed"), X @ X.T),
    "pfw": (PFWClassifier(), pd.DataFrame(X, columns=list("abc"))),
    "polygon": (PolygonSVC(random_state=np.random.RandomState(0)), FRAME),
    "gaussian": (GaussianPyramidSVC(), FRAME),
    "pyramid": (PyramidSVC(cell_size=50), np.random.default_rng(1).normal(np.tile(X, (4, 1)), 0.1)),
    "one cell": (PyramidSVC(effort="fast"), FRAME),
    "table": (TableModel(PFWClassifier(), metric="f1"), FRAME),
}
SAVED = Path(__file__).parent / "saved"
ALTERATIONS = 150
ODD_VALUES = [None, True, -1, 0, 1, 2, 3, 10**6, 2**70, 0.5, np.nan, np.inf, "", "rbf", "|O", "<f4", "F", []]


@pytest.fixture(params=MODELS, scope="module")
def case(request):
    estimator, rows = MODELS[request.param]
    return estimator.fit(rows, np.resize(Y, rows.shape[0])), rows


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mastaba"


def parts_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("mastaba.json")), bytearray(archive.read("arrays.npy"))


def write(path, contents, arrays, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("mastaba.json", json.dumps(contents))
        archive.writestr("arrays.npy", arrays)


def slots(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from slots(node[key])


def alter(contents, arrays, rng):
    """One change that keeps the zip well formed: to a node of the JSON, or to a cell of an array."""
    everywhere = list(slots(contents))
    (node, key), (donor, part) = (everywhere[at] for at in rng.integers(len(everywhere), size=2))
    match rng.integers(6):
        case 0:
            del node[key]
        case 1:
            node[key] = json.loads(json.dumps(donor[part]))
        case 2:
            node[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
        case 3:
            node[key] = {"array": int(rng.integers(len(contents["arrays"])))}
        case _:
            sizes = [np.dtype(kind).itemsize * int(np.prod(shape)) for kind, shape, _ in contents["arrays"]]
            which = rng.integers(len(sizes))
            at = (
                128
                + sum(size + -size % 64 for size in sizes[:which])
                + rng.integers(sizes[which] + 1) // 8 * 8
            )
            cell = [-1, 0, 1, 2, 3, 61, 2**31, 2**62, np.nan, np.inf, 1e300][rng.integers(11)]
            arrays[at : at + 8] = np.array(cell).tobytes()


def test_a_loaded_model_is_the_same_and_saving_repeats(case, path):
    model, rows = case
    save(model, path)
    written, loaded = path.read_bytes(), load(path)
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    np.testing.assert_array_equal(loaded.decision_function(rows), model.decision_function(rows), strict=True)
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows), strict=True)
    save(model, path)
    assert path.read_bytes() == written


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        [-1.0, 1.0],
        ["", "é\0\ud800x"],
        [b"a", b"\xff"],
        [1, 2**80],
        [np.int8(1), np.int8(2)],
        [(1, "a"), (1, "b")],
        [Decimal("1.10"), Decimal(2)],
        [Fraction(1, 3), Fraction(1, 2)],
        [uuid.UUID(int=1), uuid.UUID(int=2)],
        [dt.date(2020, 1, 1), dt.date(2020, 1, 2)],
        [dt.time(1), dt.time(2, 3, 4, 5)],
        [dt.datetime(2020, 1, 1, tzinfo=dt.UTC), dt.datetime(2020, 1, 2, tzinfo=dt.UTC)],
        [dt.timedelta(1), dt.timedelta(2)],
        list(pd.date_range("2020", periods=2, tz="Europe/Paris")),
        list(pd.period_range("2020", periods=2, freq="Q")),
        list(pd.interval_range(0, 2)),
        list(np.array([1, 2], "datetime64[D]")),
        list(enum.StrEnum("Colour", "blue red")),
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_any_label_and_class_weight_survives(labels, path):
    codes, weights = Y % 2, {labels[0]: np.float32(2), labels[1]: 1}
    model = SVC(class_weight=weights).fit(X, np.fromiter(labels, object)[codes])
    save(model, path)
    assert load(path).class_weight == weights
    assert load(path).predict(X).tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("dtype", ["U3", "S3", ">i2", "f2", "M8[s]", "m8[D]", "T"])
def test_labels_of_any_array_type_survive(dtype, path):
    model = PFWClassifier().fit(X, Y)
    model.classes_ = model.classes_.astype(dtype)
    save(model, path)
    np.testing.assert_array_equal(load(path).predict(X), model.predict(X))


def test_what_cannot_be_saved_leaves_the_old_file(path):
    path.write_text("old")
    with pytest.raises(InputError, match=r"model\.kernel"):
        save(SVC(kernel=np.inner).fit(X, Y), path)
    with pytest.raises(InputError, match="Pipeline"):
        save(make_pipeline(SVC()).fit(X, Y), path)
    with pytest.raises(InputError, match="comes first"):
        save(path, SVC())
    with pytest.raises(NotFittedError):
        save(SVC(), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_foreign_a_damaged_and_a_newer_file_are_told_apart(path):
    model = SVC().fit(X, Y)
    save(model, path)
    whole, (contents, arrays) = path.read_bytes(), parts_of(path)
    np.savez(path.with_suffix(".npz"), X)
    for foreign in (b"", b"a,b\n1,2\n", pickle.dumps(model), path.with_suffix(".npz").read_bytes()):
        path.write_bytes(foreign)
        with pytest.raises(InputError, match="not a mastaba model"):
            load(path)
    for damaged in (whole[:-30], whole[:100], whole[:-500] + b"\1\2\3" + whole[-497:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="is a damaged"):
            load(path)
    write(path, contents, arrays + bytes(10**7), zipfile.ZIP_DEFLATED)
    with pytest.raises(InputError, match="more room"):
        load(path)
    write(path, {"format": 2, "version": "9.1"}, b"")
    with pytest.raises(InputError, match=r"newer format 2.*9\.1.*reads format 1"):
        load(path)


def test_changed_bytes_give_the_same_model_or_an_error(path):
    model, rng = SVC().fit(X[:12], Y[:12]), np.random.default_rng(0)
    save(model, path)
    whole = path.read_bytes()
    for at in (*range(60), *range(len(whole) - 150, len(whole)), *rng.integers(len(whole), size=100)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :])
        try:
            loaded = load(path)
        except InputError:
            continue
        np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))


@pytest.mark.filterwarnings("ignore")
def test_an_altered_model_is_refused_or_predicts_safely(case, path):
    (model, rows), rng, refused = case, np.random.default_rng(0), 0
    save(model, path)
    whole = path.read_bytes()
    for _ in range(ALTERATIONS):
        path.write_bytes(whole)
        contents, arrays = parts_of(path)
        alter(contents, arrays, rng)
        write(path, contents, arrays)
        try:
            assert load(path).predict(rows).shape == rows.shape[:1]
        except InputError:
            refused += 1
        except ValueError as error:
            if "feature names should match" not in str(error):  # a column was renamed
                raise
    assert ALTERATIONS / 2 < refused < ALTERATIONS


@pytest.mark.parametrize("case", ["pyramid"], indirect=True)
def test_no_cell_or_tree_that_points_outside_itself_is_loaded(case, path, monkeypatch):
    model, rows = case
    at, cells = next((at, stage) for at, stage in enumerate(model.stages_) if isinstance(stage, Cells))
    tree, stages = cells.tree, model.stages_
    assert tree.cells > 3

    def save_with(**changes):
        monkeypatch.setattr(model, "stages_", (*stages[:at], replace(cells, **changes), *stages[at + 1 :]))
        save(model, path)

    faults = [{name: getattr(cells, name)[:-1]} for name in ("edges", "vectors", "weights", "intercepts")]
    faults += [{name: getattr(cells, name)[:, :-1]} for name in ("vectors", "weights", "intercepts")]
    faults += [{name: getattr(cells, name)[..., :16]} for name in ("vectors", "weights")]
    faults += [{"edges": edges} for edges in (cells.edges + 1, cells.edges - 1, cells.edges[::-1])]
    faults += [{"reach": reach} for reach in (0.0, np.nan, 10**400)]
    for child in (0, len(tree.cuts), -1 - tree.cells):
        faults.append({"tree": replace(tree, children=np.where(tree.children == -1, child, tree.children))})
    faults += [
        {"tree": replace(tree, directions=cut)} for cut in (tree.directions[1:], tree.directions[:, 1:])
    ]
    for fault in faults:
        save_with(**fault)
        with pytest.raises(InputError, match="damaged"):
            load(path)
    for reach in (2**70, Fraction(1, 3)):  # numbers, but none that compiled code takes
        save_with(reach=reach)
        assert np.isfinite(load(path).predict_proba(rows)).all()


def test_every_estimator_has_a_saved_model_in_every_format():
    kinds = [getattr(mastaba, name) for name in mastaba.__all__]
    names = {kind.__name__ for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseEstimator)}
    assert {file.stem for file in SAVED.glob(f"format-{FORMAT}/*.mastaba")} == names, "run write_missing.py"
    assert len(list(SAVED.glob("format-*"))) == FORMAT


@pytest.mark.parametrize("file", sorted(SAVED.glob("*/*.mastaba")), ids=lambda f: f"{f.parent.name}/{f.stem}")
def test_a_model_saved_earlier_answers_as_it_did(file):
    model, answers = load(file), json.loads(file.with_suffix(".json").read_text())
    rows = pd.DataFrame(answers["rows"])
    assert model.predict(rows).tolist() == answers["predict"]
    # Single-precision sums round differently on processors with other vector widths.
    np.testing.assert_allclose(model.predict_proba(rows), answers["predict_proba"], atol=1e-4, rtol=0)
