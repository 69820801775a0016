import base64
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from mastaba.report import write_report
from mastaba.workflow.training import train

CURVES = ["Confusion matrix", "ROC curve", "Precision and recall", "Calibration"]
COLUMNS = ["Column importance", "Correlation matrix"]
LABELS = {"yes": "<script>$x^$", "no": "_a & b"}


def pictures(path):
    """The words in each picture, by its title."""
    found = re.findall(
        r'<img src="data:image/svg\+xml;base64,([^"]*)" alt="([^"]*)"', Path(path).read_text("utf-8")
    )
    return {title: "".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg, title in found}


@pytest.fixture(scope="module")
def page(tmp_path_factory, make_customers):
    table = make_customers(200, 0).rename(columns={"spend": "<img src=x>"})
    path = tmp_path_factory.mktemp("report") / "page.html"
    write_report(train(table.assign(churned=table.churned.map(LABELS)), "churned", method="polygon"), path)
    return path


def test_the_page_is_self_contained_and_keeps_text_as_text(page):
    html, drawn = page.read_text("utf-8"), pictures(page)
    assert list(drawn) == [*CURVES, *COLUMNS, "Polygons"]
    assert not re.search(r"<script|<img src=x|<link|https?:", html)
    assert "&lt;script&gt;$x^$" in html
    assert all(label in drawn["Polygons"] for label in LABELS.values())


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_browser_draws_every_picture(page, tmp_path):
    def chromium(path, *more):
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
        command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", *more, path.as_uri()]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout

    dom = chromium(page, "--dump-dom", f"--screenshot={tmp_path / 'shot.png'}", "--window-size=1150,3400")
    assert dom.count("<img") == len(pictures(page))
    assert "<script" not in dom
    pixels = imread(tmp_path / "shot.png")[..., :3]
    inks = {"bars and curves": "#1f77b4", "correlation": "#67001f", "polygons' legend": "#ff7f0e"}
    for part, ink in inks.items():
        assert (abs(pixels - to_rgb(ink)).max(2) < 0.02).sum() > 50, part


@pytest.mark.parametrize(
    ("line", "titles"),
    [
        ("evaluate MODEL table.csv", [*CURVES, *COLUMNS, "Polygons"]),
        ("explain MODEL", ["Column importance", "Polygons"]),
        (
            "compare table.csv -t plan --folds 2 --method gaussian-pyramid",
            ["Methods", *CURVES, *COLUMNS, "Class Gaussians of gaussian-pyramid"],
        ),
    ],
)
def test_each_command_has_its_pictures(line, titles, run, write, customers, model_path):
    write(customers)
    shutil.copy(model_path, "MODEL")
    assert run(f"{line} --report out.html").status == 0
    assert set(pictures("out.html")) >= set(titles)
