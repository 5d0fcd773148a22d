import nibabel as nib
import numpy as np
import pytest
from nilearn.image import resample_to_img
from scipy.ndimage import gaussian_filter

from parcelwise.spaces.factory import MapFiles
from parcelwise.spaces.volume.space import load_mask

SHAPE = (20, 22, 18)
IS_INSIDE = np.linalg.norm(np.indices(SHAPE).T - [9, 10, 8], axis=-1).T < 7
FIELD = gaussian_filter(np.random.default_rng(0).standard_normal(SHAPE), 1.5)
FIELD /= FIELD[IS_INSIDE].std()
MASK_IMG = nib.Nifti1Image(np.ones((24, 26, 22), np.uint8), np.diag([2.0, 2, 2, 1]))

pytestmark = pytest.mark.parametrize("angle", [0, 0.1], ids=["separable", "oblique"])


def create_map(volume, angle, background):
    affine = nib.affines.from_matvec(2.7 * nib.eulerangles.euler2mat(angle), [-1.1, -2.2, -0.7])
    return nib.Nifti1Image(np.where(IS_INSIDE, volume, background).astype(np.float32), affine)


def read_features(img, directory, preserve_background=False):
    img.to_filename(directory / "map.nii")
    space = load_mask(MASK_IMG)
    X = np.empty((1, space.n_features), np.float32)
    space.load_samples(X, MapFiles([directory / "map.nii"]), preserve_background, np.nan)
    return X[0]


@pytest.mark.filterwarnings("ignore:NaNs or infinite values")
def test_nan_background_matches_nilearn(tmp_path, angle):
    img = create_map(FIELD, angle, np.nan)
    expected = resample_to_img(img, MASK_IMG, clip=True).get_fdata().ravel()
    features = read_features(img, tmp_path)
    is_valid = np.isfinite(expected) & (expected != 0)
    np.testing.assert_array_equal(np.isfinite(features), is_valid)
    np.testing.assert_allclose(features[is_valid], expected[is_valid], atol=0.03)


@pytest.mark.parametrize(
    ("background", "preserve_background"), [(np.nan, False), (np.inf, False), (0, True)]
)
def test_constant_map_stays_constant_at_its_edge(tmp_path, angle, background, preserve_background):
    features = read_features(create_map(100, angle, background), tmp_path, preserve_background)
    values = features[np.abs(features) > 0]
    assert len(values) == pytest.approx(IS_INSIDE.sum() * (2.7 / 2) ** 3, rel=0.03)
    np.testing.assert_allclose(values, 100, rtol=1e-5)
