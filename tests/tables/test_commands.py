import io
import json
import os
import shutil
import subprocess
import sys
import tempfile

import pandas as pd
import pytest

from mastaba import load
from mastaba.workflow.methods import METHODS

SCORES = {"accuracy", "balanced_accuracy", "sensitivity", "specificity", "f1", "auc"}


@pytest.fixture
def files(customers, write, model_path):
    write(customers)
    shutil.copy(model_path, "model")


@pytest.mark.parametrize("method", list(METHODS)[:5])
def test_each_method_does_the_whole_job(method, run, write, make_customers):
    write(make_customers(1000, 0))
    new = write(make_customers(200, 1), "new.csv")
    trained = json.loads(run(f"train table.csv --target churned -o m --json --method {method}").out)
    assert trained["accuracy"] > trained["baseline"]["accuracy"]
    evaluated = json.loads(run(f"evaluate m {new} --json").out)
    assert set(evaluated) >= SCORES | {"confusion_matrix"}
    predicted = pd.read_csv(io.StringIO(run(f"predict m {new}").out))
    assert (predicted.prediction == pd.read_csv(new).churned).mean() == evaluated["accuracy"]
    assert len(json.loads(run(f"explain m {new} --json --rows 3").out)["drivers"]) == 3


def test_train_says_what_it_read_and_how_it_did(run, files):
    status, out, err = run("train table.csv --target churned -o new --method pfw --metric f1 --positive no")
    assert status == 0
    for words in (
        "Read 200 rows",
        "separator ','",
        "Left out: 'customer_id' (ID)",
        "held-out",
        "always 'no'",
        "recall",
    ):
        assert words in out
        assert words not in err
    assert "Fitting on all 200 rows" in err
    assert f"above a probability of {load('new').threshold_:.3f}" in out


def test_the_seed_decides_the_folds(run, files):
    areas = [
        json.loads(run(f"train table.csv -t churned --method pfw --json --seed {s}").out)["auc"]
        for s in "112"
    ]
    assert areas[0] == areas[1] != areas[2]


def test_compare_and_explain_print_tables(run, files):
    assert "±" in run("compare table.csv -t churned --method pfw --method svc-poly --folds 2").out
    out = run("explain model table.csv").out
    assert all(title in out for title in ("Settings", "important columns", "PFW profiles", "What drove"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train table.csv", "--target"),
        ("train table.csv -t churnd", "Did you mean 'churned'?"),
        ("train table.csv -t spend", "looks like a measurement"),
        ("train absent.csv -t churned", "absent.csv: No such file"),
        ("train table.csv -t churned --method svm", "--method takes pyramid"),
        ("train table.csv -t churned --positive maybe", "not among the labels"),
        ("train table.csv -t churned --drop plan,area", "once for each column"),
        ("train table.csv -t churned --separator ;", "pass --separator"),
        ("train table.csv -t churned --time-budget 0", "above 0"),
        ("train table.csv -t churned --jobs 0", "--jobs takes"),
        ("train table.csv -t churned --test table.csv", "--test is the training file"),
        ("train table.csv -t churned -o absent/model", "does not exist"),
        ("train table.csv -t churned -o .", "is a folder"),
        ("train table.csv -t churned -o ./table.csv", "is an input"),
        ("train table.csv -t churned -o same --report same", "another output"),
        ("predict table.csv model", "not a mastaba model"),
        ("predict model table.csv -o model", "is an input"),
        ("predict model table.csv -o out.xlsx", "the formats are"),
        ("evaluate model table.csv -t plan", "cannot be the target"),
        ("explain model -o out.csv", "needs DATA"),
        ("compare table.csv -t churned --folds 1", "--folds takes"),
        ("predict model", "Missing argument"),
    ],
)
def test_a_mistake_ends_in_one_message_before_any_fit(line, message, run, files):
    before = {name: os.stat(name).st_mtime_ns for name in os.listdir()}
    status, out, err = run(line)
    assert (status, out, err.count("Error: ")) == (2, "", 1)
    assert message in err
    assert "Fitting" not in err
    assert {name: os.stat(name).st_mtime_ns for name in os.listdir()} == before


def test_labels_reach_the_terminal_as_text(run, write, customers):
    write(customers.assign(churned=customers.churned.map({"yes": "[red]yes", "no": "\x1b[2Jno"})))
    out = run("train table.csv -t churned --method pfw").out
    assert "[red]yes" in out
    assert "\\x1b[2Jno" in out
    assert "\x1b" not in out


def test_a_missing_extra_is_named(run, files, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("mastaba.report")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    status, _, err = run("evaluate model table.csv --report out.html")
    assert status == 2
    assert ".[report]" in err


def test_the_demo_shows_three_commands(run, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    status, out, _ = run("demo")
    assert status == 0
    assert all(f"$ mastaba {command} " in out for command in ("train", "predict", "evaluate"))
    assert "id,prediction,probability_benign,probability_malignant" in out


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "mastaba", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in ("demo", "train", "predict", "evaluate", "compare", "explain"))
    assert not any(name in done.stderr for name in ("numpy", "pandas", "pyarrow"))
