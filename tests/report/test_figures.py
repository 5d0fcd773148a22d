import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from report.studies import write_results

from parcelwise.report import charts
from parcelwise.report.brains import SlicePlotter
from parcelwise.report.colours import ColourScale
from parcelwise.report.figure import create_figure, save_figure
from parcelwise.report.formats import format_interval, format_percent, format_score
from parcelwise.report.map_figures import iter_map_figures
from parcelwise.report.nilearn_files import find_nilearn_file
from parcelwise.report.volume_display import VolumeDisplay, fits_template, load_display
from parcelwise.spaces.factory import derive_space
from parcelwise.spaces.units import UnitSpaces
from parcelwise.spaces.volume.space import load_mask


def plot_map(space, values, **options):
    display = VolumeDisplay(space, np.ones(space.n_features, bool), **options)
    return SlicePlotter(display).plot_values({"map": values}, ColourScale.from_maps([values], "Z"))


def find_red_pixels(figure):
    red, _, blue, _ = np.moveaxis(figure.axes[0].images[0].get_array().astype(int), -1, 0)
    return np.argwhere(red > blue + 30)


@pytest.fixture(scope="module")
def mni_mask():
    image = nib.load(find_nilearn_file("image_10426.nii.gz"))
    return nib.Nifti1Image(np.uint8(image.get_fdata() != 0), image.affine)


@pytest.mark.parametrize("background", [0, np.nan])
@pytest.mark.parametrize("z_index", [0, 17, 39])
def test_slices_include_the_only_nonzero_voxel(z_index, background):
    space = load_mask(nib.Nifti1Image(np.ones((5, 5, 40)), np.eye(4)))
    figure = plot_map(space, np.where(([2, 2, z_index] == space.indices.T).all(1), 3, background))
    assert len(find_red_pixels(figure))
    assert f"z = {z_index}" in [text.get_text() for text in figure.axes[0].texts]


@pytest.mark.parametrize("x_step", [2, -2])
def test_the_left_hemisphere_is_drawn_at_the_mark_l(x_step):
    affine = nib.affines.from_matvec(np.diag([x_step, 2, 2]), [-4.5 * x_step, 0, 0])
    space = load_mask(nib.Nifti1Image(np.ones((10, 10, 1)), affine))
    figure = plot_map(space, 1.0 * (space.coordinates[:, 0] < 0))
    marks = {text.get_text(): text.get_position()[0] for text in figure.axes[0].texts}
    assert marks["L"] < marks["R"]
    assert find_red_pixels(figure)[:, 1].max() < (marks["L"] + marks["R"]) / 2


@pytest.mark.parametrize(
    ("outliers", "expected"), [([50], "max"), ([-50], "min"), ([50, -50], "both"), ([], "neither")]
)
def test_the_colour_bar_has_a_label_and_marks_the_clipped_ends(outliers, expected):
    space = load_mask(nib.Nifti1Image(np.ones((20, 20, 5)), np.eye(4)))
    values = np.resize([1.0, -1], space.n_features)
    values[: len(outliers)] = outliers
    bar_axes = plot_map(space, values).axes[1]
    assert bar_axes.get_ylabel() == "Z" and bar_axes.get_ylim() == (-1, 1)
    assert ColourScale.from_maps([values], "Z").extend == expected
    assert len(bar_axes.patches) == len(outliers)


def test_the_template_is_aligned_with_the_voxels(mni_mask):
    space = load_mask(mni_mask)
    display = VolumeDisplay(space, np.ones(space.n_features, bool), on_template=True)
    template = nib.load(find_nilearn_file("mni_icbm152_t1*.nii.gz"))
    pixels = np.random.default_rng(0).integers(display.underlay.shape, size=(3000, 3)).T
    voxels = np.array([axis[i] for axis, i in zip(display.pixel_positions, pixels, strict=True)])
    transform = np.linalg.inv(template.affine) @ display.affine
    indices = np.rint(nib.affines.apply_affine(transform, voxels.T)).astype(int)
    intensities = np.asarray(template.dataobj)[*indices.clip(0, np.array(template.shape) - 1).T]
    features = display.feature_indices[*np.floor(voxels + 0.5).astype(int)]
    is_tissue = (features >= 0) & (intensities > 0.3)
    assert np.corrcoef(intensities[is_tissue], display.underlay[*pixels][is_tissue])[0, 1] > 0.99
    distances = nib.affines.apply_affine(display.affine, voxels.T) - space.coordinates[features]
    assert np.abs(distances[features >= 0]).max() < 1.5


def test_only_normalised_human_data_are_drawn_on_the_template(mni_mask, tmp_path):
    space = load_mask(mni_mask)
    shifted = nib.affines.from_matvec(np.eye(3), [0, 40, 30]) @ mni_mask.affine
    animal = np.diag([0.4, 0.4, 0.4, 1]) @ mni_mask.affine
    for affine in (shifted, animal):
        assert not fits_template(load_mask(nib.Nifti1Image(mni_mask.dataobj, affine)))
    results = write_results(tmp_path, UnitSpaces.from_space(space))
    assert load_display(results, "").on_template
    one_subject = type(results)(tmp_path, results.settings)
    one_subject.samples["subject"] = "01"
    np.save(tmp_path / "matrix.npy", np.ones((32, space.n_features), np.float32))
    assert "the mean image" in load_display(one_subject, "").description


@pytest.mark.parametrize(("positive", "negative"), [("heat", "cold"), ("cold", "heat")])
def test_two_classes_have_one_map_and_only_significant_voxels_pass(tmp_path, positive, negative):
    results = write_results(tmp_path, positive_class=positive)
    figures = {item.name: item for item in iter_map_figures(results)}
    assert set(figures) == {"pattern", "weights_linear", "weights_svm"}
    significant = figures["pattern"]
    assert f"{positive} vs {negative}" in significant.caption
    assert "FWE-corrected p ≤ 0.05" in significant.caption
    assert list(significant.table["map"].unique()) == ["linear", "svm"]
    expected = 12.3456 if positive == "heat" else -12.3456
    np.testing.assert_allclose(significant.table["height"], expected, rtol=1e-6)


def test_a_pattern_without_significant_voxels_is_labelled_unthresholded(tmp_path):
    item = next(iter_map_figures(write_results(tmp_path, inference={"alpha": 0.01})))
    assert item.name == "pattern" and "unthresholded" in item.caption


def test_a_target_is_named_and_each_subject_has_a_map(tmp_path):
    results = write_results(tmp_path, target="age", within="subject", group="run")
    figures = {item.name: item for item in iter_map_figures(results)}
    assert "each model for age" in figures["pattern"].caption
    assert figures["unit_patterns"].table["map"].nunique() == 8


def test_pdf_fonts_are_truetype_for_any_script(tmp_path):
    figure = create_figure(2, 1)
    figure.text(0.1, 0.5, "heat −0.5 étude боль")
    save_figure(figure, pd.DataFrame({"x": []}), tmp_path, "text")
    content = (tmp_path / "text.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content and b"LastResort" not in content


def test_a_fixed_prior_test_marks_its_own_statistic():
    nulls = pd.DataFrame({"model": "fgl", "permutation": [-1, 0, 1], "accuracy": [0.7, 0.4, 0.5]})
    summary = pd.DataFrame({"model": ["fgl"], "accuracy": 0.9})
    axes = charts.plot_null_distributions(nulls, summary, "accuracy").axes[0]
    assert axes.lines[0].get_xdata()[0] == 0.7
    assert axes.patches[0].get_xy()[:, 0].max() == 0.5


def test_scores_have_units_and_no_negative_zero():
    assert format_score(-0.045, "r2") == "−0.045"
    assert format_score(0.726, "balanced_accuracy") == "72.6%"
    assert format_interval(-0.0004, 0.0003, "explained_variance") == "−0.0004 to 0.0003"
    assert format_interval(-1e-12, 1e-12, "explained_variance") == "0.000 to 0.000"
    assert format_percent(-0.0001) == "0.0"


def test_a_surface_without_a_mesh_is_drawn_by_vertex_index(tmp_path):
    nib.MGHImage(np.ones((50, 1, 1), np.float32), np.eye(4)).to_filename(tmp_path / "lh.a.mgh")
    results = write_results(tmp_path, UnitSpaces.from_space(derive_space(tmp_path / "lh.a.mgh")))
    item = next(iter_map_figures(results))
    assert "Set `mesh`" in item.caption
    is_opaque = item.figure.axes[0].images[0].get_array()[0, :, 3] > 0
    assert list(np.flatnonzero(is_opaque)) == [results.read_map(results.maps["path"][0]).argmax()]
