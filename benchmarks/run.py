"""Times what users call, beside its peers, and writes the figures into the manual.

Each section replaces the text between its two marks in docs/. Run it with nothing else on the machine.
"""

import argparse
import io
import re
import warnings
from contextlib import redirect_stdout
from pathlib import Path

from measure import machine
from suite import accuracy, exact, growth, shapes

DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help="by default, all")
    parser.add_argument("--tables", type=Path, help="a folder of Parquet files, each with a column `label`")
    arguments = parser.parse_args()
    trials = accuracy.Trials(arguments.tables)
    sections = {
        "machine": machine,
        "accuracy": lambda: accuracy.beside_peers(trials, DOCS / "images" / "accuracy-time.png"),
        "steps": lambda: accuracy.steps(trials),
        "exact": exact.run,
        "shapes": shapes.run,
        "growth": growth.estimators,
        "commands": growth.commands,
    }
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"there is no section {unknown.pop()!r}; they are {', '.join(sections)}")
    warnings.simplefilter("ignore")  # the peers' notices about convergence and deprecation
    for name in arguments.sections or sections:
        print(f"Running {name}", flush=True)
        with redirect_stdout(io.StringIO()) as printed:
            sections[name]()
        print(printed.getvalue(), flush=True)
        publish(name, printed.getvalue().strip())


def publish(name: str, text: str) -> None:
    marked = re.compile(f"<!-- {name} -->.*?<!-- end -->", re.DOTALL)
    for page in DOCS.glob("*.md"):
        rewritten, count = marked.subn(
            lambda _: f"<!-- {name} -->\n{text}\n\n<!-- end -->", page.read_text(encoding="utf-8")
        )
        if count:
            page.write_text(rewritten, encoding="utf-8")


if __name__ == "__main__":
    main()
