"""Searchlights against nilearn's, and regions against `permutation_test_score`, on one thread.

The maps have the size of `pain-rejection`, unless a row says otherwise. A run that would take
minutes is timed on some of its spheres and scaled up, apart from its fixed cost.
"""

from dataclasses import dataclass
from functools import cache

import nibabel as nib
import numpy as np
from inputs import create_brain_mask, iter_smooth_maps
from nilearn import decoding, image
from permutations import PERMUTATION_COUNT, draw_permutations
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, permutation_test_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits
from timing import Row, measure_time

from parcelwise.core.matrix import take_rows
from parcelwise.decoding.local.engine import LocalDecoder
from parcelwise.decoding.local.searchlight import SearchLight
from parcelwise.model_selection.splits import Split

RIDGE, FIVE_FOLDS = RidgeClassifier(alpha=30), GroupKFold(5)
REGION_COUNT = 400


@dataclass(frozen=True, eq=False)
class Study:
    """Four classes in each subject."""

    mask_img: nib.Nifti1Image
    imgs: nib.Nifti1Image
    y: np.ndarray
    subjects: np.ndarray

    @classmethod
    def simulate(cls, map_count=160, voxel_count=61_426, voxel_size=3):
        mask_img = image.crop_img(create_brain_mask(voxel_count, voxel_size))
        maps = np.stack(list(iter_smooth_maps(mask_img, map_count + 4)))
        y = np.arange(map_count) % 4
        volumes = np.zeros((*mask_img.shape, map_count), np.float32, "F")
        volumes[np.asarray(mask_img.dataobj) > 0] = 0.4 * (maps[4:] + 0.1 * maps[y]).T
        imgs = nib.Nifti1Image(volumes, mask_img.affine)
        return cls(mask_img, imgs, y, np.arange(map_count) // 4)

    @property
    def voxels(self):
        return np.flatnonzero(self.mask_img.dataobj)

    def time_searchlight(self, searchlight_class, centres, **options):
        """Return the seconds for all voxels, from a fit to ``centres``, and that fit's scores."""

        def fit(selection):
            volume = np.zeros(self.mask_img.shape, np.uint8)
            volume.flat[selection] = 1
            is_whole = len(selection) == len(self.voxels)
            process_mask_img = None if is_whole else nib.Nifti1Image(volume, self.mask_img.affine)
            model = searchlight_class(
                self.mask_img, process_mask_img, n_jobs=1, verbose=0, **options
            )
            return model.fit(self.imgs, self.y, self.subjects).scores_

        fixed_seconds, _ = measure_time(lambda: fit(centres[:1]), repeats=2)
        seconds, scores = measure_time(lambda: fit(centres))
        scale = (len(self.voxels) - 1) / (len(centres) - 1)
        return fixed_seconds + (seconds - fixed_seconds) * scale, scores


@cache
def time_nilearn(study, sphere_count, estimator, radius, cv):
    centres = study.voxels[np.linspace(0, len(study.voxels) - 1, sphere_count + 2, dtype=int)[1:-1]]
    options = {"estimator": estimator, "radius": radius, "cv": cv}
    return centres, *study.time_searchlight(decoding.SearchLight, centres, **options)


def compare_searchlights(
    workload,
    study,
    target=None,
    *,
    estimator=RIDGE,
    radius=6,
    cv=FIVE_FOLDS,
    sphere_count=150,
    fraction=1,
    n_permutations=0,
):
    """nilearn runs ``sphere_count`` spheres. We run those, and a slab of ``fraction`` of all."""
    centres, baseline_seconds, expected = time_nilearn(study, sphere_count, estimator, radius, cv)
    slab = study.voxels[len(study.voxels) // 3 * (fraction < 1) :][
        : int(fraction * len(study.voxels))
    ]
    options = {"estimator": estimator, "radius": radius, "cv": cv, "n_permutations": n_permutations}
    seconds, scores = study.time_searchlight(SearchLight, np.union1d(slab, centres), **options)
    differences = np.abs(scores.flat[centres] - expected.flat[centres])
    # Rounding can change one prediction. nilearn's "svc" is unseeded, and may not converge.
    assert differences.mean() < (0.01 if estimator == "svc" else 0.03 / len(study.y)), workload
    return Row(
        f"Searchlight{workload}",
        f"nilearn `SearchLight`{', no permutations' * bool(n_permutations)}",
        baseline_seconds,
        seconds,
        target,
        f"{(differences < 1e-9).sum()} of {sphere_count} scores identical",
    )


def compare_regions(study, timed_region_count=8, timed_permutation_count=9):
    is_inside = np.asarray(study.mask_img.dataobj) > 0
    X, points = np.asarray(study.imgs.dataobj)[is_inside].T.copy(), np.argwhere(is_inside)
    seeds = np.random.default_rng(0).choice(points, REGION_COUNT, replace=False)
    labels = KDTree(seeds).query(points)[1]
    membership = sparse.csr_array(labels == np.arange(REGION_COUNT)[:, None])
    y, subjects = study.y, study.subjects

    def score_by_refitting():
        options = {"groups": subjects, "cv": FIVE_FOLDS, "n_permutations": timed_permutation_count}
        return [
            np.hstack(permutation_test_score(RIDGE, X[:, labels == region], y, **options)[:2])
            for region in range(timed_region_count)
        ]

    def score_in_closed_form():
        splits = [Split(*rows) for rows in FIVE_FOLDS.split(X, y, subjects)]
        views = [take_rows(X, np.arange(len(X)))] * len(splits)
        decoder = LocalDecoder(views, splits, y, range(4), subjects, RIDGE, points, "accuracy", 1)
        return decoder.compute_scores(membership, draw_permutations(y, subjects), False)

    baseline_seconds, expected = measure_time(score_by_refitting)
    seconds, scores = measure_time(score_in_closed_form, warm_up=1)
    np.testing.assert_allclose(scores[:timed_region_count, : 1 + timed_permutation_count], expected)
    yield Row(
        "400 regions, ridge, 1,000 permutations",
        "`permutation_test_score` for each region",
        baseline_seconds * scores.size / np.size(expected),
        seconds,
        200,
        "identical accuracies",
    )


def iter_rows():
    with threadpool_limits(1):
        study = Study.simulate()
        yield from compare_regions(study)
        yield compare_searchlights(": ridge, 160 × 61,426, radius 6 mm, 5 folds", study, 500)
        for workload, target, options in [
            (", 1,000 permutations", 20, {"n_permutations": PERMUTATION_COUNT}),
            (", radius 4 mm", None, {"radius": 4}),
            (", radius 8 mm", None, {"radius": 8, "fraction": 0.2}),
            (", radius 12 mm", None, {"radius": 12, "fraction": 0.05}),
            (
                ", leaving out each of 40 subjects",
                None,
                {"cv": LeaveOneGroupOut(), "sphere_count": 30},
            ),
        ]:
            yield compare_searchlights(workload, study, target, **options)
        for name, estimator, target, fraction in [
            ("naive Bayes", GaussianNB(), None, 1),
            ("shrinkage LDA", LinearDiscriminantAnalysis("lsqr", "auto"), None, 0.1),
            ("nilearn's default `svc`", "svc", 2, 0.01),
            ("any estimator: `SVC(kernel='linear')`", SVC(kernel="linear"), 2, 0),
            ("any estimator: `LogisticRegression`", LogisticRegression(), 2, 0),
        ]:
            options = {"estimator": estimator, "fraction": fraction, "sphere_count": 80}
            yield compare_searchlights(f", {name}", study, target, **options)
        yield compare_searchlights(", 40 maps", Study.simulate(40))
        yield compare_searchlights(", 2,000 maps × 12,000", Study.simulate(2000, 12_000))
        yield compare_searchlights(
            ", 212,445 voxels of 2 mm", Study.simulate(160, 212_445, 2), fraction=0.05
        )
