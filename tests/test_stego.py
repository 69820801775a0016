"""The detector, on arrays. The photos are the two that scikit-learn ships, which the model has never seen."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy import ndimage
from sklearn.datasets import load_sample_image

from mastaba import InputError
from mastaba.stego import embed, residuals, scan_pixels
from mastaba.stego.histograms import payload_in_gaps, payload_limits
from mastaba.stego.measures import measure
from mastaba.stego.similarity import pixel_classes, similarity_of


def as_bytes(values):
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


@cache
def cover(kind="plain", name="china.jpg"):
    photo = load_sample_image(name)
    grey = np.asarray(Image.fromarray(photo).convert("L"))
    noise = np.random.default_rng(0).normal(0, 2, photo.shape)
    return {
        "plain": lambda: photo,
        "resized": lambda: np.asarray(Image.fromarray(photo).resize((450, 300), Image.Resampling.LANCZOS)),
        "noisy": lambda: as_bytes(photo + noise),
        "stretched": lambda: as_bytes((photo - 128.0) * 1.4 + 128),
        "doubled": lambda: as_bytes((photo - 64.0) * 2),
        "burnt": lambda: as_bytes(photo * 1.8 + noise),
        "video": lambda: as_bytes(photo * 1.3 - 30 + noise).clip(16, 235),
        "grey": lambda: grey,
        "grey as RGB": lambda: np.dstack([grey] * 3),
    }[kind]()


def small_image(seed, height, width, channels, levels):
    return np.random.default_rng(seed).integers(100, 100 + levels, (height, width, channels), np.uint8)


small_images = st.builds(
    small_image,
    st.integers(0, 99),
    st.integers(16, 24),
    st.integers(16, 24),
    st.sampled_from([1, 3]),
    st.sampled_from([1, 2, 5, 9, 60]),
)


@given(small_images)
def test_similarity_matches_its_definition(pixels):
    coarse = (pixels >> 2).astype(int)
    ranges = ndimage.maximum_filter(coarse, (5, 5, 1)) - ndimage.minimum_filter(coarse, (5, 5, 1))
    classes = ranges.max(2).clip(max=2)
    assert (pixel_classes(pixels) == classes).all()
    zones = np.maximum(*abs(np.mgrid[-3:4, -3:4]))
    shares = [[], [], []]
    for y, x in np.ndindex(pixels.shape[0] - 6, pixels.shape[1] - 6):
        same = (pixels[y : y + 7, x : x + 7] == pixels[y + 3, x + 3]).all(2)
        shares[classes[y + 3, x + 3]].append([same[zones == zone].mean() for zone in (1, 2, 3)])
    expected = [np.mean(rows, 0) if rows else [np.nan] * 3 for rows in shares]
    np.testing.assert_allclose(similarity_of(pixels, 1).shares(), np.ravel(expected))


def test_strips_count_every_pixel_once():
    assert (
        similarity_of(cover(), 2).pixels.tolist()
        == np.bincount(pixel_classes(cover())[3:-3, 3:-3].ravel()).tolist()
    )


def test_compiled_sums_match_a_plain_convolution():
    pixels = embed(cover("resized")[100:160, 200:270], 2, 0.3)
    patches = residuals._patches(pixels)
    taps, (low, high) = residuals._predictors(patches)[1], residuals._clipping_levels(patches)[1]

    def filtered(values):
        return sum(ndimage.correlate(values[..., at].astype(float), taps[at]) for at in range(3))

    value, residual = pixels[..., 1].astype(int), filtered(pixels)
    guess, shifts = value - residual, list(np.ndindex(5, 5))
    around = [(np.roll(residual, (2 - y, 2 - x), (0, 1)) - taps[1, y, x] * residual) ** 2 for y, x in shifts]
    variance = 0.3 + sum(around) / 24
    ring = [(y, x) for y in (-2, 0, 2) for x in (-2, 0, 2) if y or x]
    spread = np.mean([(np.roll(value, shift, (0, 1)) - guess) ** 2 for shift in ring], 0)
    room = (np.minimum(guess - low, high - guess) - 3.5) / np.sqrt(1 + variance)
    fade = np.minimum((room - 2.5) / 2, 1) * (value > low + 3) * (value < high - 3)
    weight = np.maximum(fade / (variance + 10 * (4 / (4 + spread)) ** 2), 3e-4 / (variance + variance**2 / 4))
    d0, d1 = 2 * (value & 1) - 1, (value & 2) - 1
    of_one, of_two = (value & 1) - 0.5 - filtered(pixels & 1), (value & 3) - 1.5 - filtered(pixels & 3)
    expected = {
        residuals.WEIGHT: weight,
        residuals.S0: 2 * weight * d0 * residual,
        residuals.SQUARE1: (weight * residual) ** 2,
        residuals.S1: weight * d1 * residual,
        residuals.B0: 2 * weight * d0 * of_one,
        residuals.B0_OF_TWO: 2 * weight * d0 * of_two,
        residuals.B1: weight * d1 * of_two,
    }
    # The kernel is given the same pixels with the outer four as its margin, so no border rule is involved.
    rows, columns = np.zeros((9, 3, 52), np.float32), np.zeros((9, 3, 62), np.float32)
    fitted = residuals._predictors(patches), residuals._clipping_levels(patches)
    residuals._sum_block(
        pixels.transpose(2, 0, 1).copy(), *fitted, rows, columns, np.zeros((3, 256), np.int64)
    )
    for at, terms in expected.items():
        np.testing.assert_allclose(rows[at, 1], terms[4:-4, 4:-4].sum(1), rtol=1e-3, atol=1e-3)
        np.testing.assert_allclose(columns[at, 1], terms[4:-4, 4:-4].sum(0), rtol=1e-3, atol=1e-3)


def test_blocks_and_threads_change_nothing(monkeypatch):
    whole = residuals.residual_sums(cover(), 1)
    assert (whole.histograms[2] == np.bincount(cover()[..., 2].ravel(), minlength=256)).all()
    assert scan_pixels(cover(), n_jobs=1) == scan_pixels(cover(), n_jobs=3)
    monkeypatch.setattr(residuals, "_BLOCK_ROWS", 37)
    monkeypatch.setattr(residuals, "_BLOCK_COLUMNS", 101)
    for ours, theirs in zip(residuals.residual_sums(cover(), 3), whole, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-2)


@pytest.mark.parametrize("name", ["china.jpg", "flower.jpg"])
@pytest.mark.parametrize(
    "kind", ["plain", "resized", "noisy", "stretched", "doubled", "burnt", "video", "grey", "grey as RGB"]
)
def test_verdict_and_payload_on_every_kind_of_cover(kind, name):
    clean = scan_pixels(cover(kind, name))
    assert (clean.verdict, clean.payload) == ("clean", 0)
    for bits, rate, sequential in [
        (1, 0.08, False),
        (2, 0.3, False),
        (1, 1, False),
        (2, 1, False),
        (1, 0.2, True),
    ]:
        found = scan_pixels(embed(cover(kind, name), bits, rate, sequential=sequential))
        assert (found.verdict, found.sequential) == (f"{bits}-bit", sequential)
        assert found.payload == pytest.approx(rate, abs=0.005 if rate == 1 else 0.03)


@pytest.mark.parametrize("bits", [1, 2])
@pytest.mark.parametrize("turns", range(4))
def test_a_sequential_message_is_found_from_any_side(turns, bits):
    marked = embed(np.rot90(cover(), turns), bits, 0.02, sequential=True)
    found = scan_pixels(np.rot90(marked, -turns))
    assert (found.verdict, found.sequential) == (f"{bits}-bit", True)
    assert found.payload == pytest.approx(0.02, abs=0.002)


@pytest.mark.parametrize("sequential", [False, True])
def test_a_message_in_the_blue_alone(sequential):
    pixels = cover("resized").copy()
    pixels[..., 2] = embed(pixels[..., 2], 1, 0.45, sequential=sequential)
    assert scan_pixels(pixels).payload == pytest.approx(0.15, abs=0.01)


def test_plain_text_is_found_though_its_bits_are_not_random():
    bits = np.unpackbits(np.frombuffer(b"Meet me under the old bridge at nine. " * 150, np.uint8))
    pixels = cover().copy()
    pixels.reshape(-1)[: len(bits)] = pixels.reshape(-1)[: len(bits)] & 254 | bits
    assert scan_pixels(pixels).payload == pytest.approx(len(bits) / pixels.size, abs=0.003)


def test_a_message_survives_saving_grey_as_rgb():
    found = scan_pixels(np.dstack([embed(cover("grey"), 1, 0.4)] * 3))
    assert found.payload == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize(("paper", "ink"), [("white", "black"), ("#1e1e1e", "#dcddc8"), ("#f0f1f3", "black")])
def test_a_page_of_text_is_clean(paper, ink):
    page = Image.new("RGB", (400, 300), paper)
    ImageDraw.Draw(page).text(
        (5, 5), "The quick brown fox jumps over the lazy dog.\n" * 14, ink, font_size=17
    )
    assert scan_pixels(page).verdict == "clean"


def test_a_smooth_sky_between_two_levels_is_no_sequential_message():
    pixels = cover("grey").copy()
    pixels[:40] = as_bytes(ndimage.gaussian_filter(np.random.default_rng(0).normal(200.5, 1, (40, 640)), 1))
    assert not scan_pixels(pixels).sequential


@pytest.mark.parametrize("top", [100.4, 100.5, 120.3])
def test_a_dithered_gradient_is_no_sequential_message(top):
    levels = top + np.linspace(0, 12, 400)[:, None] + np.random.default_rng(0).normal(0, 0.3, (400, 600))
    assert not scan_pixels(as_bytes(levels)).sequential


def test_noise_in_a_dark_photo_is_no_message():
    dark = cover(name="flower.jpg") * 0.1
    noises = (np.random.default_rng(seed).normal(0, 3, dark.shape) for seed in range(8))
    payloads = [measure(as_bytes(dark + noise)).message.payload for noise in noises]
    assert abs(np.mean(payloads)) < 0.012


def test_noise_clipped_at_black_is_never_called_a_message():
    pixels = as_bytes(np.random.default_rng(0).normal(2, 4, (300, 300, 3)))
    assert scan_pixels(pixels).verdict in ("clean", "unsupported")


@pytest.mark.parametrize("name", ["china.jpg", "flower.jpg"])
@pytest.mark.parametrize("bits", range(3))
def test_the_papers_method_sees_full_images(name, bits):
    pixels = cover("resized", name)
    found = scan_pixels(embed(pixels, bits) if bits else pixels, method="psw")
    assert (found.verdict, found.payload) == (["clean", "1-bit", "2-bit"][bits], bits > 0)
    assert found.degrees[found.verdict] == max(found.degrees.values())


@pytest.mark.parametrize("bits", [1, 2])
@pytest.mark.parametrize("rate", [0, 0.03, 0.2])
def test_gaps_give_the_payload_and_bound_it(bits, rate):
    levels = as_bytes(np.random.default_rng(0).integers(20, 150, (600, 600)) * 1.5)
    histogram = np.bincount(embed(levels, bits, rate).ravel(), minlength=256)
    assert payload_in_gaps(histogram, bits).payload == pytest.approx(rate, abs=0.005)
    assert rate <= payload_limits(histogram, bits)[0] < rate + 0.07
    assert payload_in_gaps(np.full(256, 1000), bits) is None


@pytest.mark.parametrize(
    ("pixels", "word"),
    [
        (np.zeros((0, 0), np.uint8), "small"),
        (small_image(0, 63, 64, 3, 60), "small"),
        (small_image(0, 15, 900, 3, 60), "small"),
        (np.full((99, 99, 3), (9, 200, 255), np.uint8), "blank"),
        (embed(np.zeros((99, 99), np.uint8), 2), "blank"),
        (np.random.default_rng(0).integers(256, size=(99, 99, 3), dtype=np.uint8), "noisy"),
    ],
)
def test_what_cannot_be_judged_gets_a_reason(pixels, word):
    found = scan_pixels(pixels)
    assert (found.verdict, found.payload) == ("unsupported", None)
    assert word in found.reason


@pytest.mark.filterwarnings("error")
@given(
    small_images,
    st.sampled_from([(1, 16), (16, 1), (4, 4)]),
    st.sampled_from([1, 4, 64]),
    st.integers(0, 255),
)
def test_any_pattern_gets_a_well_formed_finding(tile, repeats, gain, offset):
    found = scan_pixels(np.tile(tile * np.uint8(gain) + np.uint8(offset), (*repeats, 1)))
    assert (found.payload is None) == (found.verdict == "unsupported") == bool(found.reason)
    assert found.payload is None or (0 <= found.payload <= 1 and 0 < found.threshold < 1)
    assert all(0 <= degree <= 1 for degree in (found.degrees or {}).values())


@given(st.integers(1, 2), st.floats(0, 1), st.booleans(), st.integers(1, 4), st.integers(0, 99))
def test_embedding_changes_only_what_it_should(bits, rate, sequential, channels, seed):
    pixels = small_image(seed, 100, 120, channels, 60)
    before = pixels.copy()
    flips = embed(pixels, bits, rate, sequential=sequential, seed=seed) ^ pixels
    colours = flips[..., : 3 if channels > 2 else 1].ravel()
    assert (pixels == before).all()
    assert flips.max() < 2**bits
    assert np.count_nonzero(flips) == np.count_nonzero(colours)
    assert np.mean(colours > 0) == pytest.approx(rate * (1 - 0.5**bits), abs=0.02)
    assert not (sequential and colours[round(rate * colours.size) :].any())


@pytest.mark.parametrize("wrong", [{"bits": 3}, {"bits": 1.0}, {"rate": 5}, {"rate": np.nan}, {"seed": -1}])
def test_embedding_refuses_bad_settings(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        embed(cover(), **wrong)


@pytest.mark.parametrize(
    "pixels", [np.zeros((99, 99)), np.zeros((3, 99, 99), np.uint8), np.zeros(9, np.uint8)]
)
def test_other_arrays_are_refused(pixels):
    with pytest.raises(InputError, match="uint8"):
        scan_pixels(pixels)
