import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from mastaba.cli import main
from mastaba.files.source import TableWarning
from mastaba.workflow.training import train


def _customers(rows, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "customer_id": [f"{number:06d}" for number in random.permutation(10 * rows)[:rows]],
            "joined": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 700, rows), "D"),
            "plan": random.choice(["Básico", "Plus", "Pro"], rows),
            "area": random.choice(["02139", "10001", "94110"], rows),
            "months": random.integers(1, 72, rows),
            "spend": random.lognormal(6.8, 0.6, rows).round(2),
        }
    )
    risk = 2 * (table.plan == "Básico") - table.months / 15 + table.spend / 1000
    return table.assign(churned=np.where(risk + random.normal(0, 0.5, rows) > 0.2, "yes", "no"))


@pytest.fixture(scope="session")
def make_customers():
    return _customers


@pytest.fixture
def customers():
    return _customers(200, 0)


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """A model of `customers`, trained from a plain CSV."""
    folder = tmp_path_factory.mktemp("model")
    _customers(200, 0).to_csv(folder / "clean.csv", index=False)
    train(folder / "clean.csv", "churned", folder / "churn.mastaba", method="pfw")
    return folder / "churn.mastaba"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes text, bytes or a DataFrame into the working folder, which is empty."""
    monkeypatch.chdir(tmp_path)

    def write(content, name="table.csv"):
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


@pytest.fixture(autouse=True)
def _quiet_notes():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TableWarning)
        yield


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(write, capfd):
    """Runs a command in this process."""

    def run(line, *more):
        return Outcome(main([*line.split(), *map(str, more)]), *capfd.readouterr())

    return run
