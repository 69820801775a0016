"""Repeats the experiments of the two papers, and prints Markdown tables. docs/papers.md explains them.

Run it with nothing else on the machine. It needs the `bench` extra.
"""

import argparse
from importlib import import_module
from pathlib import Path

from mastaba import InputError

# Name: the module in reproduction/, its function, and which of the folders it takes.
EXPERIMENTS = {
    "table-3": ("pfw_paper", "table_3", ()),
    "million-rows": ("pfw_paper", "million_rows", ()),
    "pfw-accuracy": ("pfw_paper", "accuracy", ("data",)),
    "polygon-speed": ("pfw_paper", "polygon_speed", ("data",)),
    "polygon-picture": ("pfw_paper", "picture", ("out",)),
    "comparison": ("pyramid_paper", "comparison", ("data",)),
    "leak": ("pyramid_paper", "leak", ("data",)),
    "shuffled-labels": ("pyramid_paper", "shuffled_labels", ("data",)),
    "gaussians": ("pyramid_paper", "gaussians", ("data", "out")),
    "mask-size": ("pyramid_paper", "mask_size", ()),
    "wide": ("wide_table", "run", ()),
    "steganalysis": ("steganalysis", "run", ("photos", "out")),
    "wide-rbf": ("wide_table", "run_rbf", ()),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the public files, at any depth")
    parser.add_argument("experiments", nargs="*", help=f"any of {', '.join(EXPERIMENTS)}; by default all")
    parser.add_argument("--photos", type=Path, help="clean photos; by default the folder images in DATA")
    parser.add_argument("--out", type=Path, default=Path("build/papers"), help="for pictures: %(default)s")
    folders = parser.parse_intermixed_args()
    if unknown := [name for name in folders.experiments if name not in EXPERIMENTS]:
        parser.error(f"There is no experiment {unknown[0]!r}. Choose from {', '.join(EXPERIMENTS)}.")
    if not folders.data.is_dir():
        parser.error(f"{folders.data} is not a folder.")
    folders.photos = folders.photos or folders.data / "images"
    folders.out.mkdir(parents=True, exist_ok=True)
    skipped = []
    for name in folders.experiments or EXPERIMENTS:
        module, function, takes = EXPERIMENTS[name]
        print(f"\n## {name}", flush=True)
        try:
            getattr(import_module(f"reproduction.{module}"), function)(*(vars(folders)[f] for f in takes))
        except InputError as error:  # one missing file should not cost the other experiments
            print(f"\nSkipped. {error}")
            skipped.append(name)
    if skipped:
        parser.exit(1, f"Skipped: {', '.join(skipped)}\n")


if __name__ == "__main__":
    main()
