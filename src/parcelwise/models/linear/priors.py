"""Gaussian priors on the weights, and how their variances are learned from training maps.

A prior's covariance ``P`` is a multiple of the identity plus components, each of which gives its
own variance to some parcels or voxels. Solvers use only its kernel ``Z P Zᵀ``, so that every prior
reuses one Gram matrix.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from parcelwise.core.matrix import Matrix
from parcelwise.model_selection.inner_folds import InnerSplit
from parcelwise.models.linear.devices import Array, Backend, to_numpy
from parcelwise.models.linear.subspace import Subspace
from parcelwise.models.linear.voxels import Voxels
from parcelwise.parcellation.bands import ScaleBands

MAX_EXACT_SAMPLES = 2000

_EPSILON = 1e-12
# The voxels with a relevance of their own: a twentieth, and as many more as cost nothing.
_FOCAL_FRACTION, _MIN_FOCAL_COUNT, _MAX_FOCAL_BYTES = 0.05, 1000, 2**28
_SCREENED_FRACTION, _SCREENED_GAIN = 0.2, 50


def is_exactly_solvable(n_samples: int) -> bool:
    """Return whether forming the (n_samples, n_samples) kernel is faster than iterating."""
    return n_samples <= MAX_EXACT_SAMPLES


def _sum_rows_by_parcel(basis: sparse.csc_array, rows: Array, backend: Backend) -> Array:
    """Return ``basis @ rows``, for a ``basis`` with one entry in each column."""
    if backend.is_numpy:
        return basis @ rows
    # The array API has no segment sum, and a dense product adds in a fixed order on a GPU.
    parcels = backend.xp.arange(basis.shape[0], device=backend.device)[:, None]
    values = backend.xp.astype(backend.upload(basis.data), rows.dtype)
    return ((parcels == backend.upload(basis.indices)) * values) @ rows


class Features:
    """The voxels, their parcel sums, and the statistics common to all priors."""

    def __init__(self, voxels: Voxels, levels: ScaleBands) -> None:
        self.voxels, self.levels, self.backend = voxels, levels, voxels.backend
        self.subspace = Subspace(voxels)

    @cached_property
    def parcel_sums(self) -> list[Array]:
        """Each level's (n_samples, n_parcels) coordinates."""
        if not self.levels.bases:
            return []
        basis = self.levels.bases[0]
        sums = self.voxels.sum_blocks(
            lambda columns, block: _sum_rows_by_parcel(basis[:, columns], block.T, self.backend)
        )
        coarser = (
            _sum_rows_by_parcel(coarsening, sums, self.backend)
            for coarsening in self.levels.coarsenings
        )
        return [level.T for level in (sums, *coarser)]

    @cached_property
    def band_variances(self) -> np.ndarray:
        """The maps' total variance in each band."""
        parcels = [float(self.backend.xp.sum(sums**2)) / len(sums) for sums in self.parcel_sums]
        return _subtract_next_level([self.voxels.n_voxels, *parcels])

    def compute_voxel_powers(self, duals: Sequence[np.ndarray]) -> np.ndarray:
        """Return, for each (n_outputs, n_samples) array, the column sums of ``(array @ Z)²``."""
        groups = np.eye(len(duals)).repeat([len(rows) for rows in duals], axis=0)
        stacked, groups = (
            self.backend.upload(a.astype("f4")) for a in (np.vstack(duals).T, groups)
        )
        blocks = self.voxels.map_blocks(lambda _, block: groups.T @ ((block.T @ stacked) ** 2).T)
        return to_numpy(self.backend.xp.concat(list(blocks), axis=1))

    def compute_band_energies(self, duals: np.ndarray) -> np.ndarray:
        """Return the (n_bands, n_duals) squared norms of ``duals @ Z`` in each band."""
        xp, duals = self.backend.xp, self.backend.upload(duals)
        if is_exactly_solvable(self.voxels.n_samples):
            total = xp.vecdot(duals @ self.voxels.gram, duals)
        else:
            rows = xp.astype(duals, xp.float32)
            total = self.voxels.sum_blocks(lambda _, block: xp.sum((rows @ block) ** 2, axis=1))
        parcels = (xp.sum((duals @ sums) ** 2, axis=1) for sums in self.parcel_sums)
        return _subtract_next_level([to_numpy(level) for level in (total, *parcels)])


def _subtract_next_level(per_level: list) -> np.ndarray:
    """Convert sums of squares per level to sums of squares per band."""
    return np.maximum(-np.diff(per_level, axis=0, append=0), _EPSILON)


class Component(NamedTuple):
    """A term ``basisᵀ diag(variances) basis`` of a prior; ``coordinates`` is ``Z basisᵀ``.

    ``variances`` is a scalar if they are equal.
    """

    basis: sparse.sparray
    coordinates: Array
    variances: np.ndarray


class Prior:
    """One gain per band (equal by default) plus ``components``, scaled to scores of variance 1."""

    def __init__(
        self,
        features: Features,
        gains: np.ndarray | None = None,
        components: Sequence[Component] = (),
    ) -> None:
        self.features, self.backend, xp = features, features.backend, features.backend.xp
        gains = np.ones(len(features.levels.names)) if gains is None else gains
        total = gains @ features.band_variances + sum(
            np.sum(to_numpy(xp.vecdot(coordinates.T, coordinates.T)) * variances) / len(coordinates)
            for _, coordinates, variances in components
        )
        self.gains = gains / total
        self._components = [part._replace(variances=part.variances / total) for part in components]
        # Bands are differences of levels, so a level's variance is the increment in gain.
        levels = zip(features.levels.bases, features.parcel_sums, np.diff(self.gains), strict=True)
        self._components += [Component(*level) for level in levels if level[2]]

    def _scale_rows(self, rows: Array, variances: np.ndarray) -> Array:
        return rows * self.backend.xp.astype(self.backend.upload(np.asarray(variances)), rows.dtype)

    @cached_property
    def kernel(self) -> Array:
        """``Z P Zᵀ``."""
        kernel = float(self.gains[0]) * self.features.voxels.gram
        for _, coordinates, variances in self._components:
            if np.ndim(variances):
                kernel += self._scale_rows(coordinates, variances) @ coordinates.T
            else:  # A symmetric product takes half the time.
                kernel += float(variances) * (coordinates @ coordinates.T)
        return kernel

    def multiply_kernel(self, duals: Array, gram_products: Array) -> Array:
        """Return ``duals @ Z P Zᵀ``, given ``gram_products``, which is ``duals @ Z Zᵀ``."""
        product = float(self.gains[0]) * gram_products
        for _, coordinates, variances in self._components:
            projections = self.backend.xp.astype(duals, coordinates.dtype) @ coordinates
            product += self._scale_rows(projections, variances) @ coordinates.T
        return product

    def compute_test_kernel(self, X: Matrix) -> Array:
        """Return ``Z P Tᵀ``, where ``T`` is ``X`` standardised. Components must be levels."""
        voxels, backend = self.features.voxels, self.backend

        def multiply_block(columns: slice, block: Array) -> Array:
            test = voxels.standardize_columns(X, columns).T
            sums = [
                _sum_rows_by_parcel(c.basis[:, columns], test, backend) for c in self._components
            ]
            return backend.xp.concat([block @ test, *sums])

        sums, start = voxels.sum_blocks(multiply_block), voxels.n_samples
        kernel = float(self.gains[0]) * sums[:start]
        for basis, coordinates, variances in self._components:
            kernel += (
                self._scale_rows(coordinates, variances) @ sums[start : start + basis.shape[0]]
            )
            start += basis.shape[0]
        return kernel

    def multiply_covariance(self, maps: np.ndarray) -> np.ndarray:
        """Return ``maps @ P``."""
        terms = ((maps @ basis.T * variances) @ basis for basis, _, variances in self._components)
        return sum(terms, self.gains[0] * maps)


def equalize_bands(features: Features) -> np.ndarray:
    """Return the gains that give each band the same total variance, up to a limit."""
    variances = features.band_variances
    return 1 / np.maximum(variances, 1e-3 * variances.max())


def learn_gains(
    features: Features, targets: np.ndarray, split: InnerSplit, folds: np.ndarray
) -> np.ndarray:
    """Return each band's Wiener gain: the replicating fraction of its effect over its variance.

    Parameters
    ----------
    targets : (n_outputs, n_samples) array
    split : the samples to learn from
    folds : (n_samples,) array
        Samples of different folds have independent noise.
    """
    targets = split.project_targets(targets)
    by_fold = np.vstack([targets * (folds == fold) for fold in np.unique(folds[split.train])])
    by_fold = split.project_duals(by_fold)
    # Confound regression reduces each fold's norm, which would inflate the replication.
    by_fold *= np.linalg.norm(targets) / (np.linalg.norm(by_fold) or 1)
    energies = features.compute_band_energies(np.vstack([targets, by_fold]))
    effect, unreplicated = (part.sum(axis=1) for part in np.split(energies, [len(targets)], axis=1))
    # A fraction below its standard error is indistinguishable from it, so use that as a floor.
    sizes = features.levels.band_sizes
    standard_error = np.minimum(np.sqrt(2 / (sizes * len(targets))), 1)
    replicated = np.maximum(1 - unreplicated / effect, standard_error)
    variances = features.band_variances / sizes
    return replicated / np.maximum(variances, 1e-3 * variances.max())


def learn_regional_prior(features: Features, contrasts: np.ndarray) -> Prior:
    """Return a prior whose variance for each finest parcel follows its F statistic.

    ``contrasts`` are (n_outputs, n_samples) orthonormal rows. Each statistic is averaged with that
    of the enclosing parcel, which reduces its variance.
    """
    levels, sums, backend = features.levels, features.parcel_sums[0], features.backend
    effects = to_numpy(backend.xp.sum((backend.upload(contrasts) @ sums) ** 2, axis=0))
    totals = to_numpy(backend.xp.sum(sums**2, axis=0)) + _EPSILON
    relevance = effects / totals + _EPSILON
    for coarsening in levels.coarsenings[:1]:
        relevance += ((coarsening @ effects) / (coarsening @ totals))[coarsening.indices]
    return Prior(
        features, None, [Component(levels.bases[0], sums, relevance / relevance.mean() - 1)]
    )


def learn_focal_prior(features: Features, power: np.ndarray) -> Prior:
    """Return a prior with a variance per voxel, given ``power``, a pilot fit's squared weights.

    They are pooled over the two finest parcellations, which reduces their variance, and
    squared again to approximate two iterations of automatic relevance determination.
    All but the most relevant voxels share their mean, so that the kernel needs few new products.
    """
    levels, voxels = features.levels, features.voxels
    power = power / (power.mean() or 1) + _EPSILON
    pooled = [levels.compute_parcel_means(power, level) for level in range(len(levels.bases))[:2]]
    relevance = sum(pooled, power) ** 2
    count = min(_FOCAL_FRACTION * voxels.n_voxels, _MAX_FOCAL_BYTES / 4 / voxels.n_samples)
    is_focal = _find_largest(relevance, max(int(count), _MIN_FOCAL_COUNT))
    baseline = relevance[~is_focal].mean()
    focal = _select_voxels(voxels, is_focal, relevance[is_focal] - baseline)
    return Prior(features, np.full(len(levels.names), baseline), [focal])


def learn_screening_prior(features: Features, effects: np.ndarray) -> Prior:
    """Return a prior that favours the voxels with the largest between-class ``effects``."""
    is_selected = _find_largest(effects, int(_SCREENED_FRACTION * len(effects)))
    selected = _select_voxels(features.voxels, is_selected, np.float64(_SCREENED_GAIN))
    return Prior(features, None, [selected])


def _find_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of at most ``count`` of the largest ``values``, which excludes the smallest."""
    rank = max(len(values) - count - 1, 0)
    return values > np.partition(values, rank)[rank]


def _select_voxels(voxels: Voxels, is_selected: np.ndarray, variances: Any) -> Component:
    columns = np.flatnonzero(is_selected)
    entries = np.ones(len(columns), np.float32), columns, np.arange(len(columns) + 1)
    basis = sparse.csr_array(entries, (len(columns), voxels.n_voxels))
    return Component(basis, voxels.get_columns(columns), variances)
