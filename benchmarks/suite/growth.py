"""Time and peak memory at n and 10 n, each in a process of its own."""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import duration, in_new_process, print_table, ratio, timed
from PIL import Image
from sklearn.datasets import load_sample_image

import mastaba
from suite import tables

_ROWS = {
    "PyramidSVC": 300_000,
    "PolygonSVC": 200_000,
    "PFWClassifier": 500_000,
    "GaussianPyramidSVC": 200_000,
    "SVC": 5000,
}
_COMMAND_ROWS = 10_000
_COMMANDS = (
    "train table.csv --target label -o model",
    "predict model table.csv -o scored.csv",
    "evaluate model table.csv",
    "evaluate model table.csv --report page.html",
    "explain model table.csv",
    "compare table.csv --target label --method pyramid --method polygon --method pfw",
    "export model -o model.onnx",
    "stego scan photos",
)


def estimators() -> None:
    header = ["Estimator", "n", "Fit", "Predict n rows", "Save", "Load", "Peak memory at n", "At 10 n"]
    print_table(
        (
            "On 20 columns: the time at 10 n, and its multiple of the time at n. "
            "Both are the best of three, but for the pyramid's fit."
        ),
        header,
        map(_line, _ROWS),
    )


def commands() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _write_inputs(200)
        cold = [_run(line, NUMBA_CACHE_DIR=f"cache{at}")[0] for at, line in enumerate(_COMMANDS)]
        for line in _COMMANDS:
            _run(line)
        warm = [list(_all_commands(rows)) for rows in (200, _COMMAND_ROWS, 10 * _COMMAND_ROWS)]
    lines = (
        [
            f"`{line.split(' --method')[0]}`",
            duration(first),
            *(f"{duration(s)}, {peak:.0f} MB" for s, peak in runs),
        ]
        for line, first, *runs in zip(_COMMANDS, cold, *warm, strict=True)
    )
    header = [
        "Command",
        "200 rows, first run",
        "200 rows",
        f"{_COMMAND_ROWS:,} rows",
        f"{10 * _COMMAND_ROWS:,} rows",
    ]
    title = (
        "Whole commands on a CSV of 10 numbers and 12 words a row. `compare` runs three methods, "
        "and `scan` gets a photo of 0.27 megapixels per 500 rows."
    )
    print_table(title, header, lines)


def _line(name: str) -> list[str]:
    folder = str(Path(__file__).parent.parent)
    runs = [
        in_new_process("-m", __name__, name, str(_ROWS[name] * times), PYTHONPATH=folder) for times in (1, 10)
    ]
    small, large = (np.array(json.loads(output)) for _, _, output in runs)
    times = [
        f"{duration(seconds)}, {ratio(growth)}" for seconds, growth in zip(large, large / small, strict=True)
    ]
    return [f"`{name}`", f"{_ROWS[name]:,}", *times, *(f"{peak:,.0f} MB" for _, peak, _ in runs)]


def _measure(name: str, rows: int) -> list[float]:
    (X, y), model = tables.curved(rows), getattr(mastaba, name)()
    model.fit(X[:5000], y[:5000]).predict(X[:5000])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        jobs = (
            partial(model.fit, X, y),
            partial(model.predict, X),
            partial(mastaba.save, model, path),
            partial(mastaba.load, path),
        )
        return [timed(job, 1 if name == "PyramidSVC" and job is jobs[0] else 3)[0] for job in jobs]


def _all_commands(rows: int) -> Iterator[tuple[float, float]]:
    _write_inputs(rows)
    return map(_run, _COMMANDS)


def _run(line: str, **environment: str) -> tuple[float, float]:
    return in_new_process("-m", "mastaba", *line.split(), **environment)[:2]


def _write_inputs(rows: int) -> None:
    (numbers, first), (words, second) = tables.curved(rows, columns=10), tables.text(rows, seed=1)
    table = pd.DataFrame(numbers.round(4)).add_prefix("n").join(words)
    table.assign(label=np.where(first & second, "yes", "no")).to_csv("table.csv", index=False)
    Path("photos").mkdir(exist_ok=True)
    photo = Image.fromarray(load_sample_image("china.jpg"))
    for number in range(1 + (rows - 1) // 500):
        photo.save(f"photos/{number}.png", compress_level=1)


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], int(sys.argv[2]))))
