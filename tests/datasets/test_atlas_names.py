import numpy as np
import pytest
from helpers import MASK

from parcelwise.core.errors import InputError
from parcelwise.datasets.atlases import find_names_table, load_atlas, read_names_table


@pytest.mark.parametrize(
    ("pattern", "count", "label", "name"),
    [
        ("atlas_aal.nii.gz", 120, 3001, "Insula_L"),
        ("*100Parcels*.nii.gz", 100, 1, "7Networks_LH_Vis_1"),
        ("*400Parcels*.nii.gz", 400, 2, "7Networks_LH_Vis_2"),
    ],
)
def test_the_table_of_a_real_atlas_is_found(real_data, pattern, count, label, name):
    names = read_names_table(find_names_table(next(real_data.glob(f"atlases/{pattern}"))))
    assert (len(names), names[label]) == (count, name)


def test_other_tables_in_the_directory_are_ignored(tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\na.nii,face\n")
    (tmp_path / "labels_aal.csv").write_text("index,name\n1,a\n")
    assert find_names_table(tmp_path / "atlas.nii.gz") is None
    assert find_names_table(tmp_path / "atlas_juelich.nii.gz") is None
    (tmp_path / "atlas.tsv").write_text("\ufeffIndex\tName\r\n1\ta\r\n")
    assert find_names_table(tmp_path / "atlas.nii.gz") == tmp_path / "atlas.tsv"


@pytest.fixture
def atlas_path(tmp_path):
    MASK.to_img((MASK.indices[0] % 4).astype(np.int16)).to_filename(tmp_path / "atlas.nii")
    return tmp_path / "atlas.nii"


def test_an_unnamed_region_is_named_by_its_label(tmp_path, atlas_path):
    (tmp_path / "names.csv").write_text('index;name\n1.0;"a; b"\n3;NA\n')
    assert load_atlas(MASK, atlas_path, tmp_path / "names.csv")[1] == {1: "a; b", 2: "2", 3: "NA"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("index,name\n0,a\n1,b\n2,c\n", "no `index` 3.*from 0 to 2"),
        ("index,name\n2001,a\n", "no `index` 1"),
        ("index,name\n1,a\n1,b\nx,c\n", "(?s)row 3: '1'.*row 4: 'x'"),
        ("index,colour\n1,red\n", "no `name` column"),
    ],
)
def test_a_table_that_would_misname_regions_is_rejected(tmp_path, atlas_path, content, message):
    (tmp_path / "names.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        load_atlas(MASK, atlas_path, tmp_path / "names.csv")
