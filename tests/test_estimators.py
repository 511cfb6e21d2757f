import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import mixed, pair
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import retilt
from retilt import TreeClassifier, TreeRegressor
from retilt.sklearn import CovariateShift, Reweighter

SEEDS = st.integers(0, 10_000)


def problem(seed, classes=3):
    """Unequal weights leave no ties between different splits."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 40, (600, 4)).astype(float)
    y = (x[:, :2].sum(axis=1) / 20 + rng.normal(0, 1, 600)).astype(int) % classes
    return x, y, rng.uniform(0.5, 2, 600)


@given(SEEDS, st.integers(2, 5))
def test_gini_is_regression_on_one_hot_labels(seed, classes):
    x, y, weights = problem(seed, classes)
    classifier = TreeClassifier("gini", max_depth=5).fit(x, y, weights)
    regressor = TreeRegressor(max_depth=5).fit(x, y[:, None] == classifier.classes_, weights)
    assert np.array_equal(classifier.apply(x), regressor.apply(x))
    assert classifier.predict_proba(x) == pytest.approx(regressor.predict(x), abs=1e-9)


@given(
    SEEDS,
    st.sampled_from(["gini", "entropy"]),
    st.sampled_from([{"max_depth": 4}, {"max_leaf_nodes": 9}, {}]),
    st.booleans(),
)
def test_trees_predict_what_scikit_learns_do(seed, loss, limit, gaps):
    x, y, weights = problem(seed)
    if gaps:
        x[::7, 0] = np.nan
    ours = TreeClassifier(loss, **limit).fit(x, y, weights)
    rival = DecisionTreeClassifier(criterion=loss, **limit).fit(x, y, weights)
    assert ours.predict_proba(x) == pytest.approx(rival.predict_proba(x), abs=1e-9)


@given(SEEDS)
def test_regression_trees_do_too(seed):
    x, y, _ = problem(seed)
    y = 1e6 + y + np.random.default_rng(seed).normal(size=len(y))
    limits = {"max_depth": 4, "min_samples_leaf": 10}
    expected = DecisionTreeRegressor(**limits).fit(x, y - 1e6).predict(x)
    assert TreeRegressor(**limits).fit(x, y).predict(x) - 1e6 == pytest.approx(expected, abs=1e-6)


def test_categories_missing_values_and_the_print():
    frame = mixed(2000, 0, 0)
    y = np.where(
        frame.kind.isin(["a", "c"]), "odd", np.where(frame["size"].isna(), "blank", "even")
    )
    tree = TreeClassifier("information gain").fit(frame, y)
    assert tree.get_n_leaves() == 3 and (tree.predict(frame[frame.columns[::-1]]) == y).all()
    text = tree.export_text()
    assert ("kind in 'a', 'c'" in text or "kind in 'b', 'd'" in text) and "size is missing" in text
    assert tree.predict(frame.assign(kind="new")).shape == y.shape


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        TreeClassifier(),
        TreeClassifier("log"),
        TreeRegressor(),
        Reweighter(),
        CovariateShift(LinearRegression()),
    ],
    ids=repr,
)
def test_scikit_learns_checks(estimator):
    assert all(check["status"] != "failed" for check in check_estimator(estimator))


def test_the_reweighter_is_fit():
    reference, data = pair()
    reweighter, result = Reweighter().fit(reference, to=data), retilt.fit(reference, to=data)
    assert np.array_equal(reweighter.weights_, result.weights)
    assert np.array_equal(reweighter.predict_weights(data), result.tilt.ratio(data))


@pytest.mark.parametrize(
    "inner",
    [
        LinearRegression(),
        make_pipeline(StandardScaler(), LinearRegression()),
        KNeighborsRegressor(3000),
    ],
)
def test_training_under_covariate_shift(rng, inner):
    train, test = (
        pd.DataFrame({"x": rng.normal(mean, sd, 6000)}) for mean, sd in ((0, 1), (1, 0.5))
    )
    model = make_pipeline("passthrough", CovariateShift(inner, to=test)).fit(train, train.x**2)
    errors = [
        np.mean((m.predict(test) - test.x**2) ** 2) for m in (model, inner.fit(train, train.x**2))
    ]
    assert errors[0] < 0.7 * errors[1]
