"""The kinds of term. Each is a group of observables that share one ridge strength."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from retilt.arrays import Array
from retilt.energies.grid import Axis, standardised
from retilt.energies.rows import Binned

PAIR_GROUPS = 128  # along each side of a pair's table
PAIR_LEVELS = 32
DENSE_LEVELS = 160  # a category with more levels stays out of the joint Hessian


@dataclass(eq=False, kw_only=True)
class Term(ABC):
    """`price` is the log evidence that it must earn, given how many rivals were searched."""

    key: tuple[object, ...]
    price: float
    precision: float = 1.0
    gain: float = 0.0
    theta: Array = field(init=False)

    def __post_init__(self) -> None:
        self.theta = np.zeros(self.width)

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def features(self, binned: Binned, rows: Array) -> Array:
        """One line an observable, for these rows (which `binned` holds)."""

    @property
    def indicator(self) -> bool:
        """Are its observables 0 or 1, so that they may be too rare for a sketch?"""
        return False

    @property
    def wide(self) -> bool:
        return False


@dataclass(eq=False, kw_only=True)
class Products(Term):
    """Products of two coordinates. The last coordinate is 1, which gives the linear terms."""

    pairs: Array

    @property
    def width(self) -> int:
        return len(self.pairs)

    def features(self, binned: Binned, rows: Array) -> Array:
        return binned.coordinates[self.pairs[:, 0]] * binned.coordinates[self.pairs[:, 1]]


@dataclass(eq=False, kw_only=True)
class Curve(Term):
    """A function of one column. `basis` has one line an observable; None is one a cell."""

    column: int
    share: Array
    basis: Array | None = None

    @property
    def size(self) -> int:
        return len(self.share)

    @property
    def width(self) -> int:
        return self.size if self.basis is None else len(self.basis)

    @property
    def indicator(self) -> bool:
        return self.basis is None or self.key[-1] in ("missing", "spike")

    @property
    def wide(self) -> bool:
        return self.basis is None and self.size > DENSE_LEVELS

    def features(self, binned: Binned, rows: Array) -> Array:
        basis = np.eye(self.size, dtype=np.float32) if self.basis is None else self.basis
        return basis.take(binned.cells[self.column], axis=1)

    def table(self, theta: Array) -> Array:
        if self.wide:  # centred, since no joint Hessian ties it to the intercept
            return theta - self.share @ theta
        return theta if self.basis is None else theta @ self.basis

    def project(self, sums: Array) -> Array:
        if self.wide:
            return sums - self.share * sums.sum()
        return sums if self.basis is None else self.basis @ sums


@dataclass(eq=False, kw_only=True)
class Surface(Term):
    """A function of two columns: all products of two bases, over each column's groups."""

    columns: tuple[int, int]
    groups: tuple[Array, Array]
    down: Array
    across: Array

    @property
    def width(self) -> int:
        return len(self.down) * len(self.across)

    @property
    def size(self) -> int:
        return self.down.shape[1] * self.across.shape[1]

    def features(self, binned: Binned, rows: Array) -> Array:
        down, across = (
            basis.take(groups[binned.cells[column]], axis=1)
            for basis, groups, column in zip((self.down, self.across), self.groups, self.columns)
        )
        return (down[:, None] * across).reshape(self.width, -1)

    def table(self, theta: Array) -> Array:
        theta = theta.astype(np.float32).reshape(len(self.down), -1)
        return (self.down.T @ theta @ self.across).ravel()

    def project(self, sums: Array) -> Array:
        return (self.down @ sums.reshape(self.down.shape[1], -1) @ self.across.T).ravel()


@dataclass(eq=False, kw_only=True)
class Box(Term):
    """1 inside a few cuts; `inside` marks the training rows."""

    sides: Array
    inside: Array

    @property
    def width(self) -> int:
        return 1

    @property
    def indicator(self) -> bool:
        return True

    def features(self, binned: Binned, rows: Array) -> Array:
        return self.inside[None, rows]


def bumps(coordinate: Array, share: Array, count: int) -> Array:
    """Evenly spaced Gaussians with mean zero; missing, in place 0, gets zero."""
    present = share[1:] / share[1:].sum()
    ends = np.searchsorted(np.cumsum(present), [0.002, 0.998]).clip(max=len(present) - 1)
    low, high = coordinate[1:][ends]
    if high - low < 1e-3:
        low, high = coordinate[1], coordinate[-1] + 1e-3
    centres, spacing = np.linspace(low, high, count, retstep=True)
    heights = np.exp(-0.5 * np.minimum(((coordinate[1:] - centres[:, None]) / spacing) ** 2, 50))
    return _with_missing(heights - (heights @ present)[:, None])


def line(values: Array, share: Array) -> Array:
    present = share[1:] / share[1:].sum()
    return _with_missing(standardised(values[1:], present).clip(-12, 12)[None])


def _with_missing(basis: Array) -> Array:
    return np.hstack([np.zeros((len(basis), 1)), basis]).astype(np.float32)


def curve_bases(axis: Axis) -> dict[object, Array | None]:
    """What a function of this column could be made of."""
    if axis.categorical:
        return {"levels": None}
    bases: dict[object, Array | None] = {}
    cells = np.arange(axis.size)
    if axis.share[0] > 0:
        bases["missing"] = (cells == 0)[None].astype(np.float32)
    if axis.size <= 3:
        return bases
    for count in (4, 7, 13, 25, 49):
        if count < axis.size:
            bases[count] = bumps(axis.coordinate, axis.share, count)
    for name, values in (("value", axis.value), ("log", np.log(axis.value.clip(1e-300)))):
        basis = line(values, axis.share)
        novel = np.abs(basis[0] - line(axis.coordinate, axis.share)[0]).max() > 0.03
        if novel and (name == "value" or axis.value[1] > 0):
            bases[name] = basis
    if axis.size <= DENSE_LEVELS:
        bases["levels"] = None
    spikes = 1 + np.flatnonzero(axis.share[1:] > max(0.02, 8 * np.median(axis.share[1:])))
    if len(spikes):
        bases["spike"] = (cells == spikes[:, None]).astype(np.float32)
    return bases


def pair_bases(axis: Axis) -> tuple[Array, dict[object, Array]]:
    """The column's groups in a pair's table, and bases over them."""
    groups = axis.coarse(PAIR_LEVELS if axis.categorical else PAIR_GROUPS)
    share = np.bincount(groups, axis.share)
    if axis.categorical:
        levels = (np.eye(len(share)) - share[:, None])[share > 0]
        return groups, {"levels": levels.astype(np.float32)}
    coordinate = np.bincount(groups, axis.share * axis.coordinate) / np.maximum(share, 1e-300)
    bases: dict[object, Array] = {1: line(coordinate, share)}
    for count in (4, 6, 9, 13):
        if len(share) > max(3, count - 2):
            bases[count] = bumps(coordinate, share, count)
    return groups, bases
