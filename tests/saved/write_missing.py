"""Saves a small model of each kind in today's format, with some rows and its answers for them.

Run it after raising FORMAT or adding an estimator. It leaves existing files alone: they stand for the
models that users have saved, and tests/test_model_file.py holds every later version to their answers.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from mastaba import SVC, GaussianPyramidSVC, PFWClassifier, PolygonSVC, PyramidSVC, TableModel, save
from mastaba.files.model_file import FORMAT

NUMBERS, EVERY = ["a", "b"], ["a", "b", "gappy", "city"]
MODELS = [
    (SVC(probability=True, random_state=0), NUMBERS),
    (PFWClassifier(), [*NUMBERS, "gappy"]),
    (PolygonSVC(), EVERY),
    (GaussianPyramidSVC(), EVERY),
    (PyramidSVC(cell_size=300), EVERY),
    (TableModel(SVC(probability=True, random_state=0), metric="f1"), EVERY),
]


def table(rows, seed):
    rng = np.random.default_rng(seed)
    a, b, c, noise = rng.normal(size=(4, rows)).round(3)
    city = rng.choice(["Cairo", "Giza", "Luxor"], rows)
    score = a * b + 0.5 * a + (city == "Giza") + 0.2 * noise
    frame = pd.DataFrame({"a": a, "b": b, "gappy": np.where(c < 1, c, np.nan), "city": city})
    return frame, np.array(["low", "mid", "high"])[np.digitize(score, [0, 1])]


def write_missing(folder):
    folder.mkdir(exist_ok=True)
    for model, columns in MODELS:
        path = folder / f"{type(model).__name__}.mastaba"
        if path.exists():
            continue
        (frame, labels), rows = table(600, seed=0), table(12, seed=1)[0][columns]
        save(model.fit(frame[columns], labels), path)
        answers = {
            "rows": rows.to_dict("list"),
            "predict": model.predict(rows).tolist(),
            "predict_proba": model.predict_proba(rows).round(8).tolist(),
        }
        path.with_suffix(".json").write_text(json.dumps(answers) + "\n")
        print(f"Wrote {path}")


if __name__ == "__main__":
    write_missing(Path(__file__).parent / f"format-{FORMAT}")
