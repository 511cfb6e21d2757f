import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics
from sklearn.tree import DecisionTreeClassifier

import retilt
from retilt.losses import LOG, NAMES, SQUARED

SQUARED_NAMES = [
    "mean squared error",
    "ordinary least squares",
    "quadratic scoring rule",
    "Brier scoring rule",
    "Gini impurity",
    "squared",
    "MSE",
    "gini",
    "squared_error",
    "neg_brier_score",
    "brier_score_loss",
]
LOG_NAMES = [
    "logistic loss",
    "cross-entropy",
    "Kullback-Leibler divergence",
    "logarithmic scoring rule",
    "entropy splitting criterion",
    "binomial or multinomial deviance",
    "mutual information",
    "logarithmic loss",
    "information gain",
    "softmax classifier",
    "log",
    "entropy",
    "kl",
    "softmax",
    "log_loss",
    "neg_log_loss",
    "binomial deviance",
    "mutual_info_score",
]


def test_fifteen_names_are_two_objects():
    assert len(NAMES) == 15
    for names, expected in ((SQUARED_NAMES, SQUARED), (LOG_NAMES, LOG)):
        assert all(
            retilt.loss(spelled) is expected for name in names for spelled in (name, name.upper())
        )
        assert pickle.loads(pickle.dumps(expected)) is expected


def test_unknown_names_get_help():
    with pytest.raises(retilt.RetiltError, match="Did you mean 'entropy'"):
        retilt.loss("entrpy")
    with pytest.raises(retilt.RetiltError, match="another thing"):
        retilt.loss("Gini coefficient")


def problem(seed, classes):
    rng = np.random.default_rng(seed)
    labels = np.r_[np.arange(classes), rng.integers(classes, size=40)]
    return labels, rng.normal(size=(len(labels), classes)), rng.uniform(0.1, 3, len(labels))


CASES = given(st.integers(0, 10_000), st.integers(2, 6))


@CASES
def test_gains_are_drops_in_loss(seed, classes):
    labels, scores, weights = problem(seed, classes)
    side, one_hot = (scores[:, 0] > np.median(scores[:, 0])).astype(int), np.eye(classes)[labels]
    counts = np.array([weights[side == s] @ one_hot[side == s] for s in (0, 1)])
    parent = np.tile(counts.sum(axis=0) / counts.sum(), (len(labels), 1))
    children = (counts / counts.sum(axis=1, keepdims=True))[side]
    errors = [
        classes * metrics.mean_squared_error(one_hot, q, sample_weight=weights)
        for q in (parent, children)
    ]
    assert SQUARED.gain(*counts) == pytest.approx(errors[0] - errors[1], abs=1e-12)
    losses = [metrics.log_loss(labels, q, sample_weight=weights) for q in (parent, children)]
    assert LOG.gain(*counts) == pytest.approx(losses[0] - losses[1], abs=1e-12)
    plain = [one_hot[side == s].sum(axis=0) for s in (0, 1)]
    assert LOG.gain(*plain) == pytest.approx(metrics.mutual_info_score(side, labels), abs=1e-12)
    for criterion, value in (
        ("gini", SQUARED.entropy(counts.sum(axis=0))),
        ("entropy", LOG.entropy(counts.sum(axis=0)) / np.log(2)),
    ):
        stump = DecisionTreeClassifier(criterion=criterion, max_depth=1).fit(
            side[:, None], labels, weights
        )
        assert value == pytest.approx(stump.tree_.impurity[0])


@CASES
def test_each_name_has_its_stated_relation(seed, classes):
    labels, scores, weights = problem(seed, classes)
    q, rows, one_hot = (
        special.softmax(scores, axis=1),
        np.arange(len(labels)),
        np.eye(classes)[labels],
    )
    squared, log = SQUARED.score(labels, q), LOG.score(labels, q)
    assert squared / classes == pytest.approx(metrics.mean_squared_error(one_hot, q))
    assert len(rows) * squared == pytest.approx(np.linalg.norm(one_hot - q) ** 2)
    assert 1 - squared == pytest.approx(np.mean(2 * q[rows, labels] - (q**2).sum(axis=1)))
    assert LOG.score(labels, q, weights) == pytest.approx(
        metrics.log_loss(labels, q, sample_weight=weights)
    )
    assert -log == pytest.approx(special.log_softmax(scores, axis=1)[rows, labels].mean())
    assert 2 * len(rows) * log == pytest.approx(-2 * stats.multinomial.logpmf(one_hot, 1, q).sum())
    assert LOG.divergence(q[0], q[1]) == pytest.approx(stats.entropy(q[0], q[1]))
    assert LOG.divergence(q[0], q[1]) == pytest.approx(
        LOG.score(q[:1], q[1:2]) - stats.entropy(q[0])
    )
    binary, logit = labels % 2, scores[:, 1] - scores[:, 0]
    logistic = np.logaddexp(0, -(2 * binary - 1) * logit).mean()
    assert LOG.score(binary, special.softmax(scores[:, :2], axis=1)) == pytest.approx(logistic)
    chance = special.expit(logit)
    assert SQUARED.score(binary, chance) / 2 == pytest.approx(
        metrics.brier_score_loss(binary, chance)
    )


def test_certainty():
    assert LOG.score([0, 1], [[1, 0], [0, 1]]) == 0 and LOG.score([0], [[0, 1]]) == np.inf
    with pytest.raises(retilt.RetiltError, match="sum to 1"):
        LOG.score([0], [[0.2, 0.2]])
