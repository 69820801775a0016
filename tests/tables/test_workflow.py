import os
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import mastaba
from mastaba import SVC, InputError, PFWClassifier, TableModel, load
from mastaba.files import delimited
from mastaba.files.source import TableWarning
from mastaba.workflow import comparison
from mastaba.workflow import training as training_module
from mastaba.workflow.evaluation import evaluate
from mastaba.workflow.explanation import explain
from mastaba.workflow.prediction import predict
from mastaba.workflow.training import train


@pytest.mark.parametrize("metric", [None, "f1"])
def test_noise_scores_as_chance_even_with_copies_of_rows(metric):
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.normal(size=(150, 30))).add_prefix("x").assign(y=np.arange(150) % 2)
    training = train(pd.concat([noise] * 3), "y", method="svc", metric=metric)
    assert training.evaluation.metrics["auc"] < 0.65
    assert training.model.score(noise, noise.y) > 0.9 or metric


def test_the_saved_model_has_learned_from_every_row(customers, model_path):
    features = customers[["area", "joined", "months", "plan", "spend"]]
    whole = TableModel(PFWClassifier()).fit(features, customers.churned)
    np.testing.assert_allclose(load(model_path).predict_proba(customers), whole.predict_proba(features))


def test_a_metric_moves_the_saved_threshold(make_customers):
    old, new = (make_customers(1500, seed) for seed in (1, 2))
    for table in old, new:
        table["churned"] = (table.churned == "yes") & (table.index % 4 == 0)
    plain, tuned = (train(old, "churned", method="polygon", metric=m) for m in (None, "balanced-accuracy"))
    for result in (lambda t: t.evaluation), (lambda t: evaluate(t.model, new)):
        assert result(tuned).metrics["balanced_accuracy"] > result(plain).metrics["balanced_accuracy"] + 0.15


@pytest.mark.parametrize("metric", [None, "f1"])
def test_the_fits_share_a_time_budget(metric, make_customers, monkeypatch):
    clock, budgets = [0.0], []

    class Slow(LogisticRegression):
        def __init__(self, time_budget=None):
            super().__init__()
            self.time_budget = time_budget

        def fit(self, X, y):
            budgets.append(self.time_budget)
            clock[0] += self.time_budget
            return super().fit(X, y)

    monkeypatch.setattr(mastaba, "PyramidSVC", Slow, raising=False)
    monkeypatch.setattr(training_module, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    train(make_customers(1500, 0), "churned", time_budget=60, metric=metric)
    assert len(budgets) == (3 if metric else 2)
    assert 40 < sum(budgets) < 60


def test_a_leaking_column_stands_out(customers):
    leaky = customers.assign(closed=np.where(customers.churned == "yes", "closed", "open"))
    with pytest.warns(UserWarning, match="--drop 'closed'"):
        assert next(iter(train(leaky, "churned", method="polygon").importances)) == "closed"


def test_a_test_file_takes_the_place_of_held_out_rows(customers, make_customers, write):
    test = make_customers(90, 1)
    training = train(customers, "churned", method="pfw", test=write(test))
    assert training.evaluation.metrics["accuracy"] == training.model.score(test, test.churned)
    assert training.baseline.metrics["accuracy"] == (test.churned == customers.churned.mode()[0]).mean()


def test_evaluate_matches_scikit_learn_on_the_predictions(make_customers, model_path):
    test = make_customers(300, 1)
    predicted, result = predict(model_path, test), evaluate(model_path, test, positive="no").as_dict()
    assert result["confusion_matrix"] == metrics.confusion_matrix(test.churned, predicted.prediction).tolist()
    assert result["f1"] == pytest.approx(metrics.f1_score(test.churned, predicted.prediction, pos_label="no"))
    assert result["auc"] == pytest.approx(metrics.roc_auc_score(test.churned, predicted.probability_yes))
    assert result["notes"] == []


def test_evaluate_names_new_labels_and_reused_rows(customers, model_path):
    customers.loc[:9, "churned"] = "maybe"
    result = evaluate(model_path, customers)
    assert (result.unseen_labels, len(result.truth)) == ({"maybe": 10}, 190)
    assert "never seen the label 'maybe'" in result.notes[0]
    assert "also in the training data" in result.notes[1]


def test_rows_that_repeat_by_nature_are_not_called_reused(make_customers):
    old, new = (make_customers(400, seed)[["plan", "months", "churned"]] for seed in (1, 2))
    assert not evaluate(train(old, "churned", method="pfw").model, new).notes


def test_predict_matches_columns_by_name(customers, model_path, write):
    expected = predict(model_path, customers)
    assert list(expected) == ["customer_id", "prediction", "probability_no", "probability_yes"]
    shuffled = (
        customers.iloc[:, ::-1].rename(columns=str.upper).assign(note="x", AREA=customers.area.astype(int))
    )
    pd.testing.assert_frame_equal(predict(model_path, write(shuffled)), expected)
    pd.testing.assert_frame_equal(predict(model_path, write(customers[:1])), expected[:1])
    with pytest.raises(InputError, match="no column 'months', 'spend'"):
        predict(model_path, customers.drop(columns=["spend", "months"]))


def test_predictions_line_up_with_a_dataframe(customers, model_path):
    table = customers[::-3].astype(str)
    table.iloc[1] = ""
    assert predict(model_path, table).customer_id.to_dict() == table.customer_id.to_dict()


def test_yes_is_a_number_only_in_a_column_of_zeros_and_ones(customers, model_path):
    table = customers.assign(months=(customers.months > 30) * 1)
    model, spelt = train(table, "churned", method="pfw").model, table.months.map({0: "No", 1: "Yes"})
    pd.testing.assert_frame_equal(predict(model, table.assign(months=spelt)), predict(model, table))
    with pytest.raises(InputError, match="'months' held numbers"):
        predict(model_path, table.assign(months=spelt))


def test_predict_reports_the_share_of_unseen_categories(customers, model_path):
    customers.loc[:49, "plan"] = "Team"
    with pytest.warns(TableWarning, match=r"'plan', 25\.0% of the rows .* 'Team'"):
        assert len(predict(model_path, customers)) == 200


@pytest.mark.parametrize("name", ["out.csv", "out", "out.csv.gz", "out.tsv", "out.parquet"])
def test_each_output_format_holds_the_same_rows(name, customers, model_path, write):
    predict(model_path, customers, name)
    separator = "\t" if "tsv" in name else ","
    written = pd.read_parquet(name) if "parquet" in name else pd.read_csv(name, sep=separator, dtype={0: str})
    pd.testing.assert_frame_equal(written, predict(model_path, customers), rtol=1e-6)
    assert os.listdir() == [name]


def test_no_cell_of_the_output_is_a_formula(customers, write):
    risky, harmless = ["=1+1", "@SUM(A1)", "+A1", "-2+3"], ["-1", "+1", "-1.5e3", 'a,"b"', "x;=1"]
    table = customers.assign(churned=customers.churned.map({"yes": "=1+1", "no": "-1"}))
    table.loc[:8, "customer_id"] = risky + harmless
    predict(train(table, "churned", method="pfw").model, table, "out.csv")
    written = pd.read_csv("out.csv", dtype=str)
    assert set(written.prediction) == {"'=1+1", "-1"}
    assert written.customer_id[:9].tolist() == [f"'{cell}" for cell in risky] + harmless


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_predict_streams_and_leaves_no_half_file(n_jobs, customers, model_path, write, monkeypatch):
    monkeypatch.setattr(delimited, "_READ_BYTES", 1 << 18)
    header, body = customers.to_csv(index=False).split("\n", 1)
    peaks = []
    for copies in (100, 500):
        path = write(f"{header}\n{body * copies}")
        tracemalloc.start()
        predict(model_path, path, "out.csv", n_jobs=n_jobs)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]
    whole = pd.read_csv("out.csv")
    assert whole.prediction.tolist() == predict(model_path, customers).prediction.tolist() * 500
    with pytest.raises(InputError, match=r"line 20002: .*'many'"):
        predict(model_path, write(f"{header}\n{body * 100}1,2023-01-01,Pro,10001,many,1,no\n"), "out.csv")
    assert sorted(os.listdir()) == ["out.csv", "table.csv"]
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), whole)


@pytest.mark.parametrize("named", [False, True])
def test_a_model_from_python_works_on_files(named, write):
    frame, labels = load_iris(return_X_y=True, as_frame=True)
    X = frame if named else frame.to_numpy()
    model, path = SVC().fit(X, labels), write(frame.assign(kind=labels))
    assert predict(model, path, drop="kind").prediction.tolist() == model.predict(X).tolist()
    assert evaluate(model, path, "kind").metrics["accuracy"] == model.score(X, labels)
    assert next(iter(explain(model).importances)) == ("petal length (cm)" if named else "x2")


def test_compare_uses_the_folds_of_train(customers):
    result = comparison.compare(customers, "churned", methods=["svc-linear", "pfw"])
    assert list(result.entries) == ["svc-linear", "pfw", "largest class"]
    trained = train(customers, "churned", method="pfw").evaluation
    np.testing.assert_array_equal(result.entries["pfw"].evaluation.scores, trained.scores)
    each = [fold["accuracy"] for fold in result.entries["pfw"].folds]
    assert result.as_dict()["methods"]["pfw"]["std"]["accuracy"] == pytest.approx(pd.Series(each).std())


def test_compare_skips_exact_methods_that_would_take_too_long(customers, monkeypatch):
    monkeypatch.setattr(comparison, "METHODS", {name: comparison.METHODS[name] for name in ("svc", "pfw")})
    monkeypatch.setattr(comparison, "_PROBE_ROWS", 50)
    monkeypatch.setattr(comparison, "_LONGEST_PROBE", 0)
    monkeypatch.setattr(comparison, "LONGEST_EXACT", 0)
    result = comparison.compare(customers, "churned", folds=2)
    assert list(result.entries) == ["pfw", "largest class"]
    assert "--method svc runs it anyway" in result.skipped["svc"]
    assert comparison.compare(customers, "churned", folds=2, methods=["svc"]).best == "svc"


def test_the_driver_of_a_row_is_the_column_that_decided_it():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(600, 3)), columns=["a", "b", "noise"])
    model = train(table.assign(y=table.a + table.b > 0), "y", method="svc-linear").model
    drivers = explain(model, pd.DataFrame({"a": [2, 0.1], "b": [0.1, -2], "noise": 2})).drivers
    assert drivers[["prediction", "driver_1", "value_1"]].to_numpy().tolist() == [
        [True, "a", "2"],
        [False, "b", "-2"],
    ]
    assert (drivers.effect_1 > 0).all()


def test_explain_has_the_profiles_of_pfw(customers, model_path):
    means = explain(model_path).profiles["mean"]
    assert means["yes", "spend"] == pytest.approx(customers.spend[customers.churned == "yes"].mean())
    assert means["no", "plan=Pro"] == pytest.approx(
        (customers.plan[customers.churned == "no"] == "Pro").mean()
    )
