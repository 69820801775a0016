"""Times the command line, and the table reader on a large CSV.

python benchmarks/commands.py [MEGABYTES]
"""

import os
import sys
import tempfile
from contextlib import chdir

import numpy as np
import pandas as pd
from measure import in_new_process

ROWS = 100_000  # repeated, under new IDs, until the file is large enough
READ = "import mastaba, time; r = mastaba.read_table; t = time.time(); r('large.csv'); print(time.time() - t)"


def orders():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "order_id": [f"@{number:06d}" for number in range(ROWS)],
            "placed": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 6e7, ROWS), "s"),
            "city": random.choice(["Zürich", "São Paulo", "New York", "Washington, DC"], ROWS),
            "postcode": random.choice(["02139", "10001", "94110"], ROWS),
            "amount": random.lognormal(7, 1, ROWS).round(2),
            "margin": np.where(random.random(ROWS) < 0.05, np.nan, random.normal(0, 30, ROWS).round(1)),
            "rate": random.random(ROWS).round(2),
            "items": random.integers(1, 3000, ROWS),
            "member": random.choice(["true", "false"], ROWS),
        }
    )
    risk = table.margin + 20 * (table.member == "true") + 30 * table.rate + random.normal(0, 10, ROWS)
    return table.assign(late=np.where(risk > 30, "yes", "no"))


def write_files(megabytes):
    header, *lines = orders().to_csv(index=False).splitlines(keepends=True)
    body = "".join(lines)
    for name, rows in ("train.csv", 3000), ("small.csv", 100):
        with open(name, "w", encoding="utf-8") as file:
            file.write(header + "".join(lines[:rows]).replace("@", "A"))
    with open("large.csv", "w", encoding="utf-8") as file:
        file.write(header)
        while file.tell() < megabytes * 1e6:
            file.write(body.replace("@", f"A{file.tell() // len(body):03d}"))


def command(line, repeats=1):
    seconds, peak, _ = min(in_new_process("-m", "mastaba", *line.split()) for _ in range(repeats))
    print(f"{seconds:6.2f} s {peak:6.0f} MB  mastaba {line}", flush=True)


def main(megabytes=500):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_files(megabytes)
        command("--help", 5)
        command("train train.csv --target late -o model")
        command("predict model small.csv", 3)
        command("predict model large.csv -o scored.csv")
        command("train train.csv --target late -o model --method polygon")
        command("predict model large.csv -o scored.csv")
        _, peak, seconds = in_new_process("-c", READ)
        size = os.path.getsize("large.csv") / 1e6
        print(f"{float(seconds):6.2f} s {peak:6.0f} MB  read_table, at {size / float(seconds):.0f} MB/s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
