"""Two spherical hemispheres, and their maps in each file format."""

import nibabel as nib
import numpy as np
from nibabel import cifti2, freesurfer, gifti
from scipy.spatial import ConvexHull

VERTEX_COUNT, RADIUS = 400, 20
SIDES = ("left", "right")
# The first vertices of each hemisphere, around a pole, stand for the medial wall.
IS_CORTEX = np.tile(np.arange(VERTEX_COUNT) >= 30, 2)
VOXELS = np.pad(np.ones((4, 3, 3), bool), 1)
VOXEL_AFFINE = np.diag([-2.0, 2, 2, 1])


def create_sphere(vertex_count=VERTEX_COUNT):
    """Return the coordinates and faces of a Fibonacci lattice."""
    index = np.arange(vertex_count)
    height, angle = 1 - (2 * index + 1) / vertex_count, index * np.pi * (3 - 5**0.5)
    ring = np.sqrt(1 - height**2)
    points = RADIUS * np.column_stack([height, ring * np.cos(angle), ring * np.sin(angle)])
    return points, ConvexHull(points).simplices


def write_mesh(directory, vertex_count=VERTEX_COUNT):
    points, faces = create_sphere(vertex_count)
    paths = {side: directory / f"{side[0]}h.pial" for side in SIDES}
    for side, offset in zip(SIDES, (-25, 25), strict=True):
        freesurfer.write_geometry(paths[side], points + np.array([offset, 0, 0]), faces)
    return paths


def simulate_maps(map_count=6, seed=0):
    """Return (map_count, 2 * VERTEX_COUNT) values that are 0 on the medial wall."""
    values = np.random.default_rng(seed).normal(size=(map_count, 2 * VERTEX_COUNT))
    return np.float32(values * IS_CORTEX)


def write_gifti(path, values, structure=None):
    meta = gifti.GiftiMetaData({"AnatomicalStructurePrimary": structure} if structure else {})
    arrays = [gifti.GiftiDataArray(np.float32(row)) for row in np.atleast_2d(values)]
    gifti.GiftiImage(meta=meta, darrays=arrays).to_filename(path)
    return path


def create_brain_models(has_subcortex=False):
    left, right = (
        cifti2.BrainModelAxis.from_mask(IS_CORTEX[:VERTEX_COUNT], f"cortex_{side}")
        for side in SIDES
    )
    if not has_subcortex:
        return left + right
    halves = [VOXELS & ((np.indices(VOXELS.shape)[0] < 3) == flag) for flag in (False, True)]
    first, second = (
        cifti2.BrainModelAxis.from_mask(half, f"thalamus_{side}", VOXEL_AFFINE)
        for half, side in zip(halves, SIDES, strict=True)
    )
    return left + right + first + second


def write_cifti(path, values, location_axis, map_axis=None):
    values = np.float32(np.atleast_2d(values))
    map_axis = map_axis or cifti2.ScalarAxis([""] * len(values))
    cifti2.Cifti2Image(values, (map_axis, location_axis)).to_filename(path)
    return path


def write_maps(directory, name, values, file_format):
    """Write one or more maps of both hemispheres, and return the files."""
    values = np.atleast_2d(np.float32(values))
    if file_format == "cifti":
        path = directory / f"{name}.dscalar.nii"
        return [write_cifti(path, values[:, IS_CORTEX], create_brain_models())]
    paths = []
    for letter, part in zip("LR", np.hsplit(values, 2), strict=True):
        if file_format == "gifti":
            paths.append(write_gifti(directory / f"{name}_hemi-{letter}.func.gii", part))
        elif file_format == "mgz":
            paths.append(directory / f"{letter.lower()}h.{name}.mgz")
            nib.MGHImage(part.T.squeeze()[:, None, None], np.eye(4)).to_filename(paths[-1])
        else:
            paths.append(directory / f"{letter.lower()}h.{name}")
            freesurfer.write_morph_data(paths[-1], part[0])
    return paths
