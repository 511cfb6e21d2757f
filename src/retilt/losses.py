"""The two losses. Each is one convex function phi, and all else follows from it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from retilt.arrays import Array
from retilt.errors import RetiltError, listed, suggestion


@dataclass(frozen=True)
class Loss:
    """A proper scoring rule. Classes lie along the last axis of every argument."""

    name: str
    phi: Callable[[Array], Array] = field(repr=False)
    slope: Callable[[Array], Array] = field(repr=False)

    def __reduce__(self) -> tuple[Callable[[str], "Loss"], tuple[str]]:
        return loss, (self.name,)  # copies and pickles are the same two objects

    def entropy(self, counts: ArrayLike) -> Array:
        """The impurity phi(1) - sum(phi(p)), of shares or of weighted counts."""
        return self.phi(np.ones(())) - self.phi(_shares(counts)).sum(axis=-1)

    def divergence(self, p: ArrayLike, q: ArrayLike) -> Array:
        """The cost of predicting q when p is true: sum(phi(p) - phi(q) - phi'(q) (p - q))."""
        p, q = _shares(p), _shares(q)
        with np.errstate(invalid="ignore"):
            tangent = np.where(p == q, 0.0, self.slope(q) * (p - q))
        return (self.phi(p) - self.phi(q) - tangent).sum(axis=-1)

    def score(
        self, labels: ArrayLike, probabilities: ArrayLike, weights: ArrayLike | None = None
    ) -> float:
        """The mean loss of predictions: entropy plus divergence, row by row.

        `labels` are class numbers, or one row of shares each. `probabilities` has one column a
        class or, for two classes, is the probability of class 1.
        """
        q, p = np.asarray(probabilities, float), np.asarray(labels, float)
        if q.ndim == 1:
            q = np.column_stack([1 - q, q])
        if not np.allclose(q.sum(axis=-1), 1, atol=1e-4):
            raise RetiltError("probabilities: each row must sum to 1.")
        if p.ndim == 1:
            if not np.isin(p, np.arange(q.shape[1])).all():
                raise RetiltError(f"labels: give class numbers from 0 to {q.shape[1] - 1}.")
            p = (p[:, None] == np.arange(q.shape[1])).astype(float)
        if p.shape != q.shape:
            raise RetiltError(f"labels have shape {p.shape}, but probabilities {q.shape}.")
        mass = np.ones(len(p)) if weights is None else np.asarray(weights, float)
        costs = self.entropy(p) + self.divergence(p, q)
        return float(np.average(np.where(mass == 0, 0.0, costs), weights=mass))

    def gain(self, *children: ArrayLike) -> float:
        """The drop in entropy when a node splits into children with these class counts."""
        counts = np.asarray(children, float)
        counts = counts[(counts != 0).any(axis=1)]
        after = np.average(self.entropy(counts), weights=counts.sum(axis=1))
        return float(self.entropy(counts.sum(axis=0)) - after)


def _shares(counts: ArrayLike) -> Array:
    values = np.asarray(counts, float)
    totals = values.sum(axis=-1, keepdims=True)
    if not ((values >= 0).all() and (totals > 0).all() and np.isfinite(totals).all()):
        raise RetiltError("Shares and counts must be finite, not negative, and not all zero.")
    return values / totals


def _log(p: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(p)


SQUARED = Loss("squared", phi=lambda p: p**2, slope=lambda p: 2 * p)
LOG = Loss("log", phi=lambda p: p * np.log(np.where(p > 0, p, 1)), slope=lambda p: _log(p) + 1)


@dataclass(frozen=True)
class Name:
    """One of the fifteen names. y is a one-hot label, q a prediction, p a true distribution."""

    name: str
    loss: Loss
    formula: str
    relation: str
    aliases: str = ""


# fmt: off
NAMES = (
    Name("mean squared error", SQUARED, "mean over rows and K classes of (y - q)^2",
         "score / K", "squared, mse, squared error, l2, neg mean squared error, friedman mse"),
    Name("ordinary least squares", SQUARED, "sum over n rows and classes of (y - q)^2",
         "n * score", "ols, least squares"),
    Name("quadratic scoring rule", SQUARED, "2 q[label] - sum(q^2)",
         "1 - score (a reward)", "quadratic"),
    Name("Brier scoring rule", SQUARED, "sum((y - q)^2)",
         "score; half of it in the usual two-class form", "brier, neg brier score"),
    Name("Gini impurity", SQUARED, "1 - sum(p^2)",
         "entropy: the score of predicting p itself", "gini"),
    Name("logistic loss", LOG, "log(1 + exp(-s)), s the label's logit",
         "score, with q = sigmoid(s)", "logistic"),
    Name("cross-entropy", LOG, "-sum(p log q)",
         "score = entropy + divergence", "binary cross entropy, categorical cross entropy"),
    Name("Kullback-Leibler divergence", LOG, "sum(p log(p / q))",
         "divergence = score - entropy", "kl, kl divergence, kullback leibler, relative entropy"),
    Name("logarithmic scoring rule", LOG, "log q[label]", "-score (a reward)", "logarithmic"),
    Name("entropy splitting criterion", LOG, "-sum(p log2 p)",
         "entropy / log 2 (bits)", "entropy, entropy criterion"),
    Name("binomial or multinomial deviance", LOG, "-2 sum over n rows of log q[label]",
         "2 n * score", "deviance, binomial deviance, multinomial deviance"),
    Name("mutual information", LOG, "sum(p(s, k) log(p(s, k) / (p(s) p(k))))",
         "gain of the split s, in nats", "mi, mutual info"),
    Name("logarithmic loss", LOG, "-log q[label]",
         "score", "log, neg log loss, negative log likelihood, nll"),
    Name("information gain", LOG, "H(parent) - mean of H(children)",
         "gain / log 2 (bits)", "info gain"),
    Name("softmax classifier", LOG, "log(sum(exp(s))) - s[label]",
         "score, with q = softmax(s)", "softmax"),
)
# fmt: on


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()).removesuffix("loss").removesuffix("score")


_SPELLINGS = {s: entry for entry in NAMES for s in (entry.name, *entry.aliases.split(", "))}
_BY_KEY = {_key(spelling): entry for spelling, entry in _SPELLINGS.items()}


def describe(name: str) -> Name:
    key = _key(str(name))
    if key in _BY_KEY:
        return _BY_KEY[key]
    if key in ("ginicoefficient", "giniindex"):
        raise RetiltError(
            f"loss={name!r}: the Gini coefficient (or index) measures inequality, and is another "
            "thing. For the tree criterion, ask for 'Gini impurity'."
        )
    hint = suggestion(str(name).casefold(), _SPELLINGS) or f" Use {listed(['log', 'squared'])}."
    raise RetiltError(f"loss={name!r} is not a name of either loss.{hint}")


def loss(name: str | Loss) -> Loss:
    """The squared or the log loss, by any of their names."""
    return name if isinstance(name, Loss) else describe(name).loss
