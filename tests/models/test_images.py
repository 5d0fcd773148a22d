import pickle

import nibabel as nib
import numpy as np
import pytest
from helpers import AFFINE, MASK, get_signal_region, simulate_study, write_study
from nilearn.datasets import load_fsaverage
from nilearn.surface import SurfaceImage
from sklearn.model_selection import GroupKFold, cross_val_score

import parcelwise as pw

SAMPLES, X = simulate_study(12, ("a", "b"))
IMAGES, Y, GROUPS = [MASK.to_img(row) for row in X], SAMPLES["label"], SAMPLES["subject"]


@pytest.mark.parametrize("kind", ["images", "4-D image", "paths"])
def test_images_without_a_mask_give_the_fit_of_their_matrix(tmp_path, kind):
    images = IMAGES if kind == "images" else MASK.to_img(X)
    if kind == "paths":
        write_study(tmp_path, SAMPLES, X)
        images = f"{tmp_path}/" + SAMPLES["path"]
    model = pw.FGLClassifier().fit(images, Y, groups=GROUPS)
    expected = pw.FGLClassifier(MASK.img).fit(X, Y, groups=GROUPS)
    assert model.mask_img is None
    for fitted in (pickle.loads(pickle.dumps(model)), expected):
        np.testing.assert_allclose(
            fitted.predict_proba(images), expected.predict_proba(X), atol=1e-5
        )
        weights = pw.load_maps(fitted.coef_img_["b"], MASK.img)
        np.testing.assert_allclose(weights[0], expected.coef_[1], atol=1e-5)


@pytest.mark.parametrize("name", ["FGL", "Linear", "SVM", "VBK"])
def test_cross_validation_takes_images(name):
    model = getattr(pw, f"{name}Classifier")()
    options = {"y": Y, "groups": GROUPS, "cv": GroupKFold(2), "error_score": "raise"}
    options["scoring"] = "neg_log_loss"
    scores = cross_val_score(model, IMAGES, **options)
    model.mask_img = MASK.img
    np.testing.assert_allclose(scores, cross_val_score(model, X, **options), rtol=1e-3)


@pytest.mark.parametrize("name", ["FGL", "Linear", "SVM", "VBK"])
def test_a_regressor_has_one_image_with_the_haufe_pattern(name):
    model = getattr(pw, f"{name}Regressor")().fit(IMAGES, (Y == "a").astype(float))
    scores = model.predict(IMAGES)
    expected = (scores - scores.mean()) @ X / (len(X) * scores.std())
    np.testing.assert_allclose(model.pattern_img_.get_fdata()[MASK.voxels], expected, atol=1e-3)
    np.testing.assert_array_equal(model.coef_img_.affine, AFFINE)


@pytest.mark.parametrize("mask_img", [None, MASK.img], ids=["derived", "explicit"])
def test_voxels_missing_in_one_class_have_no_weight(mask_img):
    is_missing = np.outer(Y == "a", get_signal_region(2))
    images = MASK.to_img(np.where(is_missing, np.nan, X + 5))
    model = pw.FGLClassifier(mask_img).fit(images, Y)
    weights = model.coef_img_["a"].get_fdata()[MASK.voxels]
    np.testing.assert_array_equal(np.abs(weights) < 1e-9, get_signal_region(2))


def test_lesions_are_decoded_and_may_be_empty():
    lesions = np.uint8(X > 2)
    model = pw.LinearClassifier().fit(MASK.to_img(lesions), Y)
    assert model.score(MASK.to_img(lesions), Y) == 1
    assert len(model.predict(MASK.to_img(0 * lesions[0]))) == 1


def test_surface_images_give_surface_images():
    mesh, rng = load_fsaverage()["pial"], np.random.default_rng(0)
    values = rng.standard_normal((len(Y), 2, 10242), np.float32)
    values[Y == "b", 0, :2000] += 1
    images = [SurfaceImage(mesh, {"left": left, "right": right}) for left, right in values]
    assert cross_val_score(pw.LinearClassifier(), images, Y, cv=2, error_score="raise").min() == 1
    pattern = pw.FGLClassifier().fit(images, Y).pattern_img_["b"].data.parts["left"]
    assert pattern[:2000].mean() > 10 * abs(pattern[2000:].mean())


def test_invalid_inputs_are_explained():
    model = pw.LinearClassifier().fit(IMAGES, Y).fit(X, Y)
    assert not hasattr(model, "coef_img_")
    with pytest.raises(pw.InputError, match="Fit it to images"):
        model.predict(IMAGES)
    with pytest.raises(pw.InputError, match="24 maps, but `y` has shape"):
        model.fit(IMAGES, Y[1:])
    empty_img = nib.Nifti1Image(np.zeros(MASK.grid.shape, np.float32), AFFINE)
    with pytest.raises(pw.InputError, match="0 or NaN throughout"):
        model.fit([empty_img, *IMAGES[1:]], Y)
