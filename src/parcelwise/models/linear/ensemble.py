"""The `fgl` ensemble: models under several learned priors, weighted by held-out loss."""

from collections.abc import Iterable
from itertools import repeat
from typing import NamedTuple

import numpy as np

from parcelwise.models.calibration import calibrate_scores
from parcelwise.models.linear.devices import to_numpy
from parcelwise.models.linear.logistic import TunedLogistic
from parcelwise.models.linear.priors import (
    Prior,
    learn_focal_prior,
    learn_gains,
    learn_regional_prior,
    learn_screening_prior,
)
from parcelwise.models.linear.solvers import Solver, create_solver
from parcelwise.models.linear.tasks import Classification, Task
from parcelwise.models.linear.tuning import InnerFolds, TuningResult, refit_model, tune_penalty

_MIN_ENSEMBLE_WEIGHT = 0.02


class AffineModel(NamedTuple):
    """An affine map of the standardised voxels, and each band's prior variance."""

    weights: np.ndarray
    offsets: np.ndarray
    gains: np.ndarray


class Candidate(NamedTuple):
    """A validated prior, and its solver for all samples."""

    tuned: TuningResult
    solver: Solver


def _orthonormalize_rows(rows: np.ndarray) -> np.ndarray:
    """Rotate and scale the outputs so that each has the same sampling noise."""
    _, singular_values, vectors = np.linalg.svd(rows, full_matrices=False)
    return vectors[singular_values > 1e-3 * singular_values.max()]


def compute_ensemble_weights(losses: np.ndarray) -> np.ndarray:
    """Return each model's weight, given the (n_models, n_samples) held-out losses.

    A model whose loss exceeds the minimum by z standard errors has relative weight exp(-z²/2).
    Statistically indistinguishable models are thus averaged, which has lower variance than
    selecting one. The variance is doubled because overlapping training sets correlate the errors.
    """
    differences = losses - losses[losses.sum(axis=1).argmin()]
    variances = 2 * differences.var(axis=1) / differences.shape[1]
    weights = np.exp(-0.5 * differences.mean(axis=1) ** 2 / np.where(variances > 0, variances, 1))
    weights[weights < _MIN_ENSEMBLE_WEIGHT] = 0
    return weights / weights.sum()


def _validate_priors(fixed_prior: Prior, task: Task, folds: InnerFolds) -> dict[str, Candidate]:
    """Validate ``fixed_prior``, and the priors that are re-estimated within each inner fit."""

    def validate_priors(priors: Iterable[Prior]) -> Candidate:
        """Take a prior for each of ``splits``, and hold one at a time."""
        created = map(create_solver, priors)
        solvers = created if is_small else repeat(next(created))
        return Candidate(tune_penalty(solvers, task, folds), next(solvers))

    features, is_small = fixed_prior.features, len(folds.splits) > 1
    # With many samples, the refit reuses the only inner fit's prior and subspace.
    splits = folds.splits + [folds.refit_split] * is_small
    tuned, solver = pilot = validate_priors(repeat(fixed_prior))
    duals = [to_numpy(path.get_solution(tuned.penalty_index)[0]) for path in tuned.paths]
    if is_small:
        duals.append(refit_model(solver, task, tuned, folds).duals)
    contrasts = [_orthonormalize_rows(split.project_targets(task.targets)) for split in splits]
    # One pass over the voxels serves all splits.
    powers = features.compute_voxel_powers(
        [*map(_orthonormalize_rows, duals), *contrasts * is_small]
    )
    priors = {"voxel relevance": (learn_focal_prior(features, p) for p in powers[: len(splits)])}
    if is_small:  # Screening helps only with few samples.
        priors["screening"] = (learn_screening_prior(features, p) for p in powers[len(splits) :])
    if features.parcel_sums:
        gains = (learn_gains(features, task.targets, split, folds.ids) for split in splits)
        priors["band relevance"] = (Prior(features, gain) for gain in gains)
        priors["parcel relevance"] = (learn_regional_prior(features, c) for c in contrasts)
    return {"equal bands": pilot} | {name: validate_priors(each) for name, each in priors.items()}


def fit_ensemble(
    fixed_prior: Prior, task: Task, folds: InnerFolds
) -> tuple[AffineModel, dict[str, float]]:
    """Return the candidates' weighted average, with gains that sum to 1, and their weights."""
    features, candidates = fixed_prior.features, _validate_priors(fixed_prior, task, folds)
    calibrations = {name: candidate.tuned.calibration for name, candidate in candidates.items()}
    sums = features.parcel_sums
    if isinstance(task, Classification) and sums and sums[0].shape[1] < len(sums[0]):
        logistic = TunedLogistic(sums[0], task.targets, folds.splits, features.backend)
        # Keep its intercepts: boundaries between non-Gaussian classes are not at the midpoints.
        indicators = task.get_held_out_indicators(folds.splits)
        calibration = calibrate_scores(logistic.held_out_logits, None, indicators, task.priors)
        calibrations["parcels only"] = calibration
    shares = compute_ensemble_weights(np.array([c.losses for c in calibrations.values()]))
    votes = dict(zip(calibrations, shares.tolist(), strict=True))

    models, members = {}, {name: member for name, member in candidates.items() if votes[name]}
    fits = [refit_model(solver, task, tuned, folds) for tuned, solver in members.values()]
    if fits:
        maps = features.voxels.combine_samples(np.vstack([fit.mixing @ fit.duals for fit in fits]))
        for name, fit, part in zip(members, fits, np.split(maps, len(fits)), strict=True):
            prior = members[name].solver.prior
            weights = prior.multiply_covariance(part)
            models[name] = AffineModel(weights, fit.offsets, prior.gains / prior.gains.sum())
    if votes.get("parcels only"):
        weights, offsets = calibration.apply(*logistic.refit(folds.refit_split))
        gains = np.array([0.0] + [1 / len(sums)] * len(sums))
        models["parcels only"] = AffineModel(weights @ features.levels.bases[0], offsets, gains)
    scaled = ([votes[name] * field for field in model] for name, model in models.items())
    return AffineModel(*(np.sum(fields, axis=0) for fields in zip(*scaled, strict=True))), votes
