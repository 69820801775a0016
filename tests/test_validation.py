"""Splits, calibration and blending."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from mastaba.stages.base import Flow
from mastaba.stages.link import Link
from mastaba.validation.blending import beats_chance, blend
from mastaba.validation.calibration import probabilities
from mastaba.validation.splits import folds, lowest, positions


@given(st.integers(0, 999), st.integers(2, 5))
def test_places_follow_the_rows_and_folds_are_stratified(seed, classes):
    rng = np.random.default_rng(seed)
    X, codes, order = rng.normal(size=(400, 3)).clip(0), rng.integers(0, classes, 400), rng.permutation(400)
    X[:, 0] = rng.normal(size=400)
    places = positions(X, codes, seed)
    assert np.array_equal(positions(X[order], codes[order], seed), places[order])
    assert np.array_equal(positions(sp.csr_matrix(X), codes, seed), places)
    counts = [np.bincount(folds(X, codes, 5, seed)[codes == code]) for code in range(classes)]
    assert max(map(np.ptp, counts)) <= 1


def test_copies_share_a_place_even_with_other_labels():
    X = np.tile(np.random.default_rng(0).normal(size=(100, 3)), (3, 1))
    places = positions(X, np.arange(300) % 7 % 2, 0).reshape(3, -1)
    assert (places == places[0]).all()


def test_a_sample_keeps_a_rare_class():
    codes = (np.arange(10_000) < 3).astype(int)
    places = positions(np.arange(10_000.0)[:, None], codes, 0)
    rows = lowest(places, codes, 100)
    assert (len(rows), codes[rows].sum()) == (103, 3)
    assert (np.diff(places[rows]) >= 0).all()


def test_the_link_finds_a_bent_truth():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20_000, 1))
    truth = expit(np.where(scores > 0, 3 * scores, scores) - 1)[:, 0]
    link = Link.fit(scores, (rng.random(20_000) < truth).astype(int), np.ones(20_000))
    assert np.abs(probabilities(link.apply(Flow(None, None, scores), 1).scores)[:, 1] - truth).mean() < 0.015


def test_a_blend_finds_the_true_factors_and_drops_noise():
    rng = np.random.default_rng(0)
    parts = list(rng.normal(size=(3, 20_000, 1)))
    codes, weights = (
        (rng.random(20_000) < expit(2 * parts[0] + parts[1] / 2)[:, 0]).astype(int),
        np.ones(20_000),
    )
    assert blend(parts, codes, weights) == pytest.approx([2, 0.5, 0], rel=0.08)
    assert [beats_chance(part, codes, weights) for part in parts] == [True, True, False]


@pytest.mark.parametrize("classes", [2, 5])
def test_noise_seldom_beats_chance(classes):
    rng = np.random.default_rng(0)
    codes, weights, shape = (
        np.arange(300) % 7 % classes,
        rng.uniform(0.2, 3, 300),
        (300, classes - (classes == 2)),
    )
    assert 2 <= sum(beats_chance(rng.normal(size=shape), codes, weights) for _ in range(400)) <= 20


def test_a_model_that_repeats_another_is_dropped():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(20_000, 1))
    codes = (logits[:, 0] + rng.logistic(size=len(logits)) > 0).astype(int)
    twins = [logits + 0.02 * rng.normal(size=logits.shape) for _ in range(2)]
    assert np.sort(blend(twins, codes, np.ones(len(codes)))) == pytest.approx([0, 1], abs=0.05)
