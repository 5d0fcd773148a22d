"""Synthetic masks and maps of realistic size for the benchmarks."""

import nibabel as nib
import numpy as np
from scipy.ndimage import gaussian_filter

MNI_SHAPE = (91, 109, 91)


def create_mni_affine(voxel_size=2.0):
    affine = np.diag([-voxel_size, voxel_size, voxel_size, 1.0])
    affine[:3, 3] = 90, -126, -72
    return affine


def create_brain_mask(n_voxels=212_445, voxel_size=2.0):
    """Return an ellipsoid of exactly ``n_voxels`` in the field of view of the MNI template."""
    shape = [int((n - 1) * 2 / voxel_size) + 1 for n in MNI_SHAPE]
    squared_radii = sum(axis**2 for axis in np.ix_(*(np.linspace(-1, 1, n) for n in shape)))
    is_inside = np.zeros(squared_radii.size, np.uint8)
    is_inside[np.argsort(squared_radii, axis=None, kind="stable")[:n_voxels]] = 1
    return nib.Nifti1Image(is_inside.reshape(shape), create_mni_affine(voxel_size))


def iter_smooth_maps(mask_img, n_maps, seed=0):
    """Yield the (n_voxels,) values of noise maps with the smoothness of fMRI contrasts."""
    rng = np.random.default_rng(seed)
    is_inside = np.asarray(mask_img.dataobj) > 0
    for _ in range(n_maps):
        values = gaussian_filter(rng.standard_normal(is_inside.shape, np.float32), 1.5)[is_inside]
        yield values / values.std()


def write_maps(output_directory, mask_img, maps):
    """Save each map as gzipped float32 NIfTI, and return the paths."""
    is_inside = np.asarray(mask_img.dataobj) > 0
    output_directory.mkdir(parents=True, exist_ok=True)
    paths = []
    for values in maps:
        volume = np.zeros(is_inside.shape, np.float32)
        volume[is_inside] = values
        paths.append(output_directory / f"map-{len(paths)}.nii.gz")
        nib.Nifti1Image(volume, mask_img.affine).to_filename(paths[-1])
    return paths
