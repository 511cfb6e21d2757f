"""Energies made of energies: a blend, a chain, and the default."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from retilt.arrays import Array
from retilt.energies.base import Energy, Fit, Fitted, Job, Sum, require_energy
from retilt.errors import RetiltError
from retilt.observables import Observable
from retilt.solvers import newton
from retilt.solvers.design import Blocks

EVENNESS = 8.0  # a ridge towards equal shares, where rows cannot tell members apart


class _Compound(Energy):
    def __init__(self, *members: Energy | Sequence[Energy]) -> None:
        if not members:
            raise RetiltError("energy= needs at least one member, such as Trees().")
        self.members = [as_energy(member) for member in members]

    @property
    def linear(self) -> bool:
        return all(member.linear for member in self.members)

    @property
    def flexible(self) -> bool:
        return any(member.flexible for member in self.members)

    @property
    def reads_tensors(self) -> bool:
        return any(member.reads_tensors for member in self.members)

    def named(self) -> list[Observable]:
        return [observable for member in self.members for observable in member.named()]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.members))})"


class Blend(_Compound):
    """E = sum(share * E_member), with the shares (not negative, of sum 1) best on held-out rows.

    Members are fitted in order; one whose trial run adds nothing to those before it is dropped.
    """

    def fit(self, job: Job) -> Fit:
        fits: list[Fit] = []
        blended = Fit.nothing(len(job.offset))
        for member in self.members:
            fit = member.fit(replace(job, rival=blended.held_out if fits else job.rival))
            if not fit.empty:
                fits.append(fit)
                scores = np.array([fit.held_out for fit in fits])
                shares = best_shares(job, scores)
                members = [(float(share), fit.fitted) for share, fit in zip(shares, fits)]
                blended = Fit(Sum(members), shares @ scores)
        return blended


class Chain(_Compound):
    """What a list means: each member is fitted to what the ones before it left over."""

    gives_up = False

    def fit(self, job: Job) -> Fit:
        members: list[tuple[float, Fitted]] = []
        scores = np.zeros(len(job.offset))
        for member in self.members:
            fit = member.fit(
                replace(job, offset=job.offset + scores, rival=None if members else job.rival)
            )
            if fit.empty and not members and self.gives_up:
                return fit
            members.append((1.0, fit.fitted))
            scores = scores + fit.held_out
        return Fit(Sum(members), scores)


class _Touched(Chain):
    """A first member, and others that only tidy up after it."""

    gives_up = True


def best_shares(job: Job, scores: Array) -> Array:
    """Solve with all members, and drop the one with the most negative share until none is."""
    shares, active = np.zeros(len(scores)), list(range(len(scores)))
    while True:
        first, *others = active
        found = np.zeros(0)
        if others:
            design = Blocks(scores[others] - scores[first])
            even = np.full(len(others), 1 / len(active))
            problem = newton.Problem(
                design, job.objective, job.offset + scores[first], EVENNESS, EVENNESS * even
            )
            found = newton.solve(problem, even, tolerance=0.05).theta
        shares[active] = [1 - found.sum(), *found]
        if shares.min() >= 0:
            return shares
        active.remove(worst := int(shares.argmin()))
        shares[worst] = 0


def as_energy(given: object) -> Energy:
    return Chain(*given) if isinstance(given, list | tuple) else require_energy(given)


def for_sequences(energy: Energy | None) -> Energy:
    """The default; or this energy, in which `Linear()` means letters by position and k-mers."""
    from retilt.energies.linear import Linear
    from retilt.energies.sparse.linear import SparseLinear
    from retilt.energies.sparse.network import Embedding
    from retilt.energies.sparse.pairs import Pairs

    if energy is None:
        return Chain(SparseLinear(), Pairs(), Embedding())
    if isinstance(energy, _Compound):
        return type(energy)(*map(for_sequences, energy.members))
    return SparseLinear() if isinstance(energy, Linear) and energy.flexible else energy


def default_energy() -> Energy:
    from retilt.energies.linear import Linear
    from retilt.energies.network import Network
    from retilt.energies.trees import MOPPING_UP, Trees

    deep = Trees(leaves=32, rate=0.3)  # the others already take what small trees could
    return Chain(Blend(Linear(), _Touched(Network(), Linear()), deep), MOPPING_UP)
