"""The tree and the cells, against plain formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from mastaba.engine.panels import Panels, from_panels, to_panels
from mastaba.engine.points import Formula
from mastaba.stages.tree import Tree


def far_from_zero(rng, count, width):
    return (rng.normal(size=(count, width)) / width + 500).astype(np.float32)


def mostly_flags(rng, count, width):
    flags = 0.7 * (rng.random((count, 60 + width)) < 0.03) - 3
    return np.hstack([flags, rng.integers(0, 3, (count, 2)) / 4]).astype(np.float32)


@pytest.mark.parametrize("make", [far_from_zero, mostly_flags])
@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 5), st.booleans(), st.floats(0, 9))
def test_panel_sums_equal_the_formula(make, seed, width, targets, manhattan, softness):
    rng = np.random.default_rng(seed)
    vectors = [make(rng, count, width) for count in (70, 0, 700)]
    rows = np.vstack([make(rng, 18, width), vectors[2][:5]])
    weights = [rng.normal(size=(len(part), targets)) for part in vectors]
    groups, picked = np.sort(rng.integers(0, 3, 40)), rng.integers(0, 23, 40)
    parts = [np.concatenate([to_panels(part) for part in parts]) for parts in (vectors, weights)]
    formula = Formula("manhattan" if manhattan else "exponential", 1.0, softness)
    panels = Panels(np.array([0, 2, 2, 13]), *parts, formula)
    assert panels.sparse == (make is mostly_flags)
    sums = panels.sums(rows, picked, groups)
    assert np.array_equal(panels.sums(rows, picked[-1:], groups[-1:]), sums[-1:])
    for row, group, found in zip(rows[picked], groups, sums, strict=True):
        apart = cdist([row], vectors[group], "cityblock" if manhattan else "sqeuclidean")[0]
        apart = apart if manhattan else np.sqrt(apart + softness) - np.sqrt(softness)
        assert found == pytest.approx(np.exp(-apart) @ weights[group], abs=5e-5)
    assert np.array_equal(from_panels(parts[0])[:70], vectors[0])


def descend(tree, node, row):
    """The cell reached, and the distance to each cut on the way with the child not taken."""
    passed = []
    while node >= 0:
        margin = row @ tree.directions[node] - tree.cuts[node]
        passed.append((abs(margin), tree.children[node, int(margin <= 0)]))
        node = tree.children[node, int(margin > 0)]
    return -1 - node, passed


@given(st.integers(0, 999), st.integers(2, 30), st.integers(1, 6))
def test_cells_are_even_and_the_second_is_across_the_nearest_cut(seed, cells, width):
    rows = np.random.default_rng(seed).lognormal(size=(1500, width)).astype(np.float32)
    tree = Tree.grow(rows, cells)
    pairs, distances = tree.route(rows)
    assert np.bincount(pairs[:, 0]) == pytest.approx([1500 / cells] * cells, rel=0.15)
    for row, pair, distance in zip(rows[:50], pairs, distances, strict=False):
        own, passed = descend(tree, 0, row)
        assert (own, descend(tree, min(passed)[1], row)[0]) == tuple(pair)
        assert distance == pytest.approx(min(passed)[0])


def test_equal_rows_are_never_cut():
    assert Tree.grow(np.ones((500, 3), np.float32), 10).cells == 1
    assert Tree.grow(np.eye(3, dtype=np.float32)[np.arange(600) % 3], 20).cells == 3
