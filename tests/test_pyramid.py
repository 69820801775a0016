import pickle
import threading
from concurrent.futures import CancelledError

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, recall_score, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import mastaba
from mastaba import InputError, PyramidSVC
from mastaba.engine.progress import listening
from mastaba.engine.threads import time_limit
from mastaba.estimators.pyramid import budget
from mastaba.estimators.pyramid.recipe import EFFORTS


def curved(rows, columns=6, seed=0, noise=0.3):
    """Rows, labels and each row's true score."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    score = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
    return X, (score + noise * rng.logistic(size=rows) > 0).astype(int), score


def fast(**settings):
    return PyramidSVC(effort="fast", **settings)


def mixed(rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "amount": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(size=rows)),
            "town": rng.choice(["Aswan", "Giza", "Luxor"], rows),
            "member": rng.random(rows) < 0.5,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
        }
    )
    return frame, np.where((frame.town == "Giza") ^ (frame.day > "2021-03-01"), "yes", "no")


@pytest.fixture(scope="module")
def in_cells():
    X, y, _ = curved(6000)
    return PyramidSVC(cell_size=1200).fit(X, y), X, y


@parametrize_with_checks(
    [fast()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "repeats change which rows are held out"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_beats_boosted_trees_and_is_calibrated(in_cells):
    model, X, y = in_cells
    new, truth, score = curved(10_000, seed=1)
    trees, shares = HistGradientBoostingClassifier(random_state=0).fit(X, y), model.predict_proba(new)
    assert model.settings_["exponential_cells"] > 5
    assert log_loss(truth, shares) < log_loss(truth, trees.predict_proba(new))
    assert np.abs(shares[:, 1] - 1 / (1 + np.exp(-score / 0.3))).mean() < 0.05
    assert np.array_equal(model.predict(new), shares.argmax(1))


def test_importances_name_the_columns_that_matter(in_cells):
    importances = in_cells[0].feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[:3].min() > 3 * importances[3:].max()


def test_cell_borders_leave_no_seams(in_cells):
    ends = curved(80, seed=2)[0].reshape(2, 40, 1, 6)
    paths = ends[0] + np.linspace(0, 1, 2000)[:, None] * (ends[1] - ends[0])
    shares = in_cells[0].predict_proba(paths.reshape(-1, 6))[:, 1].reshape(40, -1)
    assert np.abs(np.diff(shares)).max() < 0.1


def test_a_row_scores_the_same_alone(in_cells):
    model, X, _ = in_cells
    alone = [model.decision_function(row[None])[0] for row in X[:30]]
    assert alone == pytest.approx(model.decision_function(X)[:30], abs=1e-12)


def test_threads_and_row_order_do_not_change_the_model(in_cells):
    model, X, y = in_cells
    order = np.argsort(y)
    other = PyramidSVC(cell_size=1200, n_jobs=3).fit(X[order], y[order])
    assert np.array_equal(other.predict_proba(X), model.predict_proba(X))
    assert np.array_equal(other.set_params(n_jobs=1).fit(X, y).predict_proba(X), model.predict_proba(X))


def test_it_saves_and_pickles(in_cells, tmp_path):
    model, X, _ = in_cells
    mastaba.save(model, tmp_path / "model")
    for copy in (mastaba.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict_proba(X), model.predict_proba(X))
        assert copy.settings_ == model.settings_


def test_a_columns_unit_does_not_matter(monkeypatch):
    (X, y, _), new = curved(800), curved(500, seed=1)[0]
    monkeypatch.setattr(
        "mastaba.estimators.pyramid.estimator.positions", lambda *_: np.arange(0.5, 800) / 800
    )  # the same split
    units = 2.0 ** np.array([-300, 0, 300, 20, -20, 1])
    plain, scaled = fast().fit(X, y), fast().fit(X * units, y)
    assert np.abs(plain.predict_proba(new) - scaled.predict_proba(new * units)).max() < 1e-6


def test_settings_that_the_user_passes_are_kept():
    X, y, _ = curved(1500)
    model = fast(kernel="manhattan", C=3, gamma=2.5, cell_size=500, polygons=False, learn_metric=False)
    settings = model.fit(X, y).settings_
    assert settings["levels"] == "manhattan"
    found = [settings[f"manhattan_{name}"] for name in ("C", "gamma", "cell_size", "features")]
    assert found == pytest.approx([3, 2.5, 500, 6])
    assert np.ptp(model.feature_importances_) < 0.02


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, lambda frame: frame.to_dict("records")]
)
def test_every_kind_of_table_gives_the_same_model(convert):
    (frame, y), (new, truth) = mixed(600), mixed(200, seed=1)
    model = fast().fit(frame, y)
    assert model.score(new, truth) > 0.95
    assert np.array_equal(fast().fit(convert(frame), y).predict_proba(convert(new)), model.predict_proba(new))


def test_sparse_input_gives_the_dense_model():
    X, y, _ = curved(500)
    X[np.abs(X) < 0.6] = 0
    sparse = sp.csr_matrix(X)
    assert np.array_equal(fast().fit(sparse, y).predict_proba(sparse), fast().fit(X, y).predict_proba(X))


def test_predicting_adds_nothing_to_a_pickle():
    X, y = mixed(400)
    model = fast().fit(X, y)
    before = len(pickle.dumps(model.stages_))
    model.predict(X)
    assert len(pickle.dumps(model.stages_)) == before


def test_unseen_and_far_out_values_get_an_answer():
    model = fast().fit(*mixed(400))
    row = {"amount": 1e300, "town": "Thebes", "member": None, "day": pd.Timestamp("2200-01-01")}
    assert model.predict_proba(row).sum() == pytest.approx(1)


def test_too_many_columns_are_refused():
    with pytest.raises(InputError, match=r"20,000.*SVC"):
        PyramidSVC().fit(sp.eye(4, 30_000, format="csr"), [0, 1, 0, 1])


def test_a_hundred_classes_in_cells():
    X, y = make_blobs(4000, 5, centers=100, cluster_std=0.6, random_state=0)
    assert fast(cell_size=800).fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.98


def test_images():
    X, y = load_digits(return_X_y=True)
    assert PyramidSVC().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.975


@pytest.mark.parametrize("seed", range(4))
def test_twenty_rows_and_a_class_of_one(seed):
    X, y = load_iris(return_X_y=True)
    some = np.random.default_rng(seed).permutation(150)[:20]
    model = PyramidSVC().fit(np.vstack([X[some], [20, 20, 20, 20]]), [*y[some], 3])
    assert model.predict_proba(X).shape == (150, 4)
    assert model.score(X, y) > 0.8


@pytest.mark.parametrize("X", [np.ones((30, 2)), np.full((30, 2), np.nan), np.arange(2.0)[:, None]])
def test_tables_with_next_to_nothing_in_them(X):
    shares = PyramidSVC().fit(X, np.arange(len(X)) % 2).predict_proba(X)
    assert np.isfinite(shares).all()


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(420, 1200)), np.arange(420) % 2
    X[:, :10] += 1.2 * y[:, None]
    shares = fast().fit(X[:120], y[:120]).predict_proba(X[120:])
    assert log_loss(y[120:], shares) < 0.4


def test_rare_positives_and_class_weights():
    (X, _, score), (new, _, new_score) = curved(5000), curved(5000, seed=1)
    noise = np.random.default_rng(3).normal(size=(2, 5000)) / 2
    y, truth = score + noise[0] > 3.4, new_score + noise[1] > 3.4
    plain, balanced = fast().fit(X, y), fast(class_weight="balanced").fit(X, y)
    assert roc_auc_score(truth, plain.decision_function(new)) > 0.97
    assert plain.predict_proba(new)[:, 1].mean() == pytest.approx(truth.mean(), rel=0.4)
    assert recall_score(truth, balanced.predict(new)) > recall_score(truth, plain.predict(new)) + 0.1


def test_sample_weights_decide_between_rows_that_disagree():
    X, y, _ = curved(600, noise=0)
    model = fast().fit(np.vstack([X, X]), np.r_[y, 1 - y], sample_weight=np.repeat([1, 20], 600))
    assert model.score(X, 1 - y) > 0.9


def test_copies_do_not_fool_the_tuning():
    (X, y, _), (new, truth, _) = curved(800), curved(3000, seed=1)
    once, five = fast().fit(X, y), fast().fit(np.tile(X, (5, 1)), np.tile(y, 5))
    assert log_loss(truth, five.predict_proba(new)) < 1.1 * log_loss(truth, once.predict_proba(new))


def test_a_table_of_few_patterns_learns_their_shares():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (20_000, 2))
    model = fast().fit(X, rng.random(20_000) < np.where(X[:, 0] ^ X[:, 1], 0.8, 0.3))
    assert model.predict_proba([[0, 1], [1, 1]])[:, 1] == pytest.approx([0.8, 0.3], abs=0.03)


@pytest.mark.parametrize("cell", [np.inf, 1e300])
def test_a_huge_cell_is_named(cell):
    X, y, _ = curved(50)
    X[7, 2] = cell
    with pytest.raises(InputError, match=r"'x2' has .* in row 7"):
        PyramidSVC().fit(X, y)


def test_a_gap_can_be_the_signal():
    X, y, _ = curved(600)
    X[y == 1, 4] = np.nan
    assert fast().fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.99


def test_a_text_column_of_many_values_and_one_of_ids():
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 300, 6000)
    frame = pd.DataFrame({"shop": shop.astype(str), "id": np.arange(6000).astype(str), "x": rng.random(6000)})
    y = rng.integers(0, 2, 300)[shop]
    assert fast().fit(frame[:4000], y[:4000]).score(frame[4000:], y[4000:]) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_pure_noise_gives_the_class_shares(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(1500, 10)), rng.random(1500) < 0.3
    shares = PyramidSVC().fit(X[:500], y[:500]).predict_proba(X[500:])[:, 1]
    assert np.abs(shares - 0.3).mean() < 0.06


def test_a_straight_border_goes_on_past_the_data():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    y = X[:, 0] > X[:, 1]
    assert PyramidSVC().fit(X[:1000], y[:1000]).score(10 * X[1000:], y[1000:]) > 0.95


def test_distance_grows_where_the_thresholds_are():
    X = np.random.default_rng(0).random((2000, 4))
    y = (X[:, 0] > 0.3) & (X[:, 1] < 0.8)
    encode = PyramidSVC(kernel="manhattan", polygons=False).fit(X, y).stages_[0]
    below, above, far = encode.curves.evaluate(np.array([[x, 0.5, 0.5, 0.5] for x in (0.25, 0.35, 0.95)]))
    assert np.abs(above - below).sum() > np.abs(far - above).sum()


def test_a_checkerboard_among_noise():
    X = np.random.default_rng(0).random((4000, 12))
    y = (X[:, :2] * 8).astype(int).sum(1) % 2
    assert PyramidSVC().fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.85


def test_verbose_names_each_step(capsys):
    fast(verbose=True).fit(*curved(200)[:2])
    printed = capsys.readouterr()
    assert [step in printed.err for step in ("Polygons", "Tuning", "Cells")] == [True] * 3
    assert not printed.out


def test_an_interrupt_ends_the_fit_and_the_next_one_works():
    def interrupt(step, done, _):
        if step == "Cells" and done == 2:
            raise KeyboardInterrupt

    (X, y, _), model = curved(1500), fast(cell_size=300)
    with listening(interrupt), pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert not hasattr(model, "stages_")
    assert model.fit(X, y).score(X, y) > 0.8


def test_an_expired_limit_stops_a_fit():
    with time_limit(0), pytest.raises(CancelledError):  # noqa: PT012
        threading.Event().wait(0.05)
        fast().fit(*curved(1500)[:2])


def test_an_ample_budget_changes_nothing_and_none_still_gives_a_model():
    X, y, _ = curved(900)
    expected = PyramidSVC().fit(X, y).predict_proba(X)
    assert np.array_equal(PyramidSVC(time_budget=1e6).fit(X, y).predict_proba(X), expected)
    assert PyramidSVC(time_budget=1e-9).fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize("seconds", [1, 4, 15, 60, 400])
def test_the_budget_is_used_and_kept_on_a_made_up_clock(seconds, monkeypatch):
    clock, recipes = [0.0], [EFFORTS["fast"], EFFORTS["balanced"]]
    monkeypatch.setattr(budget.time, "monotonic", lambda: clock[0])

    def seconds_for(recipe, rows):
        return (0.1 + rows * 1e-5) * recipe.steps / recipes[0].steps

    def fit(recipe, rows):
        cost = seconds_for(recipe, rows)
        if clock[0] + cost > seconds:
            raise CancelledError
        clock[0] += cost
        return cost

    cost = budget.fit_within(seconds, fit, 2_000_000, recipes)
    assert cost >= min(seconds / 4, seconds_for(recipes[-1], 2_000_000))


@pytest.mark.parametrize("model", [fast(), mastaba.PolygonSVC()], ids=repr)
@pytest.mark.parametrize("positives", [4, 10, 20])
def test_a_handful_of_clear_positives_is_learned(model, positives):
    X, y = np.random.default_rng(0).normal(size=(2000, 5)), np.arange(2000) % 1000 < positives
    X[y, :2] += 6
    assert recall_score(y[1000:], model.fit(X[:1000], y[:1000]).predict(X[1000:])) >= 0.75
