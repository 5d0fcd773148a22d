import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import AFFINE, create_design

import parcelwise as pw
from parcelwise.core.tsv import read_tsv
from parcelwise.datasets.dataset import Dataset
from parcelwise.datasets.preparation import write_matrix
from parcelwise.datasets.tables.table import read_table
from parcelwise.decoding.fitting import FitSettings
from parcelwise.decoding.folds import iter_split_fits, record_fold, save_models
from parcelwise.decoding.maps import write_maps
from parcelwise.decoding.parcels import (
    build_trees,
    check_shared_tree,
    create_parcel_source,
    save_study_parcellation,
)
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.parcellation.parcellation import list_label_files
from parcelwise.pipeline.model_entries import ModelEntry, build_models
from parcelwise.spaces.units import UnitSpaces, build_spaces
from parcelwise.spaces.volume.space import load_volume

BRAIN_MASK = np.pad(np.ones((8, 8, 6), bool), 2)
ROTATION = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3), [0, 9, 0])


def translate_affine(*voxels):
    return AFFINE @ nib.affines.from_matvec(np.eye(3), voxels)


def write_subjects(directory, layouts, name="{}.nii", code=2, **columns):
    """Write each subject's (brain, affine), with a signal in a subject-specific voxel."""
    rng, rows = np.random.default_rng(0), []
    for subject, (brain_mask, affine) in enumerate(layouts):
        # The first subject has fewer runs, so it is absent from the last split.
        volumes = np.arange(16 if subject else 12)
        values = rng.standard_normal((*brain_mask.shape, len(volumes)), np.float32)
        values[4:7, 4:7, 3:6] += np.where(volumes % 2, -3, 3)
        values[3, 3 + subject, 3] += np.where(volumes % 2, -30, 30)
        img = nib.Nifti1Image(values * brain_mask[..., None], affine)
        img.set_sform(affine, code)
        img.to_filename(directory / name.format(subject))
        table = {"path": name.format(subject), "volume": volumes, "subject": f"s{subject}"}
        rows.append(pd.DataFrame(table | {"run": volumes // 4, "label": volumes % 2} | columns))
    pd.concat(rows).to_csv(directory / "table.csv", index=False)
    return read_table(directory / "table.csv", columns=["run"])


IDENTICAL_LAYOUTS = [(BRAIN_MASK, AFFINE)] * 3
SHIFTED_LAYOUTS = [(BRAIN_MASK, translate_affine(0, 0, shift)) for shift in (0, 2, -3.4)]
NATIVE_CASES = {
    "shifted": (SHIFTED_LAYOUTS, {}),
    "rotated": ([(BRAIN_MASK, AFFINE), (BRAIN_MASK, ROTATION @ AFFINE)], {}),
    "two on one grid": ([*IDENTICAL_LAYOUTS[:2], SHIFTED_LAYOUTS[1]], {}),
    "different shapes": ([(np.ones((10, 10, n), bool), AFFINE) for n in (8, 9, 10)], {}),
    "one grid, different supports": ([(np.roll(BRAIN_MASK, n, 0), AFFINE) for n in (0, 2, -1)], {}),
    "one grid, scanner code": (IDENTICAL_LAYOUTS, {"code": 1}),
    "one grid, BIDS name": (IDENTICAL_LAYOUTS, {"name": "sub-{}_space-T1w_bold.nii"}),
    "one grid, space column": (IDENTICAL_LAYOUTS, {"space": "native"}),
}
COMMON_CASES = {
    "one grid": (IDENTICAL_LAYOUTS, {}),
    "rounded affine": ([*IDENTICAL_LAYOUTS[:2], (BRAIN_MASK, AFFINE + 1e-6 * np.eye(4, k=1))], {}),
    "padded": ([*IDENTICAL_LAYOUTS[:2], (np.pad(BRAIN_MASK, 1), translate_affine(-1, -1, -1))], {}),
    "flipped": (
        [*IDENTICAL_LAYOUTS[:2], (BRAIN_MASK, translate_affine(11, 0, 0) @ np.diag([-1, 1, 1, 1]))],
        {},
    ),
    "template code": (SHIFTED_LAYOUTS, {"code": 4}),
    "template name": (
        IDENTICAL_LAYOUTS,
        {"code": 1, "name": "sub-{}_space-MNI152NLin6Asym_bold.nii"},
    ),
    "space column": (SHIFTED_LAYOUTS, {"space": "MNI152"}),
}


@pytest.mark.parametrize("name", NATIVE_CASES)
def test_each_subject_keeps_its_native_grid_and_mask(tmp_path, name):
    layouts, options = NATIVE_CASES[name]
    samples = write_subjects(tmp_path, layouts, **options)
    build_spaces(samples, "subject", None, "coarser").save(tmp_path / "mask.nii.gz")
    spaces = UnitSpaces.load(tmp_path / "mask.nii.gz")
    for (_, space), (brain_mask, affine) in zip(spaces.iter_spaces(samples), layouts, strict=True):
        np.testing.assert_array_equal(space.voxels, brain_mask)
        np.testing.assert_allclose(space.grid.affine, affine, atol=1e-5)


@pytest.mark.parametrize("name", COMMON_CASES)
@pytest.mark.parametrize("within", ["subject", None])
def test_a_common_space_has_one_mask(tmp_path, name, within):
    layouts, options = COMMON_CASES[name]
    build_spaces(write_subjects(tmp_path, SHIFTED_LAYOUTS), "subject", None, "maps").save(
        tmp_path / "m.nii.gz"
    )
    samples = write_subjects(tmp_path, layouts, **options)
    build_spaces(samples, within, None, "coarser").save(tmp_path / "m.nii.gz")
    assert not UnitSpaces.load(tmp_path / "m.nii.gz").is_native
    assert not (tmp_path / "masks").exists()


@pytest.mark.parametrize("name", ["shifted", "rotated", "one grid, BIDS name"])
def test_native_spaces_reject_pooling_and_a_common_mask_or_tree(tmp_path, name):
    samples = write_subjects(tmp_path, NATIVE_CASES[name][0], **NATIVE_CASES[name][1])
    nib.Nifti1Image(BRAIN_MASK.astype(np.uint8), AFFINE).to_filename(tmp_path / "mask.nii")
    with pytest.raises(pw.InputError, match=r"native space: .*row .*`within: subject`"):
        build_spaces(samples, None, None, "coarser")
    with pytest.raises(pw.InputError, match="One `mask` cannot apply"):
        build_spaces(samples, "subject", tmp_path / "mask.nii", "coarser")
    with pytest.raises(pw.InputError, match="one `tree` cannot match"):
        check_shared_tree(build_spaces(samples, "subject", None, "coarser"), True)


def test_maps_cropped_differently_in_one_space_are_pooled(tmp_path):
    layouts = [(np.roll(BRAIN_MASK, -n, 0), translate_affine(n, 0, 0)) for n in (0, 1, 2)]
    assert not build_spaces(write_subjects(tmp_path, layouts), None, None, "coarser").is_native


@pytest.mark.parametrize("by_run", [False, True])
def test_native_spaces_remain_separate_from_the_matrix_to_the_maps(tmp_path, by_run):
    layouts = [
        (BRAIN_MASK, AFFINE),
        (np.ones((9, 11, 8), bool), ROTATION @ AFFINE),
        SHIFTED_LAYOUTS[2],
    ]
    samples = write_subjects(tmp_path, layouts)
    build_spaces(samples, "subject", None, "coarser").save(tmp_path / "mask.nii.gz")
    spaces = UnitSpaces.load(tmp_path / "mask.nii.gz")
    checks = write_matrix(tmp_path / "matrix.npy", samples, spaces, True, by_run)
    assert (checks["coverage"] == 1).all()
    matrix = np.load(tmp_path / "matrix.npy")
    preprocessor = Preprocessor(Dataset(samples, matrix, spaces), True, "run" if by_run else "none")
    plan = create_design("leave_one_out", "run", "subject")
    settings = FitSettings(**build_models([ModelEntry(model="fgl")], False)["fgl"].fit_settings)
    for fold in ("3", "0", "all"):
        build_trees(preprocessor, plan.make_splits(samples, fold), 0, tmp_path / fold)
        fits = iter_split_fits(
            preprocessor, plan, settings, fold, create_parcel_source(tmp_path / fold, None, None)
        )
        if fold == "all":
            save_models(fits, "fgl", tmp_path / "models", tmp_path / fold)
        else:
            record_fold(fits, "fgl", fold, True, tmp_path / fold)
            table = read_tsv(tmp_path / fold / "predictions.tsv")
            assert (table["predicted"] == table["label"]).all()
    write_maps([tmp_path / "0", tmp_path / "3"], [], spaces, ["0", "1"], tmp_path / "maps/fgl")
    save_study_parcellation(spaces, tmp_path / "all", [], None, tmp_path / "parcellation")
    for index, (brain_mask, affine) in enumerate(layouts):
        pattern, grid = load_volume(tmp_path / f"maps/fgl/s{index}/0_pattern.nii.gz")
        np.testing.assert_allclose(grid.affine, affine, atol=1e-5)
        assert by_run or np.argwhere(pattern > pattern.max() / 4).tolist() == [[3, 3 + index, 3]]
        labels, _ = load_volume(list_label_files(tmp_path / f"parcellation/s{index}")[0])
        np.testing.assert_array_equal(labels > 0, brain_mask)
    if not by_run:
        predicted = pw.predict(tmp_path / "models/s1", tmp_path / "1.nii")["predicted"]
        assert list(predicted) == ["0", "1"] * 8
        with pytest.raises(pw.InputError, match=r"(?s)subject 's0'.*2.nii belongs to 's2'"):
            pw.predict(tmp_path / "models/s0", tmp_path / "2.nii")


def test_a_table_of_both_template_and_native_maps_is_rejected(tmp_path):
    samples = write_subjects(tmp_path, IDENTICAL_LAYOUTS, space="MNI152")
    samples.loc[5, "space"] = "T1w"
    with pytest.raises(pw.InputError, match=r"row 7 is in space T1w, but .* MNI152"):
        build_spaces(samples, None, None, "coarser")
