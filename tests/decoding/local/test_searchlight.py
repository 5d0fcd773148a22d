import nibabel as nib
import numpy as np
import pytest
from nilearn import decoding
from nilearn.maskers.nifti_spheres_masker import apply_mask_and_get_affinity
from nilearn.surface import InMemoryMesh, SurfaceImage
from scipy.spatial import Delaunay
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from parcelwise.core.errors import InputError
from parcelwise.decoding.local.searchlight import SearchLight
from parcelwise.spaces.factory import load_space

SHAPE, AFFINE = (7, 6, 5), np.array([[-3, 0, 0, 9], [0, 3, 0, -6], [0, 0, 4, 2], [0, 0, 0, 1.0]])
LABELS, GROUPS = np.tile(["b", "a", "b", "c"], 10), np.arange(40) // 4
TARGETS = (LABELS == "a") + np.random.default_rng(0).normal(size=40) / 4


def create_mask(selection=np.s_[1:], shape=SHAPE, affine=AFFINE):
    volume = np.zeros(shape, np.uint8)
    volume[selection] = 1
    return nib.Nifti1Image(volume, affine)


@pytest.fixture(scope="module")
def imgs():
    """Noise, in which voxel (2, 2, 2) tells the classes apart."""
    volumes = np.random.default_rng(1).normal(size=(*SHAPE, 40))
    volumes[2, 2, 2] += 8 * (LABELS == "a") - 8 * (LABELS == "c")
    return nib.Nifti1Image(volumes.astype(np.float32), AFFINE)


@pytest.mark.parametrize(("radius", "shear"), [(0.5, 0), (3, 0), (5, 0), (4.5, 0.7), (8.5, 2)])
def test_spheres_equal_those_of_nilearn(radius, shear):
    affine = AFFINE + shear * np.eye(4, k=1)
    mask_img = create_mask(np.random.default_rng(0).random(SHAPE) < 0.8, affine=affine)
    space = load_space(mask_img)
    _, expected = apply_mask_and_get_affinity(space.coordinates, None, radius, True, mask_img)
    np.testing.assert_array_equal(space.find_neighborhoods(radius).toarray(), expected.toarray())


@pytest.mark.parametrize(
    ("y", "groups", "options"),
    [
        (LABELS, None, {"estimator": RidgeClassifier(3)}),
        (LABELS, None, {"estimator": SVC(), "cv": 2, "n_jobs": 2}),
        (LABELS, None, {"estimator": RidgeClassifier(), "cv": KFold(3), "scoring": "f1_macro"}),
        (
            LABELS,
            GROUPS,
            {"estimator": RidgeClassifier(), "cv": GroupKFold(3), "scoring": "balanced_accuracy"},
        ),
        (
            LABELS,
            None,
            {"estimator": make_pipeline(StandardScaler(), LogisticRegression()), "cv": 2},
        ),
        (TARGETS, GROUPS, {"estimator": Ridge(3), "cv": LeaveOneGroupOut()}),
        (TARGETS, None, {"estimator": Ridge(), "cv": 3, "scoring": "neg_mean_squared_error"}),
        (TARGETS, None, {"estimator": "svr", "cv": 2, "scoring": "explained_variance"}),
    ],
)
def test_scores_equal_those_of_nilearn(imgs, y, groups, options):
    masks = create_mask(), create_mask(np.s_[:4, 2, 2])
    actual = SearchLight(*masks, 4.5, **options).fit(imgs, y, groups)
    expected = decoding.SearchLight(*masks, 4.5, **options | {"n_jobs": 1}).fit(imgs, y, groups)
    for name in ("scores_", "masked_scores_", "process_mask_", "n_elements_"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), 1e-4, 1e-5)
    np.testing.assert_allclose(actual.scores_img_.get_fdata(), expected.scores_, 1e-4, 1e-5)


def test_a_mask_on_another_grid_gives_the_scores_of_nilearn(imgs):
    affine = np.array([[5, 0, 0, -9.2], [0, 5, 0, -8.1], [0, 0, 5, -0.7], [0, 0, 0, 1]])
    options = create_mask(np.s_[1:3, 1:3, 1:3], (5, 5, 5), affine), None, 5, RidgeClassifier()
    actual, expected = (cls(*options, cv=2) for cls in (SearchLight, decoding.SearchLight))
    np.testing.assert_allclose(actual.fit(imgs, LABELS).scores_, expected.fit(imgs, LABELS).scores_)


@pytest.mark.parametrize("y", [LABELS, TARGETS])
def test_only_spheres_with_signal_are_significant(imgs, y, tmp_path):
    paths = [tmp_path / f"{index}.nii" for index in range(len(y))]
    for img, path in zip(nib.four_to_three(imgs), paths, strict=True):
        img.to_filename(path)
    model = SearchLight(create_mask(), radius=3, n_permutations=99).fit(paths, y, GROUPS)
    expected = [[1, 2, 2], [2, 1, 2], [2, 2, 2], [2, 3, 2], [3, 2, 2]]
    assert np.argwhere(model.p_fwe_ <= 0.01).tolist() == expected
    assert (model.p_fwe_img_.get_fdata()[0] == 1).all()
    np.testing.assert_allclose(model.transform(imgs), model.scores_, atol=1e-5)


def test_the_default_holds_out_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(80) % 20
    volumes = rng.normal(size=(*SHAPE, 20))[..., groups] + rng.normal(size=(*SHAPE, 80)) / 10
    model = SearchLight(radius=7).fit(nib.Nifti1Image(volumes, AFFINE), groups % 2, groups)
    assert abs(model.masked_scores_.mean() - 0.5) < 0.1


def test_a_surface_has_geodesic_discs():
    points = np.indices((8, 8, 1)).reshape(3, -1).T.astype(float)
    mesh = {"left": InMemoryMesh(points, Delaunay(points[:, :2]).simplices)}
    values = np.random.default_rng(0).normal(size=(64, 40))
    values[27] += 20 * (LABELS == "a")
    model = SearchLight(radius=1.1, n_permutations=19)
    model.fit(SurfaceImage(mesh, {"left": values}), LABELS == "a")
    assert np.flatnonzero(model.scores_ == 1).tolist() == [19, 26, 27, 28, 35]
    assert model.scores_img_.data.parts["left"][27] == 1


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, LABELS[1:], r"`y` has shape \(39,\), but `imgs` has 40 maps"),
        ({}, np.append(TARGETS[1:], np.nan), "`y` is missing at index 39"),
        ({}, np.arange(40), "40 classes in 40 maps"),
        ({}, np.ones(40), "nothing to decode"),
        ({"estimator": "rigde"}, LABELS, "Did you mean 'ridge'"),
        ({"radius": -1}, LABELS, "`radius` is -1"),
        ({"process_mask_img": create_mask(np.s_[0])}, LABELS, "30 spheres contain no voxel"),
    ],
)
def test_invalid_input_is_named(imgs, options, y, message):
    with pytest.raises(InputError, match=message):
        SearchLight(create_mask(), **options).fit(imgs, y)
