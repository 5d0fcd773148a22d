import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from parcelwise.datasets.dataset import Dataset
from parcelwise.datasets.preparation import write_matrix
from parcelwise.datasets.tables.table import read_table
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.spaces.air import find_air_voxels
from parcelwise.spaces.units import build_spaces
from parcelwise.spaces.volume.grid import Grid
from parcelwise.spaces.volume.space import VolumeSpace

SHAPE = (16, 16, 12)
RADII = np.linalg.norm((np.moveaxis(np.indices(SHAPE), 0, -1) + 0.5) / SHAPE - 0.5, axis=-1)
HEAD, VENTRICLE = RADII < 0.39, RADII < 0.12
FULL_SPACE = VolumeSpace(np.ones(SHAPE, bool), Grid.from_affine(SHAPE, np.diag([3.0, 3, 3, 1])))


def make_noise(volume_count=24):
    return np.random.default_rng(0).standard_normal((volume_count, *SHAPE), np.float32)


def make_bold():
    """Return a head with a threefold intensity gradient, a dark centre and Rayleigh noise."""
    anatomy = HEAD * np.linspace(400, 1200, SHAPE[0])[:, None, None] * np.where(VENTRICLE, 0.05, 1)
    return np.hypot(anatomy + 15 * make_noise(), 15 * make_noise()[::-1]).astype(np.float32)


def select_voxels(directory, volumes, standardize):
    """Return the voxels selected from the first two of three runs."""
    nib.Nifti1Image(np.moveaxis(volumes, 0, -1), FULL_SPACE.grid.affine).to_filename(
        directory / "a.nii"
    )
    rows = np.arange(len(volumes))
    table = {"path": "a.nii", "volume": rows, "subject": "1", "run": rows // 8, "label": rows % 2}
    pd.DataFrame(table).to_csv(directory / "samples.csv", index=False)
    samples = read_table(directory / "samples.csv", columns=["run"])
    spaces = build_spaces(samples, None, None, "coarser")
    write_matrix(directory / "matrix.npy", samples, spaces, True, standardize == "run")
    preprocessor = Preprocessor(
        Dataset(samples, np.load(directory / "matrix.npy"), spaces), True, standardize
    )
    return preprocessor.fit(rows[:16]).space.voxels


@pytest.mark.parametrize("standardize", ["none", "image", "run"])
def test_the_mask_of_unmasked_bold_is_the_head_in_the_training_maps(tmp_path, standardize):
    volumes = make_bold()
    volumes[16:] = np.roll(volumes[16:], 3, axis=1)
    np.testing.assert_array_equal(select_voxels(tmp_path, volumes, standardize), HEAD)


OTHER_MAPS = {
    "masked BOLD": lambda: make_bold() * HEAD,
    "contrasts": lambda: 50 * make_noise() + 200 * VENTRICLE,
    "unmasked positive contrasts": lambda: np.abs(50 * make_noise() * (1 + 9 * HEAD)),
    "grey matter": lambda: np.exp(-(((RADII - 0.25) / 0.08) ** 2) + 0.05 * make_noise()),
    "grey matter in percent": lambda: 80 * np.exp(-((RADII / 0.25) ** 2) + 0.2 * make_noise()),
}


@pytest.mark.parametrize("name", OTHER_MAPS)
def test_other_maps_have_no_air(name):
    volumes = OTHER_MAPS[name]().astype(np.float32)
    space = VolumeSpace((volumes != 0).all(axis=0), FULL_SPACE.grid)
    assert not find_air_voxels(volumes[:, space.voxels], space).any()


def test_air_is_detected_in_real_bold_only_if_it_is_unmasked(real_data):
    air_fractions = []
    for path in (
        real_data / "haxby/bold.nii.gz",
        min(real_data.glob("haxby-bold/**/*bold.nii.gz")),
    ):
        volumes = nib.load(path).get_fdata(dtype=np.float32)
        space = VolumeSpace(volumes.all(axis=-1), Grid.from_affine(volumes.shape, np.eye(4)))
        is_air = find_air_voxels(volumes[space.voxels].T, space)
        assert volumes[space.voxels][is_air].mean(axis=1).max(initial=0) < 400
        air_fractions.append(is_air.mean())
    assert air_fractions[0] == 0
    assert air_fractions[1] > 0.7


def test_masked_intensity_maps_with_a_bright_centre_have_no_air():
    anatomy = 1000 * HEAD * (1 + 5 * np.exp(-((RADII / 0.2) ** 4)))
    maps = (anatomy * (1 + 0.05 * make_noise())).reshape(24, -1)
    assert not find_air_voxels(maps, FULL_SPACE).any()
