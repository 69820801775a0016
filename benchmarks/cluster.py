"""The figures in docs/clusters.md.

    python benchmarks/cluster.py accuracy covtype.parquet    # any table with a column named label
    python benchmarks/cluster.py speed --rows 1000000
    python benchmarks/cluster.py scale --rows 20000000

Each starts `dask scheduler` and `dask worker` on loopback, so that this process is only the client.
"""

import argparse
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client
from sklearn.model_selection import train_test_split

import mastaba
from mastaba.cluster.connection import WORKER_ENVIRONMENT
from mastaba.engine.progress import listening

ROWS_PER_FILE = 250_000
ON_WORKERS = {"Counting rows", "Reading the columns", "Sampling", "Cells"}


def synthetic(rows, seed):
    """A curved boundary in six columns of twenty, with label noise. The best accuracy is 0.913."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, 20), np.float32)
    score = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.abs(X[:, 3]) - 0.8 + np.cos(3 * X[:, 4]) * X[:, 5]
    return (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(label=(score + 0.4 * rng.standard_normal(rows) > 0).astype(int))
    )


@contextmanager
def synthetic_files(rows):
    with tempfile.TemporaryDirectory() as folder:
        for number, start in enumerate(range(0, rows, ROWS_PER_FILE), 1):
            part = synthetic(min(ROWS_PER_FILE, rows - start), number)
            part.to_parquet(Path(folder, f"{number:05}.parquet"), use_dictionary=False)
        yield Path(folder)


@contextmanager
def workers(count):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    quiet = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    commands = (
        f"scheduler --port {port}",
        f"worker {address} --nworkers {count} --nthreads 1 --memory-limit 1.5GB",
    )
    with ExitStack() as stack:
        for command in commands:
            words = [sys.executable, "-m", "dask", *command.split(), *quiet.split()]
            process = stack.enter_context(
                subprocess.Popen(words, stderr=subprocess.DEVNULL, env=os.environ | WORKER_ENVIRONMENT)
            )
            stack.callback(process.terminate)
        client = stack.enter_context(Client(address))
        client.wait_for_workers(count, 60)
        mastaba.cluster.fit(
            mastaba.PyramidSVC(), dd.from_pandas(synthetic(12_000, 0), npartitions=4), "label"
        )
        yield client  # with every import and compiled function loaded


def timed_fit(frame, **settings):
    """The model, the seconds, and the seconds in which only the client worked."""
    marks, start = [], time.perf_counter()

    def mark(step, done, total):
        marks.append((step if step in ON_WORKERS and done < total else "client", time.perf_counter()))

    with listening(mark):
        model = mastaba.cluster.fit(mastaba.PyramidSVC(**settings), frame, "label")
    end, seconds = time.perf_counter(), Counter()
    for (step, began), (_, ended) in zip([("client", start), *marks], [*marks, ("", end)], strict=True):
        seconds[step] += ended - began
    print("  " + ", ".join(f"{step} {spent:.1f} s" for step, spent in seconds.items()))
    return model, end - start, seconds["client"]


def score(model, frame):
    return model.score(frame.drop(columns="label"), frame["label"])


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def accuracy(options):
    frame = pd.read_parquet(options.table)
    train, test = train_test_split(frame, test_size=0.3, random_state=0, stratify=frame["label"])
    start = time.perf_counter()
    model = mastaba.PyramidSVC(effort=options.effort).fit(train.drop(columns="label"), train["label"])
    print(f"local: {time.perf_counter() - start:.1f} s, accuracy {score(model, test):.4f}")
    with tempfile.TemporaryDirectory() as folder, workers(2):
        by_class = train.sort_values("label", ignore_index=True)
        dd.from_pandas(by_class, npartitions=8).to_parquet(folder, compute_kwargs={"scheduler": "sync"})
        model, seconds, _ = timed_fit(dd.read_parquet(folder), effort=options.effort)
    print(f"cluster, sorted by class: {seconds:.1f} s, accuracy {score(model, test):.4f}")


def speed(options):
    times = []
    with synthetic_files(options.rows) as folder:
        for count in (1, 2):
            with workers(count):
                _, seconds, serial = timed_fit(dd.read_parquet(folder), effort=options.effort)
            print(f"{count} worker(s): {seconds:.1f} s, of which {serial / seconds:.1%} on the client alone")
            times.append(seconds)
    print(f"two workers are {times[0] / times[1]:.2f} times as fast as one")


def scale(options):
    with synthetic_files(options.rows) as folder, workers(2) as client:
        before = set(client.nthreads())
        model, seconds, serial = timed_fit(dd.read_parquet(folder), effort=options.effort)
        table, peak = sum(file.stat().st_size for file in folder.iterdir()), peak_bytes()
        mastaba.save(model, folder / "model")
        print(f"{options.rows:,} rows: {seconds:.0f} s, of which {serial:.1f} s on the client alone")
        print(f"table {table / 1e9:.2f} GB, model {(folder / 'model').stat().st_size / 1e9:.2f} GB")
        peaks = [f"{size / 1e9:.2f}" for size in client.run(peak_bytes).values()]
        print(f"peak GB: client {peak / 1e9:.2f}, workers {' and '.join(peaks)}")
        print(f"workers lost: {len(before - set(client.nthreads()))}")
    print(f"accuracy {score(model, synthetic(100_000, 0)):.4f}", model.settings_)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["accuracy", "speed", "scale"])
    parser.add_argument("table", nargs="?", help="for accuracy")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--effort", default="balanced")
    given = parser.parse_args()
    {"accuracy": accuracy, "speed": speed, "scale": scale}[given.job](given)
