"""Variational Bayes for VBK: coordinate ascent on the free energy, with acceleration.

The conjugate updates converge slowly when features outnumber samples. Each acceleration step is a
proposal, accepted only if the exact free energy increases.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice

import numpy as np

from parcelwise.models.vbk.likelihoods import Likelihood
from parcelwise.models.vbk.mixture import Mixture
from parcelwise.models.vbk.weights import Solver, WeightPosterior

_FIXED_MEMBERSHIP_ITERATIONS = 3
_CONVERGENCE_WINDOW = 3
_MAX_LOG_STEP = 1.0
# A Bayes factor of about 150. A lower threshold selects a single subset of correlated features,
# which has a higher free energy but predicts worse than their average.
_MIN_REASSIGNMENT_GAIN = 5.0


@dataclass(frozen=True, eq=False)
class State[L: Likelihood]:
    """A complete variational posterior, whose q(w) is fitted to the other factors."""

    likelihood: L
    mixtures: list[Mixture]
    posterior: WeightPosterior
    free_energy: float

    @cached_property
    def weights(self) -> np.ndarray:
        """The (n_features, n_outputs) posterior mean."""
        return self.posterior.compute_mean(self.likelihood.targets)

    @cached_property
    def determination(self) -> np.ndarray:
        return self.posterior.compute_determination()

    @property
    def membership(self) -> np.ndarray:
        """(n_features, K), with each level's classes from the smallest weights to the largest."""
        return np.concatenate([mixture.get_ordered_membership() for mixture in self.mixtures])

    def split_by_level(self, values: np.ndarray) -> list[np.ndarray]:
        sizes = [mixture.membership.shape[1] for mixture in self.mixtures]
        return np.split(values, np.cumsum(sizes[:-1]))

    def iter_moments(self) -> Iterator[tuple[Mixture, np.ndarray, np.ndarray]]:
        """Yield each level's mixture, determination and squared mean weights."""
        squared_means = np.einsum("ij,ij->i", self.weights, self.weights)
        moments = self.split_by_level(self.determination), self.split_by_level(squared_means)
        return zip(self.mixtures, *moments, strict=True)


def complete_state[L: Likelihood](
    solve: Solver, likelihood: L, mixtures: list[Mixture]
) -> State[L]:
    """Fit q(w) to ``likelihood`` and ``mixtures``, and compute the free energy."""
    precisions = np.concatenate([mixture.feature_precisions for mixture in mixtures])
    posterior = solve(precisions, likelihood.tau)
    likelihood, energy = likelihood.fit_scores(posterior)
    energy += sum(mixture.compute_free_energy() for mixture in mixtures)
    return State(likelihood, mixtures, posterior, float(energy))


def update_factors[L: Likelihood](
    state: State[L], fix_membership: bool = False
) -> tuple[L, list[Mixture]]:
    """Apply the conjugate update of each factor except q(w)."""
    mixtures = []
    for mixture, determination, squared_means in state.iter_moments():
        variances = np.maximum(1 - determination, 0) / mixture.feature_precisions
        squares = squared_means + mixture.n_outputs * variances
        if not fix_membership:
            mixture = mixture.update_membership(squares)
        mixtures.append(mixture.update_precisions(squares))
    return state.likelihood.update_noise(state.posterior, state.determination.sum()), mixtures


def maximise_free_energy[L: Likelihood](
    solve: Solver, likelihood: L, mixtures: list[Mixture], max_iter: int, tol: float
) -> tuple[State[L], np.ndarray]:
    """Return the last state and the free energy after each iteration."""
    path = []
    for state in islice(_iter_states(solve, complete_state(solve, likelihood, mixtures)), max_iter):
        path.append(state.free_energy)
        window = path[_FIXED_MEMBERSHIP_ITERATIONS:][-1 - _CONVERGENCE_WINDOW :]
        if len(window) > _CONVERGENCE_WINDOW and window[-1] - window[0] < _CONVERGENCE_WINDOW * tol:
            break
    return state, np.array(path)


def _iter_states[L: Likelihood](solve: Solver, state: State[L]) -> Iterator[State[L]]:
    relaxation = _OverRelaxation(solve)
    has_multiple_classes = any(len(mixture.sizes) > 1 for mixture in state.mixtures)
    for iteration in count():
        # The classes collapse into one if memberships change before the precisions separate.
        fix_membership = iteration < _FIXED_MEMBERSHIP_ITERATIONS or not has_multiple_classes
        if not fix_membership and (proposal := _propose_membership(solve, state)):
            state, fix_membership = proposal, True
            yield state
        state = relaxation.update_state(state, fix_membership)
        yield state


def _propose_membership[L: Likelihood](solve: Solver, state: State[L]) -> State[L] | None:
    """Return the first proposal that increases the free energy, or None."""
    for mixtures in _iter_membership_proposals(state):
        proposal = complete_state(solve, state.likelihood, mixtures)
        if proposal.free_energy > state.free_energy:
            return proposal
    return None


def _iter_membership_proposals(state: State) -> Iterator[list[Mixture]]:
    """Yield reassignments of decreasing numbers of features, then a merge of similar classes.

    A weakly determined weight is distributed as the prior of its current class, so the conjugate
    update cannot detect a better class for it. Similar classes stall each other's updates.
    """
    optima = (mixture.find_best_classes(*moments) for mixture, *moments in state.iter_moments())
    classes, level_gains = zip(*optima, strict=True)
    gains = np.concatenate(level_gains)
    ranked = np.sort(gains[gains > _MIN_REASSIGNMENT_GAIN])[::-1]
    # Correlated features are redundant individually but not jointly, so reassign a subset.
    n_reassigned = (len(ranked) + 1) // 2
    while n_reassigned:
        masks = state.split_by_level(gains >= ranked[n_reassigned - 1])
        yield list(map(Mixture.reassign_features, state.mixtures, masks, classes, strict=True))
        n_reassigned = (n_reassigned + 2) // 4
    merged = [mixture.merge_similar_classes() for mixture in state.mixtures]
    if merged != state.mixtures:
        yield merged


class _OverRelaxation:
    """Enlarges the step of each log precision while its sign is constant.

    A conjugate update covers about n/m of the distance to the optimum: too slow for a whole brain.
    """

    def __init__(self, solve: Solver) -> None:
        self._solve = solve
        self._factors, self._previous_step = np.ones(1), np.zeros(1)

    def update_state[L: Likelihood](self, state: State[L], fix_membership: bool) -> State[L]:
        likelihood, mixtures = update_factors(state, fix_membership)
        updated = stack_log_precisions(likelihood, mixtures)
        step = updated - stack_log_precisions(state.likelihood, state.mixtures)
        factors = self._factors * np.where(step * self._previous_step > 0, 3, 0.5)
        self._factors = np.clip(factors, 1, 1 + _MAX_LOG_STEP / (np.abs(step) + 1e-12))
        self._previous_step = step
        extrapolated = np.exp(updated + (self._factors - 1) * step)
        tau, alphas = extrapolated[0], np.split(extrapolated[1:], len(mixtures))
        proposed_mixtures = list(map(Mixture.with_precisions, mixtures, alphas, strict=True))
        proposal = complete_state(self._solve, likelihood.with_tau(tau), proposed_mixtures)
        if proposal.free_energy < state.free_energy:
            self._factors /= 4
            proposal = complete_state(self._solve, likelihood, mixtures)
        # Near the optimum, rounding or the classifier's mean curvature can make even a conjugate
        # update decrease the free energy.
        return proposal if proposal.free_energy >= state.free_energy else state


def stack_log_precisions(likelihood: Likelihood, mixtures: list[Mixture]) -> np.ndarray:
    """Return log τ, then log α for each level and class."""
    return np.log(np.concatenate([[likelihood.tau], *(m.alpha.mean for m in mixtures)]))
