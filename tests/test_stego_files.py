"""The stego commands, on files."""

import json
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

import mastaba
from mastaba import stego
from mastaba.cli import main
from mastaba.stego import batches
from mastaba.stego.similarity import pixel_classes

PHOTO = Image.fromarray(load_sample_image("china.jpg")).resize((300, 200), Image.Resampling.LANCZOS)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    PHOTO.save("photo.png")

    def command(*arguments, status=0):
        code, printed = main(["stego", *arguments]), capsys.readouterr()
        assert code == status, printed.err
        return printed.err if status else json.loads(printed.out) if "--json" in arguments else printed.out

    return command


def png(width, height, depth, colour_type, rows):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def bmp_565():
    header = struct.pack("<IiiHHI20x3I", 40, 100, 100, 1, 16, 3, 0xF800, 0x7E0, 0x1F)
    return b"BM" + struct.pack("<I4xI", 20066, 66) + header + PHOTO.tobytes()[:20000]


@pytest.mark.parametrize("suffix", ["png", "bmp", "TIF", "webp"])
@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "LA"])
def test_embed_then_scan(run, mode, suffix):
    cover = PHOTO.convert(mode)
    if "A" in mode:
        cover.putalpha(PHOTO.convert("L").point(lambda level: level * (level > 100)))
    cover.save("in.png")
    arguments = ("embed", "in.png", f"out.{suffix}", "--bits", "2", "--rate", "0.5", "--seed", "7")
    if suffix == "bmp" and "A" in mode:
        assert "transparency" in run(*arguments, status=2)
        return
    run(*arguments)
    assert (np.asarray(Image.open(f"out.{suffix}").convert(mode)) == stego.embed(cover, 2, 0.5, seed=7)).all()
    clean, marked = run("scan", "in.png", f"out.{suffix}", "--json")
    assert (clean["verdict"], marked["verdict"], marked["path"]) == ("clean", "2-bit", f"out.{suffix}")
    assert marked["payload"] == pytest.approx(0.5, abs=0.05)
    assert list(marked["degrees"]) == ["clean", "1-bit", "2-bit"]


def test_the_same_pixels_give_the_same_finding_however_stored(run):
    PHOTO.save("lzw.tif", compression="tiff_lzw")
    PHOTO.save("misnamed.jpg", "PNG")
    PHOTO.save("tagged.webp", lossless=True, xmp=b"VP8 ")
    thumbnail = PHOTO.reduce(4)
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    PHOTO.save("thumbnail.tif", save_all=True, append_images=[thumbnail])
    findings = run("scan", ".", "--json")
    assert len(findings) == 5
    assert all(one | {"path": None} == vars(stego.scan_pixels(PHOTO)) for one in findings)


@pytest.mark.filterwarnings("error")
def test_every_bad_file_gets_its_reason_and_the_scan_goes_on(run):
    whole, deep = Path("photo.png").read_bytes(), np.asarray(PHOTO).astype(">u2") * 257
    makers = {
        "a.jpg": ("JPEG", PHOTO.save),
        "jpeg.png": ("JPEG", lambda name: PHOTO.save(name, "JPEG")),
        "lossy.webp": ("lossy", PHOTO.save),
        "lossy-tagged.webp": ("lossy", lambda name: PHOTO.save(name, xmp=b"VP8L")),
        "jpeg.tif": ("lossy", lambda name: PHOTO.save(name, compression="jpeg")),
        "palette.png": ("palette", PHOTO.quantize().save),
        "a.gif": ("palette", PHOTO.save),
        "a.ppm": ("PPM", PHOTO.save),
        "cmyk.tif": ("CMYK", PHOTO.convert("CMYK").save),
        "bilevel.png": ("1-bit", PHOTO.convert("1").save),
        "grey16.tif": ("16-bit", Image.fromarray(deep[..., 0].astype(np.uint16)).save),
        "float.tif": ("32-bit", PHOTO.convert("F").save),
        "rgb16.png": ("16-bit", png(300, 200, 16, 2, deep.astype(">u2"))),
        "grey4.png": ("4-bit", png(600, 200, 4, 0, np.asarray(PHOTO)[..., 0])),
        "565.bmp": ("16-bit", bmp_565()),
        "pages.tif": ("pages", lambda name: PHOTO.save(name, save_all=True, append_images=[PHOTO])),
        "film.png": ("frames", lambda name: PHOTO.save(name, save_all=True, append_images=[PHOTO.rotate(9)])),
        "tiny.png": ("small", PHOTO.resize((8, 8)).save),
        "blank.png": ("blank", Image.new("RGB", (99, 99), "red").save),
        "empty.png": ("broken", b""),
        "cut.png": ("broken", whole[: len(whole) // 2]),
        "large.png": ("too large", png(13_000, 13_000, 8, 2, [])),
        "huge.png": ("too large", png(90_000, 90_000, 8, 2, [])),
        "pipe.png": ("regular", os.mkfifo),
        "dangling.png": ("cannot be read", lambda name: os.symlink("nowhere", name)),
    }
    for name, (_, maker) in makers.items():
        Path(name).write_bytes(maker) if isinstance(maker, bytes) else maker(name)
    found = {Path(one["path"]).name: one for one in run("scan", ".", "--json")}
    assert found.pop("photo.png")["verdict"] == "clean"
    assert set(found) == set(makers)
    for name, one in found.items():
        assert (one["verdict"], one["payload"]) == ("unsupported", None)
        assert makers[name][0] in one["reason"], name


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "webp"])
def test_damaged_bytes_never_stop_a_scan(run, suffix):
    PHOTO.reduce(2).save(f"whole.{suffix}", lossless=True)
    whole, random = np.fromfile(f"whole.{suffix}", np.uint8), np.random.default_rng(0)
    os.mkdir("damaged")
    for at in range(30):
        damaged = whole.copy()
        damaged[random.integers(100, size=2)] = random.integers(256, size=2)
        damaged.tofile(f"damaged/{at}.{suffix}")
    findings = run("scan", "damaged", "--json")
    assert len(findings) == 30
    assert any(one["verdict"] == "unsupported" for one in findings)


def test_folders_are_walked_and_names_stay_text(run):
    os.makedirs("a/b")
    PHOTO.save("a/b/x\x1b[2J\ny.PNG")
    Path("a/notes.txt").write_text("not an image")
    printed = run("scan", "a", "photo.png", "photo.png")
    assert "a/b/x\\x1b[2J\\ny.PNG" in printed
    assert "2 images: 2 clean." in printed


def test_large_images_are_not_in_memory_together(run, monkeypatch):
    monkeypatch.setattr(batches, "_PIXELS_AT_ONCE", 100_000)
    names, inside, most = [f"{at}.bmp" for at in range(6)], [], []
    for name in names:
        PHOTO.save(name)

    def job(pixels, threads):
        inside.append(1)
        stego.scan_pixels(pixels, n_jobs=threads)
        most.append(len(inside))
        inside.pop()

    batches.map_images(job, names, "", 4)
    assert most == [1] * 6


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "webp"])
def test_the_map_shows_the_pixel_classes(run, suffix):
    run("scan", "photo.png", "--map", f"map.{suffix}")
    lightness = np.asarray(Image.open(f"map.{suffix}").convert("L"))
    assert (np.unique(lightness, return_inverse=True)[1] == pixel_classes(np.asarray(PHOTO))).all()


def test_a_turned_jpeg_is_embedded_upright(run):
    exif = Image.Exif()
    exif[274] = 6
    PHOTO.save("turned.jpg", exif=exif)
    run("embed", "turned.jpg", "out.png", "--rate", "0.25", "--sequential")
    assert Image.open("out.png").size == (200, 300)
    assert "sequential" in run("scan", "out.png")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("embed photo.png out.jpg", "lossy"),
        ("embed photo.png out.gif", "palette"),
        ("embed photo.png photo.png", "it is an input"),
        ("embed photo.png out.png --rate 50", "from 0 to 1"),
        ("embed none.png out.png", "none.png"),
        ("scan photo.png none.png", "none.png does not exist"),
        ("scan empty", "no images"),
        ("scan photo.png --method best", "ws or psw"),
        ("scan photo.png --map photo.png", "it is an input"),
        ("scan photo.png ./photo.png --map out.png", "one image"),
        ("scan photo.png --model photo.png", "not a mastaba model"),
        ("scan photo.png --model table.mastaba", "not a model of images"),
        ("train . -o photo.png", "it is an input"),
        ("train . -o out.mastaba", "3 usable photos"),
    ],
)
def test_mistakes_are_named_and_write_nothing(run, arguments, words):
    os.mkdir("empty")
    mastaba.save(mastaba.PFWClassifier().fit(np.eye(2), [0, 1]), "table.mastaba")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert words in run(*arguments.split(), status=2)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_train_then_scan(run, mode):
    os.mkdir("own")
    for at, name in enumerate(["china.jpg", "flower.jpg"] * 2):
        photo = Image.fromarray(load_sample_image(name)).convert(mode)
        photo.resize((280 + 30 * at, 200), Image.Resampling.LANCZOS).save(f"own/{at}.png")
    stego.embed_file("photo.png", "own/marked.png", 2)
    with pytest.warns(UserWarning, match=r"marked\.png.*carry a message"):
        detector = stego.train("own")
    assert "from 4 photos" in run("train", "own", "-o", "own.mastaba")
    findings = run(
        "scan", "photo.png", "own/marked.png", "--model", "own.mastaba", "--method", "psw", "--json"
    )
    assert findings == [
        vars(one) for one in stego.scan(["photo.png", "own/marked.png"], model=detector, method="psw")
    ]
    assert [one["verdict"] for one in findings] == (
        ["clean", "2-bit"] if mode == "RGB" else ["unsupported"] * 2
    )
    assert run("scan", "own/marked.png", "--model", "own.mastaba", "--json")[0]["verdict"] == "2-bit"


def test_a_model_whose_parts_differ_is_refused(tmp_path):
    shipped = Path(stego.__file__).with_name("default.mastaba")
    assert shipped.stat().st_size < 10_000
    detector = mastaba.load(shipped)
    detector.cuts_["grey"].append(1.0)
    mastaba.save(detector, tmp_path / "altered")
    with pytest.raises(mastaba.InputError, match="cuts differ"):
        mastaba.load(tmp_path / "altered")


def test_help_loads_no_numerical_library_and_a_missing_extra_is_named():
    code = (
        "import sys; from mastaba.cli import main; main(['stego', 'scan', '--help']);"
        "assert 'numpy' not in sys.modules; sys.modules['PIL'] = None; sys.exit(main(['stego', 'scan', '.']))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 2
    assert "the stego extra" in done.stderr
