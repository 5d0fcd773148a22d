"""The speed of `load_maps`, compared with nilearn's masker."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
from inputs import create_brain_mask, iter_smooth_maps, write_maps
from nilearn.maskers import NiftiMasker
from timing import Row, measure_time

import parcelwise as pw


def set_background_to_nan(paths):
    for path in paths:
        img = nib.load(path)
        volume = img.get_fdata(dtype=np.float32)
        nib.Nifti1Image(np.where(volume == 0, np.nan, volume), img.affine).to_filename(path)


def compare_with_nilearn(description, source_img, n_maps, target_speedup, has_nan_background=False):
    mask_img = create_brain_mask()
    masker = NiftiMasker(mask_img).fit()
    with TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        maps = np.stack(list(iter_smooth_maps(source_img, n_maps)))
        paths = write_maps(Path(directory), source_img, maps)
        if has_nan_background:
            set_background_to_nan(paths)
        baseline_seconds, expected = measure_time(lambda: masker.transform(paths))
        parcelwise_seconds, X = measure_time(lambda: pw.load_maps(paths, mask_img), repeats=3)
    # nilearn clips to the range of the whole batch; `load_maps` clips each map to its range.
    expected = np.vstack(expected).clip(maps.min(axis=1)[:, None], maps.max(axis=1)[:, None])
    if has_nan_background:
        # A point halfway between a valid voxel and a NaN may be assigned to either.
        is_tie = (X == 0) != (expected == 0)
        assert is_tie.mean() < 1e-3
        expected[is_tie] = X[is_tie]
    # Two voxels into a NaN background, nilearn fills in 0, which causes ringing at the edge.
    np.testing.assert_allclose(X, expected, atol=0.1 if has_nan_background else 1e-4)
    agreement = f"differ by at most {np.abs(X - expected).max():.0e}"
    return Row(
        f"{description}, {n_maps} maps",
        "`NiftiMasker.transform`",
        baseline_seconds,
        parcelwise_seconds,
        target_speedup,
        agreement,
    )


def iter_rows():
    yield compare_with_nilearn("Read and mask gzipped 2 mm maps", create_brain_mask(), 200, 15)
    coarse_img = create_brain_mask(63_000, 3.0)
    yield compare_with_nilearn("The same, resampled from 3 mm", coarse_img, 40, 10)
    rotation = nib.affines.from_matvec(nib.eulerangles.euler2mat(x=0.1))
    oblique_img = nib.Nifti1Image(coarse_img.dataobj, rotation @ coarse_img.affine)
    yield compare_with_nilearn("The same, resampled from an oblique grid", oblique_img, 40, 10)
    yield compare_with_nilearn(
        "The same, with a NaN background", oblique_img, 40, 10, has_nan_background=True
    )
