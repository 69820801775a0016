import io
import json
import os
import signal
import socket
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, wait

import mastaba
from mastaba import SVC, InputError, PFWClassifier, PyramidSVC, TableModel, cluster, load, save
from mastaba.cli import main
from mastaba.cluster import cells as shuffling
from mastaba.cluster import connection, fitting, frames, pieces, reading
from mastaba.cluster.table import has_natural_repeats
from mastaba.engine.points import Workspace
from mastaba.engine.progress import listening
from mastaba.estimators.base import Rows
from mastaba.estimators.pyramid import estimator as local
from mastaba.estimators.pyramid.solving import members, route, solve_cell

QUICK = {"effort": "fast", "cell_size": 300}
SAMPLE = 1500


@pytest.fixture(scope="module")
def client():
    """A scheduler and two worker processes on loopback. It is also the current client."""
    with cluster.connect("local", n_jobs=2) as running:
        yield running


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    for module in (fitting, frames, reading):
        monkeypatch.setattr(module, "sample_size", lambda columns: SAMPLE)


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    frame["city"] = rng.choice(["Cairo", "Giza", "Luxor"], rows)
    score = frame["a"] * frame["b"] + (frame["city"] == "Giza") - 0.3 + 0.1 * rng.normal(size=rows)
    return frame.assign(c=frame["c"].where(frame["c"] < 1), y=np.where(score > 0, "up", "down"))


def spread(frame, parts=6):
    """Sorted by class, the hardest order for a sample."""
    return dd.from_pandas(frame.sort_values("y", kind="stable").reset_index(drop=True), npartitions=parts)


def split(frame):
    return frame.drop(columns="y"), frame["y"]


def test_everything_listens_on_loopback_alone(client):
    family = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    listening_at = {c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
    assert listening_at == {"127.0.0.1"}


def test_the_workers_settings_stay_with_them(client):
    assert set(client.run(os.getenv, "MALLOC_MMAP_THRESHOLD_").values()) == {"33554432"}
    assert "MALLOC_MMAP_THRESHOLD_" not in os.environ


def test_pfw_has_the_local_profiles_and_is_calibrated_on_sorted_parts(client, tmp_path):
    frame = table(6000).drop(columns="city")
    frame["a"] += 1.5 * (frame["y"] == "up")
    frame.loc[7, "y"] = "rare"
    spread(frame).to_parquet(tmp_path)  # Dask joins small files when it reads only some of their columns
    parts = dd.read_parquet(tmp_path)
    assert cluster.fit(PFWClassifier(), parts, "y").moments_[:, 0, 0].sum() == len(frame)
    model = cluster.fit(PFWClassifier(), dd.concat([parts[parts["a"] > 99], parts]), "y")
    whole = PFWClassifier().fit(*split(frame))
    pd.testing.assert_frame_equal(model.profiles_, whole.profiles_, rtol=1e-12)
    np.testing.assert_allclose(model.stages_[1].slopes, whole.stages_[1].slopes, rtol=0.3)


def test_the_pyramid_matches_the_local_one_and_outlives_a_worker(client, tmp_path, monkeypatch):
    frame, (X, y), samples = table(8000), split(table(3000, seed=1)), []
    frame.loc[[5, 6], "y"] = "rare"
    plan = fitting.plan
    monkeypatch.setattr(fitting, "plan", lambda *given: samples.append(given[1]) or plan(*given))
    monkeypatch.setattr(local, "sample_size", lambda columns: SAMPLE)
    model = cluster.fit(PyramidSVC(**QUICK), spread(frame), "y")
    assert model.settings_["exponential_cells"] > 20
    assert model.score(X, y) == pytest.approx(PyramidSVC(**QUICK).fit(*split(frame)).score(X, y), abs=0.01)
    down, rare, up = np.bincount(samples[0].codes)
    assert (rare, down + up) == (2, pytest.approx(SAMPLE, rel=0.1))
    assert up / (down + up) == pytest.approx((frame["y"] == "up").mean(), abs=0.05)

    victims = list(client.run(os.getpid).values())[:1]

    def kill(step, done, total):
        if step == "Cells" and done == 2:
            os.kill(victims.pop(), signal.SIGKILL)

    with listening(kill):
        again = cluster.fit(PyramidSVC(**QUICK), spread(frame), "y")
    assert not victims
    save(model, tmp_path / "first"), save(again, tmp_path / "again")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "again").read_bytes()
    client.wait_for_workers(2)


@pytest.fixture
def same_cells(client, monkeypatch):
    """Holds every cell that the workers solve to the one solved here, from the whole table."""
    spread_out, checked = fitting.solve_levels, []

    def both(draft, table, weights, sample):
        solved = spread_out(draft, table, weights, sample)
        values, codes, places = map(
            np.concatenate, zip(*client.gather(client.compute(table.parts)), strict=True)
        )
        for level, cells in zip(draft.levels, solved, strict=True):
            lines, pairs = route(draft, level, Rows(values, codes, weights[codes]), places, 1)
            for cell, rows in enumerate(members(pairs, len(cells))):
                expected = solve_cell(level, cell, lines.take(rows), len(weights), 1, Workspace())
                for found, wanted in zip(cells[cell], expected, strict=True):
                    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-7)
                checked.append(cell)
        return solved

    monkeypatch.setattr(fitting, "solve_levels", both)
    monkeypatch.setattr(shuffling, "_TASK_BYTES", 24_000)
    yield
    assert len(checked) > 3


def test_class_weights_count(same_cells):
    frame, X = table(3000), split(table(1000, seed=1))[0]
    frame.loc[:999, "y"] = np.random.default_rng(0).choice(["up", "down", "void"], 1000)
    weights = {"up": 4, "down": 1, "void": 0}
    model = cluster.fit(PyramidSVC(class_weight=weights, **QUICK), spread(frame), "y")
    down, up = frame["y"].value_counts()[["down", "up"]]
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(4 * up / (4 * up + down), abs=0.1)
    assert "void" not in model.predict(X)


def test_a_table_of_few_distinct_rows_is_learned(same_cells):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(4000, 3)), columns=list("abc"))
    truth = frame["a"] ^ frame["b"]
    noisy = frame.assign(y=truth ^ (rng.random(len(frame)) < 0.1))
    model = cluster.fit(PyramidSVC(effort="fast", cell_size=50), spread(noisy), "y")
    assert model.score(frame, truth) == 1


def test_repeats_are_judged_for_the_whole_table():
    rng = np.random.default_rng(0)
    sample = rng.normal(size=(3000, 4))[rng.integers(3000, size=2000)]
    assert has_natural_repeats(sample, 3000 * 40)
    assert not has_natural_repeats(sample, 3000 * 5)
    assert not has_natural_repeats(rng.normal(size=(2000, 4)), 10**7)


def test_predict_is_lazy_and_sends_the_model_once(client):
    frame = table(900).set_axis(np.arange(900) * 2)
    model = cluster.fit(TableModel(PFWClassifier(), metric="f1"), spread(frame), "y")
    parts = dd.from_pandas(frame, npartitions=12)
    lazy = cluster.predict(model, parts[parts["a"] > -1]).persist()
    wait(lazy)
    found, X = lazy.compute(), frame[frame["a"] > -1]
    pd.testing.assert_index_equal(found.index, X.index)
    assert found.dtypes.tolist() == lazy.dtypes.tolist()
    assert found["prediction"].tolist() == model.predict(X).tolist()
    np.testing.assert_array_equal(found[["probability_down", "probability_up"]], model.predict_proba(X))
    logs = client.run(
        lambda dask_worker: [list(entry["keys"]) for entry in dask_worker.transfer_incoming_log]
    )
    fetched = [sum("TableModel" in str(keys) for keys in log) for log in logs.values()]
    assert sorted(fetched) == [0, 1]  # it started on the other


def test_what_cannot_be_spread_or_read_is_refused(client):
    frame = table(60)
    parts = spread(frame, 2)
    for model, rows, target, message in [
        (SVC(), parts, "y", "SVC cannot be spread"),
        (PyramidSVC(time_budget=5), parts, "y", "no time budget"),
        (PFWClassifier(), parts, "y", "TableModel"),
        (PyramidSVC(), frame, "y", "takes a Dask DataFrame"),
        (PyramidSVC(), parts, parts["y"], "must name one of the columns"),
        (PyramidSVC(), parts, "a", "partition .*measurements"),
        (PyramidSVC(), parts[parts["y"] == "up"], "y", "1 class"),
        (PyramidSVC(), parts[parts["y"] == ""], "y", "0 rows"),
    ]:
        with pytest.raises(InputError, match=message):
            cluster.fit(model, rows, target)


def test_a_cluster_that_cannot_work_is_named(client, monkeypatch):
    monkeypatch.setattr(connection, "_PATIENCE", 0.3)
    parts = spread(table(60), 2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            cluster.fit(PyramidSVC(), parts, "y", f"127.0.0.1:{silent.getsockname()[1]}")
    with (
        LocalCluster(n_workers=0, dashboard_address="127.0.0.1:0") as idle,
        Client(idle, set_as_default=False) as lonely,
        pytest.raises(InputError, match="has no workers"),
    ):
        cluster.fit(PyramidSVC(), parts, "y", lonely)
    one = list(client.nthreads())[:1]
    client.run(lambda: setattr(mastaba, "__version__", "0.0.0"), workers=one)
    try:
        with pytest.raises(InputError, match=rf"{one[0]} has mastaba 0\.0\.0"):
            cluster.fit(PyramidSVC(), parts, "y")
    finally:
        client.run(setattr, mastaba, "__version__", mastaba.__version__)


@pytest.fixture
def files(tmp_path):
    """Sorted by class, with row numbers, in files that differ as real ones do."""
    frame = (
        table(5000).sort_values("y", kind="stable").assign(line=np.arange(5000), count=np.arange(5000) % 7)
    )
    frame.iloc[[10, 4000], frame.columns.get_loc("y")] = None, "rare"
    frame[:2000].to_parquet(tmp_path / "0.parquet", row_group_size=500)
    frame[:0].to_parquet(tmp_path / "1.parquet")
    frame[2000:].astype({"count": float}).iloc[:, ::-1].to_parquet(tmp_path / "2.parquet")
    return frame, str(tmp_path / "*.parquet")


def test_the_commands_train_and_predict_on_files(client, files, tmp_path, capsys, monkeypatch):
    (frame, pattern), model, on = files, str(tmp_path / "model"), ["--scheduler", client.scheduler.address]
    monkeypatch.setattr(pieces, "_PIECE_CELLS", 4000)
    assert main(["train", pattern, "-t", "y", "--effort", "fast", "-o", model, "--json", *on]) == 0
    output = capsys.readouterr()
    told = json.loads(output.out)
    assert (told["rows"], told["rows_without_label"], told["columns"]["line"]) == (4999, 1, "ID")
    assert told["accuracy"] > 0.93
    assert told["held_out"]["classes"] == ["down", "rare", "up"]
    assert "fitted on all 4,999 rows" in output.err

    assert main(["predict", model, pattern, "-o", str(tmp_path / "out.csv"), *on]) == 0
    found = pd.read_csv(tmp_path / "out.csv")
    assert found["line"].tolist() == list(range(5000))
    assert found["prediction"].tolist() == load(model).predict(frame).tolist()
    assert main(["predict", model, pattern, "-o", str(tmp_path / "0.parquet"), *on]) == 2
    assert main(["train", pattern, "-t", "y", "--test", str(tmp_path / "0.parquet"), *on]) == 2

    frame[:2000].assign(a=np.where(np.arange(2000) == 1700, np.inf, 0.5)).to_parquet(
        tmp_path / "0.parquet", row_group_size=500
    )
    assert main(["train", pattern, "-t", "y", *on]) == 2
    assert "row 1701" in capsys.readouterr().err


@pytest.mark.parametrize("negligible", [0.01, 0.9])
def test_reported_scores_come_from_rows_that_had_no_part(client, tmp_path, monkeypatch, negligible):
    frame, fitted, decided = table(400).dropna(), [], []
    for name in ("0.csv", "1.csv"):  # each row comes twice
        frame.to_csv(tmp_path / name, index=False)
    fit, decide = fitting._fit_estimator, TableModel.decide

    def spy_on_fit(model, rows, **options):
        fitted.append([a for part in client.gather(client.compute(rows.parts)) for a in part.values[:, 0]])
        return fit(model, rows, **options)

    monkeypatch.setattr(fitting, "_NEGLIGIBLE", negligible)
    monkeypatch.setattr(fitting, "_fit_estimator", spy_on_fit)
    monkeypatch.setattr(
        TableModel, "decide", lambda m, values: decided.append(values[:, 0]) or decide(m, values)
    )
    training = cluster.train(tmp_path, "y", method="pfw", metric="accuracy")
    roles = [fitted[0], *decided]
    assert sum(map(len, roles)) == 2 * len(frame) == 2 * sum(len(set(role)) for role in roles)
    assert len(training.evaluation.truth) == len(decided[1]) > 50
    assert training.model.estimator_.moments_[:, 0, 0].sum() == 2 * len(frame) - training.kept_out
    assert len(fitted) == (1 if training.kept_out else 2) == (1 if negligible > 0.5 else 2)


def test_a_text_file_is_cut_through_a_copy_that_is_removed(tmp_path, monkeypatch):
    lines = ["a;y", *(f"{at},5;{at % 2}" for at in range(300_000)), "oops;1"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
    monkeypatch.setattr(pieces, "_PIECE_CELLS", 1)
    monkeypatch.setattr(pieces.tempfile, "tempdir", str(tmp_path))
    with pieces.pieces_of(["-"], True, mastaba.files.options.Options(), ["y"]) as (cut, _):
        blocks = [block for piece in cut for block in piece().rows()]
        assert [cell for block in blocks for cell in block.columns[0].to_pylist()] == [
            line.split(";")[0] for line in lines[1:]
        ]
        assert cut[-1]().place(blocks[-1].numbers[-1]) == "line 300002"
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="--scheduler local"), pieces.pieces_of(["-"], False, None, []):
        pass
