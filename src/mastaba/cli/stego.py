"""The stego commands."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from mastaba.cli import terminal
from mastaba.cli.options import Jobs, Json
from mastaba.errors import InputError

if TYPE_CHECKING:
    from mastaba.stego import Finding

app = Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Find messages hidden in the lowest bits of photos."
)


@app.command()
def scan(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Images, and folders of them.")],
    method: Annotated[
        str, Option(metavar="ws|psw", help="psw is the paper's method alone, which sees only full images.")
    ] = "ws",
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="From `mastaba stego train`.")
    ] = None,
    picture: Annotated[
        str | None, Option("--map", metavar="OUT.png", help="Draw one image's flat, smooth and edgy pixels.")
    ] = None,
    as_json: Json = False,
    jobs: Jobs = None,
) -> None:
    """Say whether each image is clean or has its lowest one or two bits replaced."""
    from mastaba import stego
    from mastaba.stego.images import check_image_output, find_images

    images = find_images(paths)
    if picture is not None:
        if len(images) > 1:
            raise InputError(f"--map draws one image, and there are {len(images):,}.")
        check_image_output(picture, *images, *filter(None, [model]))
    with terminal.progress():
        findings = stego.scan(paths, method=method, model=model, n_jobs=jobs)
    if as_json:
        terminal.say_json([asdict(finding) for finding in findings])
    else:
        _say_findings(findings)
    if picture is not None:
        stego.draw_map(images[0], picture)
        terminal.tell(f"Wrote {picture}: flat pixels are blue, smooth ones amber and edgy ones white.")


@app.command()
def embed(
    source: Annotated[Path, Argument(metavar="IN", help="The cover photo.")],
    target: Annotated[Path, Argument(metavar="OUT", help="A PNG, BMP, TIFF or WebP file to write.")],
    bits: Annotated[int, Option(metavar="1|2", help="How many of a sample's lowest bits to replace.")] = 1,
    rate: Annotated[float, Option(metavar="R", help="The share of the samples, from 0 to 1.")] = 1.0,
    sequential: Annotated[bool, Option("--sequential", help="From the top left, not scattered.")] = False,
    seed: Annotated[int, Option(metavar="N", help="Seeds the bits and their places.")] = 0,
) -> None:
    """Write random bits into a copy of a photo, to make a test image."""
    from mastaba.stego import embed_file

    embed_file(source, target, bits, rate, sequential=sequential, seed=seed)
    terminal.say(f"Wrote {target}, with a {bits}-bit message in {rate * 100:g}% of its samples.")


@app.command()
def train(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Clean photos. JPEG will do.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    jobs: Jobs = None,
) -> None:
    """Build profiles from your own clean photos, for `scan --model`."""
    from mastaba import save, stego
    from mastaba.files.output import check_output
    from mastaba.stego.images import find_images

    check_output(output, *find_images(folder))
    with terminal.progress():
        detector = stego.train(folder, n_jobs=jobs)
    save(detector, output)
    terminal.say(f"Wrote {output}, from {detector.n_photos_:,} photos.")


def _say_findings(findings: "list[Finding]") -> None:
    """The path comes last and whole, since a table would cut a long one short."""
    terminal.say(f"{'verdict':<11}  {'payload':>7}  {'PFW clean/1/2':<14}  path")
    for finding in findings:
        payload = "" if finding.payload is None else f"{finding.payload:.1%}"
        degrees = " ".join(f"{degree:.2f}" for degree in (finding.degrees or {}).values())
        note = finding.reason or ("sequential" if finding.sequential else "")
        line = f"{finding.verdict:<11}  {payload:>7}  {degrees:<14}  {finding.path}"
        terminal.say((f"{line}  ({note})" if note else line).replace("\n", "\\n"))
    if len(findings) > 1:
        counts = Counter(finding.verdict for finding in findings).most_common()
        terminal.say(f"\n{len(findings):,} images: {', '.join(f'{n:,} {verdict}' for verdict, n in counts)}.")
