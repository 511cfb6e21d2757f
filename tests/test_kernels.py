"""Each fast path against a naive twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import pair

from retilt.energies import layers
from retilt.energies.binning import find_cells
from retilt.energies.rows import Rows, Sample
from retilt.energies.smooth.boxes import BoxSearch
from retilt.energies.smooth.design import TermDesign
from retilt.energies.smooth.scout import Scout
from retilt.folds import assign
from retilt.losses import LOG, SQUARED
from retilt.solvers.design import Blocks
from retilt.solvers.grower import Limits, routing
from retilt.study import read_study
from retilt.tables.table import as_table

SEEDS = st.integers(0, 10_000)


@pytest.fixture(scope="module")
def sample():
    study = read_study([as_table(frame, "a table") for frame in pair(1500)], None)
    return Sample(study.schema, [side.values for side in study.sides]).shuffle()


@given(SEEDS)
def test_cells_are_a_sorted_search(seed):
    rng = np.random.default_rng(seed)
    edges = np.r_[np.sort(rng.integers(20, size=13)), np.full(3, np.inf)]
    values, cells = np.r_[rng.integers(-1, 22, 600), np.nan], np.empty(601, np.uint16)
    find_cells(values, edges, cells)
    assert np.array_equal(cells, np.r_[1 + np.searchsorted(edges, values[:-1]), 0])


@given(SEEDS)
def test_blocks_are_a_matrix(seed):
    rng = np.random.default_rng(seed)
    dense, codes, h = rng.normal(size=(3, 50)), rng.integers(4, size=(2, 50)), rng.random(50)
    design, matrix = (
        Blocks(dense, codes, [4, 5]),
        np.c_[dense.T, np.eye(4)[codes[0]], np.eye(5)[codes[1]]],
    )
    theta = rng.normal(size=12)
    assert design.dot(theta) == pytest.approx(matrix @ theta) and design.tdot(h) == pytest.approx(
        h @ matrix
    )
    assert design.gram(h) == pytest.approx((matrix.T * h) @ matrix)
    assert design.diagonal(h) == pytest.approx(h @ matrix**2)


def test_terms_are_a_matrix(sample, rng):
    binned, scout = sample.binned, Scout(sample.binned)
    slope = (
        rng.normal(size=3000) + (binned.coordinates[3] > 0.5) * (binned.coordinates[0] > 0)
    ).astype("f")
    residual = slope - slope.mean(), np.ones(3000, "f")
    boxes = BoxSearch(binned, *residual).find([], [], 2)
    terms = [
        scout.intercept(),
        *boxes,
        *scout.curves(*residual, set()),
        *scout.products(*residual, set()),
    ]
    terms += scout.surfaces(*residual, set(), [(0, 3), (1, 2)])
    assert [0, 3] in [sorted(box.sides[:, 0]) for box in boxes]
    design = TermDesign(binned, terms)
    matrix = np.vstack([term.features(binned, np.arange(3000)) for term in terms]).astype(float).T
    theta = rng.normal(size=design.width)
    assert design.dot(theta) == pytest.approx(matrix @ theta, abs=1e-3)
    assert design.tdot(slope) == pytest.approx(slope @ matrix, abs=0.05)
    values = {
        name: sample.arrange(np.r_[sample.sides[0][name], sample.sides[1][name]])
        for name in sample.schema
    }
    assert design.fitted(theta).score(Rows(values, binned.grid)) == pytest.approx(
        matrix @ theta, abs=1e-3
    )


@pytest.mark.parametrize("loss", [LOG, SQUARED])
@given(seed=SEEDS)
def test_the_grower_takes_the_best_gain_and_both_routes_agree(sample, loss, seed):
    rng, bins = np.random.default_rng(seed), sample.binned.bins
    classes, weights = rng.integers(2, size=3000).astype(np.uint8), rng.random(3000)
    grower = sample.binned.grower(loss, Limits(leaves=6))
    tree = grower.classes(np.arange(3000, dtype=np.uint32), classes, weights, 2)
    cuts = [bins[0] <= cut for cut in range(1, bins[0].max())] + [
        bins[1] == level for level in range(1, 5)
    ]
    naive = max(
        loss.gain(*(np.bincount(classes[side], weights[side], 2) for side in (left, ~left)))
        for left in cuts
    )
    assert loss.gain(*tree.totals[1:3]) >= naive - 1e-12
    splits, goes_left, leaves = (
        np.full((5, 4), -1, np.int16),
        np.zeros((5, 256), np.uint8),
        np.empty(3000, np.uint8),
    )
    routing.flatten(tree.column, tree.left, tree.goes_left, grower.categorical, splits, goes_left)
    routing.route(bins, 0, splits, goes_left, leaves)
    nodes = routing.walk(bins, tree.column, tree.left, tree.goes_left)
    assert routing.leaf_sums(leaves, classes, weights, 6)[leaves] == pytest.approx(
        tree.totals[nodes]
    )


def test_the_networks_gradient(rng):
    lines, slope = rng.normal(size=(3, 40)).astype("f"), rng.normal(size=40).astype("f")
    learner = layers.Learner(lines, (4, 3), np.zeros(40, "f"), rng)
    learner.parameters[:] = start = rng.normal(0, 0.5, len(learner.parameters))

    def naive(parameters):
        units = lines.astype(float)
        for height, width in learner.shapes:
            inner = parameters[: height * width].reshape(height, width) @ np.vstack(
                [units, np.ones(40)]
            )
            parameters, (a, b) = parameters[height * width :], np.array_split(inner, 2)
            units = a * (1 + b / np.sqrt(1 + b * b)) / 2 if len(b) else a
        return units[0]

    assert learner.forward(slice(0, 40)) == pytest.approx(naive(start), abs=1e-5)
    learner.step(slope, 1.0)
    expected = [
        slope @ (naive(start + step) - naive(start - step)) / 2e-5
        for step in 1e-5 * np.eye(len(start))
    ]
    assert learner.gradient == pytest.approx(expected, abs=1e-4)


def test_folds_keep_twins_and_clusters_together_and_scatter_levels(rng):
    def fold_of(keys, clusters=None):
        folds = assign(keys.astype(np.uint64), clusters, 0)
        return folds.restore(
            np.repeat(np.arange(4), [held.stop - held.start for held in folds.held])
        )

    twins = fold_of(np.tile(np.arange(500), 2))
    assert np.array_equal(twins[:500], twins[500:]) and np.bincount(twins).min() > 200
    assert np.bincount(fold_of(np.zeros(1000))).min() > 200
    clustered = fold_of(np.arange(800), np.arange(800) // 100).reshape(8, 100)
    assert (clustered == clustered[:, :1]).all() and np.bincount(clustered[:, 0]).tolist() == [
        2
    ] * 4
