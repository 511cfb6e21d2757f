"""Ridge strengths and the choice of terms, from the evidence in a quadratic model of the cost."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from retilt.arrays import Array
from retilt.energies.smooth.design import TermDesign
from retilt.energies.smooth.terms import Term
from retilt.solvers.newton import Inverse

WEAKEST_RIDGE = 0.05  # a prior spread of 4.5: separated levels get small, finite weights
STRONGEST_RIDGE = 1e8
_VARIANCES = np.geomspace(1e-7, 1 / WEAKEST_RIDGE, 28)[:, None]


def appraise(gradient: Array, hessian: Array) -> tuple[float, float]:
    """A new term's best log evidence and precision, ignoring its overlap with the others."""
    if hessian.ndim == 2:
        hessian, axes = np.linalg.eigh(hessian)
        gradient = gradient @ axes
    bend = _VARIANCES * np.maximum(hessian, 0)
    gains = (_VARIANCES * gradient**2 / (1 + bend) - np.log1p(bend)).sum(axis=1) / 2
    best = int(gains.argmax())
    return float(gains[best]), float(1 / _VARIANCES[best, 0])


class Quadratic:
    """The Hessian of the cost: joint for narrow terms, and diagonal for wide ones."""

    def __init__(self, design: TermDesign, curvature: Array, oddity: Array) -> None:
        self.terms = list(design.terms)
        self.joint, self.wide = design.hessian(curvature, oddity)

    @property
    def narrow(self) -> list[Term]:
        return [term for term in self.terms if not term.wide]

    def inverse(self, share: float = 1.0) -> Inverse:
        """Of `share` times the Hessian, plus the ridge."""
        factor = _cholesky(share * self.joint, ridge(self.narrow))
        narrow = np.repeat([not t.wide for t in self.terms], [t.width for t in self.terms])
        diagonal = np.concatenate([[], *(share * h + t.precision for t, h in self.wide.items())])

        def apply(gradient: Array) -> Array:
            step = np.empty_like(gradient)
            step[narrow] = lapack.dpotrs(factor, gradient[narrow], lower=True)[0]
            step[~narrow] = gradient[~narrow] / diagonal
            return step

        return apply

    def occam(self) -> float:
        """What the terms' freedom costs in log evidence; the intercept is free."""
        precision = ridge(self.narrow)
        spread = _cholesky(self.joint, precision).diagonal() / np.sqrt(precision)
        wide = sum(np.log1p(h / term.precision).sum() / 2 for term, h in self.wide.items())
        return float(np.log(spread[1:]).sum() + wide)

    def prune(self, gradients: dict[Term, Array]) -> None:
        """Tune every precision, and drop the terms that do not earn their price.

        `gradients` are the cost's own, at each term's `theta`. The first term is the intercept.
        """
        for term, diagonal in list(self.wide.items()):
            pull = diagonal * term.theta - gradients[term]
            term.gain, term.precision = appraise(pull, diagonal)
            if term.gain < term.price:
                self.terms.remove(term)
                del self.wide[term]
        theta = np.concatenate([term.theta for term in self.narrow])
        pull = self.joint @ theta - np.concatenate([gradients[term] for term in self.narrow])
        # Prices rise step by step, so that of two rivals the survivor can first take over.
        for strictness in (None, None, 0.0, None, 0.3, None, 0.6, 1.0, None, 1.0):
            terms = self.narrow
            covariance = _covariance(self.joint, ridge(terms))
            mean = covariance @ pull
            if strictness is not None:
                kept, mean, covariance = self._eliminate(terms, mean, covariance, strictness)
                self.joint, pull = self.joint[np.ix_(kept, kept)], pull[kept]
            self._retune(mean, np.diag(covariance))

    def _retune(self, mean: Array, variance: Array) -> None:
        """MacKay's update: the well-determined coefficients, over their sum of squares."""
        for term, span in _spans(self.narrow).items():
            term.theta = mean[span]
            if span.start:
                determined = term.width - term.precision * variance[span].sum()
                precision = determined / (term.theta @ term.theta + 1e-300)
                term.precision = float(min(max(precision, WEAKEST_RIDGE), STRONGEST_RIDGE))

    def _eliminate(
        self, terms: list[Term], mean: Array, covariance: Array, strictness: float
    ) -> tuple[Array, Array, Array]:
        """Drop terms, weakest first, conditioning the others on each one's being zero."""
        spans, kept = _spans(terms), np.ones(len(mean), bool)
        taken = np.empty((0, len(mean)))  # the covariance is now less taken' taken

        def root(term: Term) -> Array:
            span = spans[term]
            own = covariance[span, span] - taken[:, span].T @ taken[:, span]
            factor = _cholesky(own, 1e-12 / term.precision)
            whitened = lapack.dtrtrs(factor, mean[span], lower=True)[0]
            # Savage and Dickey: the prior's density at zero, over the posterior's.
            occam = np.log(factor.diagonal()).sum() + term.width * np.log(term.precision) / 2
            term.gain = float(whitened @ whitened / 2 + occam)
            return factor

        for term in terms[1:]:
            root(term)
        weak = [term for term in terms[1:] if term.gain < strictness * term.price]
        for term in sorted(weak, key=lambda term: term.gain - term.price):
            factor, span = root(term), spans[term]
            if term.gain < strictness * term.price:
                lines = np.c_[covariance[span] - taken[:, span].T @ taken, mean[span]]
                lines = lapack.dtrtrs(factor, lines, lower=True)[0]
                mean = mean - lines[:, -1] @ lines[:, :-1]
                taken, kept[span] = np.vstack([taken, lines[:, :-1]]), False
                self.terms.remove(term)
        variance = np.diag(covariance) - (taken**2).sum(axis=0)
        return np.flatnonzero(kept), mean[kept], np.diag(variance[kept])


def ridge(terms: Sequence[Term]) -> Array:
    return np.repeat([term.precision for term in terms], [term.width for term in terms])


def _spans(terms: Sequence[Term]) -> dict[Term, slice]:
    ends = np.cumsum([term.width for term in terms]).tolist()
    return {term: slice(end - term.width, end) for term, end in zip(terms, ends)}


def _cholesky(matrix: Array, extra: Array | float) -> Array:
    for damping in (0.0, 1e-8, 1e-5, 1e-2, 1.0):
        lifted = matrix.copy()
        lifted.flat[:: len(matrix) + 1] += (
            extra + damping * np.abs(matrix).max() if damping else extra
        )
        factor, failed = lapack.dpotrf(lifted.T, lower=True, overwrite_a=True)
        if not failed:
            return factor
    raise np.linalg.LinAlgError("the Hessian is not finite")


def _covariance(hessian: Array, precision: Array) -> Array:
    lower = lapack.dpotri(_cholesky(hessian, precision), lower=True, overwrite_c=True)[0]
    full = lower + lower.T
    full.flat[:: len(full) + 1] /= 2
    return full
