from pathlib import Path

import pandas as pd
import pytest

from parcelwise.core.errors import InputError
from parcelwise.datasets.sources.bold import draft_run_table
from parcelwise.datasets.sources.first_level import _name_directories
from parcelwise.datasets.tables.spreadsheet import read_cells
from parcelwise.datasets.tables.table import locate_images


@pytest.mark.parametrize(
    "pattern",
    ["P{}_{}", "{}/block{}", "{}/r{}", "exp2_{}_run{}", "site1/{}/wm_{}", "{}/wm_LR{}/l1"],
)
def test_feat_directories_of_one_person_have_one_subject(pattern):
    paths = {
        Path("/data", pattern.format(subject, run) + ".feat"): subject
        for subject in (101, 102, 103)
        for run in range(1, 6)
    }
    names = _name_directories(list(paths))
    assert len({(names[path][0], subject) for path, subject in paths.items()}) == 3
    assert len({subject for subject, _ in names.values()}) == 3
    assert len(set(names.values())) == 15


def test_runs_in_another_resolution_are_listed_and_omissions_are_named(tmp_path):
    versions = ["space-MNI_res-2", "space-MNI", "rec-moco_space-MNI", "space-T1w", "space-MNI"]
    files, notes = [], []
    for subject, version in enumerate(versions):
        stem = tmp_path / f"sub-{subject}/func/sub-{subject}_task-a"
        stem.parent.mkdir(parents=True)
        Path(f"{stem}_events.tsv").write_text("onset\tduration\n" + "1\t1\n" * (subject < 4))
        files.append(Path(f"{stem}_{version}_desc-preproc_bold.nii.gz"))
    assert list(draft_run_table(files, None, None, notes)["subject"]) == ["sub-0", "sub-1", "sub-2"]
    assert [note[:5] for note in notes if "not listed" in note] == ["sub-3", "sub-4"]


@pytest.mark.parametrize(
    ("second_row", "message"),
    [
        (["sub-2_space-fsaverage5_hemi-L.gii", "sub-3_space-fsaverage5_hemi-R.gii"], "sub-3"),
        (["sub-2_space-fsLR_hemi-L.gii", "sub-2_space-fsLR_hemi-R.gii"], "mixes surface spaces"),
    ],
)
def test_mismatched_surface_files_are_rejected(tmp_path, second_row, message):
    rows = [[f"sub-1_space-fsaverage5_hemi-{side}.gii" for side in "LR"], second_row]
    pd.DataFrame(rows, columns=["path", "Path Right"]).to_csv(path := tmp_path / "t.csv")
    with pytest.raises(InputError, match=message):
        locate_images(read_cells(path), path, [])
