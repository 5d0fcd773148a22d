import gzip
import re

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2, freesurfer
from surface_helpers import (
    IS_CORTEX,
    VERTEX_COUNT,
    VOXELS,
    create_brain_models,
    simulate_maps,
    write_cifti,
    write_gifti,
    write_maps,
    write_mesh,
)

import parcelwise as pw
from parcelwise.parcellation.parcellation import Parcellation, list_label_files
from parcelwise.parcellation.parcels import compute_ward_parcels
from parcelwise.spaces.factory import derive_space, infer_mesh_name, load_space, load_surface_run
from parcelwise.spaces.formats import get_sibling_path, get_space_file_name, parse_hemisphere
from parcelwise.spaces.units import COMMON_SPACE, UnitSpaces, build_spaces

MAPS = simulate_maps()
FORMATS = ["gifti", "mgz", "curv", "cifti"]


def write_study(directory, file_format):
    return [write_maps(directory, f"s{i}", row, file_format) for i, row in enumerate(MAPS)]


def build_space(rows, mask=None, threshold=None, mesh=None):
    columns = ["source_file", "source_file_right"]
    samples = pd.DataFrame(
        [dict(zip(columns, map(str, row), strict=False)) for row in rows]
    ).fillna("")
    samples["source_row"] = [f"row {index + 2}" for index in range(len(rows))]
    return build_spaces(samples, None, mask, "maps", threshold, mesh).load_space(COMMON_SPACE)


@pytest.mark.parametrize(
    ("name", "sibling"),
    [
        ("sub-1_task-lh_hemi-R_bold.func.gii", "sub-1_task-lh_hemi-L_bold.func.gii"),
        ("rh.subject_L_thickness.mgh", "lh.subject_L_thickness.mgh"),
        ("100307_lh.R.thickness.shape.gii", "100307_lh.L.thickness.shape.gii"),
        ("beta_rh.gii", "beta_lh.gii"),
        ("a.L.b_weights.rh.mgh", "a.L.b_weights.lh.mgh"),
    ],
)
def test_hemisphere_marker_is_found_among_similar_tokens(name, sibling):
    assert parse_hemisphere(name) == "right"
    assert get_sibling_path(name).name == sibling


def test_space_file_depends_on_the_shape_of_an_mgz_file(tmp_path):
    nib.MGHImage(np.ones((4, 4, 4), "f4"), np.eye(4)).to_filename(tmp_path / "lh.ribbon.mgz")
    assert get_space_file_name(tmp_path / "lh.ribbon.mgz") == "mask.nii.gz"
    assert get_space_file_name("lh.roi.nii.gz") == "mask.nii.gz"
    assert get_space_file_name(write_maps(tmp_path, "a", MAPS[0], "mgz")[0]) == "space.npz"


@pytest.mark.parametrize("file_format", FORMATS)
def test_maps_labels_and_space_round_trip_in_the_input_format(tmp_path, file_format):
    rows = write_study(tmp_path, file_format)
    output_directory = tmp_path / "output"
    space = build_space(rows, mesh=write_mesh(tmp_path))
    UnitSpaces.from_space(space).save(output_directory / "space.npz")
    space = UnitSpaces.load(output_directory / "space.npz").load_space(COMMON_SPACE)
    X = pw.load_maps([path for row in rows for path in row], space)
    np.testing.assert_array_equal(X, MAPS[:, IS_CORTEX])
    np.testing.assert_array_equal(pw.load_maps(space.to_img(X), space), X)
    assert load_space(output_directory / f"mask{space.map_suffix}").n_features == IS_CORTEX.sum()

    subspace, path = (
        space.select_features(np.arange(100)),
        output_directory / f"p{space.map_suffix}",
    )
    subspace.save_map(X[0, :100], path, background=1)
    np.testing.assert_array_equal(subspace.load_map(path), X[0, :100])
    written = [nib.load(file) for file in space.list_map_files(path)]
    expected_class = {"gifti": nib.GiftiImage, "cifti": nib.Cifti2Image}.get(file_format)
    assert [type(img) for img in written] == [expected_class or nib.MGHImage] * len(rows[0])
    assert (space.load_map(path)[100:] == 1).all()

    parcels = compute_ward_parcels(X, space, [300, 6, 1])
    parcels.save(output_directory / "tree", space)
    loaded = Parcellation.load(list_label_files(output_directory / "tree"), space)
    np.testing.assert_array_equal(loaded, parcels)


@pytest.mark.parametrize("file_format", ["gifti", "mgz", "cifti"])
def test_every_map_of_a_series_is_read(tmp_path, file_format):
    paths = write_maps(tmp_path, "run", MAPS, file_format)
    space = derive_space(paths)
    np.testing.assert_array_equal(pw.load_maps(paths, space), MAPS[:, IS_CORTEX])
    np.testing.assert_array_equal(pw.load_maps(paths, space, [4])[0], MAPS[4, IS_CORTEX])
    values, full_space, _ = load_surface_run(*paths)
    full_space.save_map(values, tmp_path / f"copy{space.map_suffix}")
    copy = pw.load_maps(tmp_path / f"copy{space.map_suffix}", space)
    np.testing.assert_array_equal(copy, MAPS[:, IS_CORTEX])


def test_single_hemisphere_is_written_as_that_hemisphere(tmp_path):
    rows = [row[1:] for row in write_study(tmp_path, "gifti")]
    space = build_space(rows, mesh={"right": write_mesh(tmp_path)["right"]})
    assert set(space.structures) == {"CORTEX_RIGHT"} and space.map_suffix == "_hemi-R.func.gii"
    assert (space.coordinates[:, 0] > 0).all()
    with pytest.raises(pw.InputError, match="has no right hemisphere"):
        pw.load_maps(tmp_path / "s0_hemi-L.func.gii", space)


def test_compressed_gifti_is_read(tmp_path):
    path = write_gifti(tmp_path / "a.gii", MAPS[0])
    (compressed_path := tmp_path / "a.gii.gz").write_bytes(gzip.compress(path.read_bytes()))
    np.testing.assert_array_equal(
        pw.load_maps(compressed_path, derive_space(path))[0], MAPS[0, IS_CORTEX]
    )


def test_annotations_have_distinct_named_labels_in_each_hemisphere(tmp_path):
    space = build_space(write_study(tmp_path, "cifti"), mesh=write_mesh(tmp_path))
    labels = np.repeat([0, 1, 2, 3], VERTEX_COUNT // 4)
    colours = np.arange(16).reshape(4, 4) * [1, 1, 1, 0]
    names = ["unknown", "Medial_wall", "V1", "V2"]
    freesurfer.write_annot(tmp_path / "rh.atlas.annot", labels, colours, names)
    with pytest.raises(pw.InputError, match="labels only 27%"):
        Parcellation.load([tmp_path / "rh.atlas.annot"], space)
    freesurfer.write_annot(tmp_path / "lh.atlas.annot", labels, colours, names)
    label_names = {0: ""} | space.load_label_names(tmp_path / "rh.atlas.annot")
    actual = [label_names[label] for label in space.load_labels(tmp_path / "rh.atlas.annot")]
    expected = np.repeat(["", "", "lh.V1", "lh.V2", "", "", "rh.V1", "rh.V2"], VERTEX_COUNT // 4)
    assert actual == expected[IS_CORTEX].tolist()
    (parcels,) = Parcellation.load([tmp_path / "lh.atlas.annot"], space)
    assert np.bincount(parcels).tolist() == [270, 100, 270, 100]


def test_subcortical_structures_without_labels_become_parcels(tmp_path):
    axis = create_brain_models(has_subcortex=True)
    space = derive_space(write_cifti(tmp_path / "a.dscalar.nii", np.ones(len(axis)), axis), None)
    labels = np.repeat([7, 9], VERTEX_COUNT)[IS_CORTEX]
    atlas = write_cifti(tmp_path / "atlas.dlabel.nii", labels, create_brain_models())
    (parcels,) = Parcellation.load([atlas], space)
    assert np.bincount(parcels).tolist() == [370, 370, VOXELS.sum() // 2, VOXELS.sum() // 2]


def test_masks_select_vertices(tmp_path):
    rows = write_study(tmp_path, "gifti")
    (tmp_path / "rh.V1.label").write_text("#!ascii\n2\n50 0 0 0 0\n40 0 0 0 0\n")
    space = build_space(rows, tmp_path / "rh.V1.label")
    np.testing.assert_array_equal(pw.load_maps(rows[0], space)[0], MAPS[0, [440, 450]])
    assert load_space(tmp_path / "rh.V1.label", mesh=write_mesh(tmp_path)).n_features == 2
    with pytest.raises(pw.InputError, match=r"is not binary.*mask_threshold"):
        build_space(rows, rows[0][0])
    assert build_space(rows, rows[0][0], 0.5).n_features == (MAPS[0] > 0.5).sum()
    assert load_space(rows[0][0], 0.5).n_features == (MAPS[0] > 0.5).sum()


def test_invalid_studies_are_rejected_by_name(tmp_path):
    rows, mesh = write_study(tmp_path, "gifti"), write_mesh(tmp_path)
    nib.Nifti1Image(np.ones((3, 3, 3)), np.eye(4)).to_filename(volume := tmp_path / "a.nii")
    short = write_gifti(tmp_path / "short.gii", np.ones(99))
    stated = write_gifti(tmp_path / "stated.gii", MAPS[0, :VERTEX_COUNT], "CortexRight")
    (truncated := tmp_path / "truncated.gii").write_bytes(short.read_bytes()[:300])
    for row, message in [
        (rows[1][::-1], r"s1_hemi-R.func.gii is the right hemisphere.*swapped"),
        ([stated, rows[1][1]], r"stated.gii is the right hemisphere.*swapped"),
        ([short, rows[1][1]], r"short.gii.* has 99 vertices in the left hemisphere.* 400"),
        ([volume], r"a.nii is not a GIFTI.*cannot be mixed"),
        (write_maps(tmp_path, "c", MAPS[1], "cifti"), r"c.dscalar.nii"),
        ([truncated, rows[1][1]], r"truncated.gii is truncated or corrupt"),
        ([tmp_path / "absent.gii", rows[1][1]], r"absent.gii does not exist"),
        (write_maps(tmp_path, "run", MAPS, "gifti"), r"has 6 volumes"),
    ]:
        with pytest.raises(pw.InputError, match=f"row 3: .*{message}"):
            build_space([rows[0], row])
    (tmp_path / "small").mkdir()
    for invalid_mesh, message in [
        ({"left": mesh["right"], "right": mesh["left"]}, r"rh.pial is the right hemisphere"),
        (write_mesh(tmp_path / "small", 50), r"lh.pial has 50 vertices, but .* has 400"),
        ("fsaverag5", "Did you mean 'fsaverage5'"),
    ]:
        with pytest.raises(pw.InputError, match=message):
            build_space(rows, mesh=invalid_mesh)
    with pytest.raises(pw.InputError, match=r"a.nii is not a GIFTI"):
        build_space(rows, volume)
    with pytest.raises(pw.InputError, match="is a surface or CIFTI map"):
        pw.load_maps(rows[0], volume)
    with pytest.raises(pw.InputError, match="Set `mesh`"):
        compute_ward_parcels(MAPS[:, IS_CORTEX], build_space(rows))


def test_fsaverage5_is_recognised_and_its_medial_wall_excluded(tmp_path):
    paths = [write_gifti(tmp_path / f"a_hemi-{letter}.gii", np.ones(10242)) for letter in "LR"]
    assert infer_mesh_name(paths[0]) == "fsaverage5"
    assert infer_mesh_name(write_gifti(tmp_path / "space-fsLR.gii", np.ones(10242))) is None
    space = derive_space(paths)
    assert 1400 < 2 * 10242 - space.n_features < 1800
    left, right = np.split(space.scatter_values(np.ones(space.n_features))[0], 2)
    swapped = [write_gifti(tmp_path / name, x) for name, x in (("a.gii", right), ("b.gii", left))]
    with pytest.raises(pw.InputError, match="has the medial wall of the right hemisphere"):
        build_space([swapped], mesh="fsaverage5")


def test_parcellated_maps_are_adjacent_where_their_vertices_are(tmp_path):
    dense = create_brain_models(has_subcortex=True)
    labels = np.repeat(np.arange(6), [100, 100, 170, 370, 18, 18])
    axis = cifti2.ParcelsAxis.from_brain_models([(f"p{i}", dense[labels == i]) for i in range(6)])
    path = write_cifti(tmp_path / "a.pscalar.nii", MAPS[:, -6:], axis)
    space = derive_space(path, write_mesh(tmp_path))
    np.testing.assert_array_equal(pw.load_maps(path, space), MAPS[:, -6:])
    pairs = {(0, 1), (1, 2), (4, 5)}
    assert set(zip(*space.adjacency.nonzero(), strict=True)) == pairs | {p[::-1] for p in pairs}
    np.testing.assert_allclose(space.coordinates[4], [-7, 4, 4])
    space.save_map(np.arange(6.0), tmp_path / f"b{space.map_suffix}")
    assert nib.load(tmp_path / "b.pscalar.nii").header.get_axis(1) == axis
    atlas = write_cifti(tmp_path / "a.dlabel.nii", labels // 2 + 1, dense)
    assert space.load_labels(atlas).tolist() == [1, 1, 2, 2, 3, 3]
    with pytest.raises(pw.InputError, match="does not have the same parcels"):
        pw.load_maps(atlas, space)


def test_cifti_with_zero_pixdim_is_read_and_cifti_1_is_named(tmp_path):
    (path,) = write_maps(tmp_path, "a", MAPS, "cifti")
    contents = bytearray(path.read_bytes())
    contents[104:168] = bytes(64)
    path.write_bytes(contents)
    np.testing.assert_array_equal(pw.load_maps(path, derive_space(path)), MAPS[:, IS_CORTEX])
    path.write_bytes(contents.replace(b'Version="2', b'Version="1'))
    with pytest.raises(pw.InputError, match="is a CIFTI-1 file"):
        derive_space(path)


def test_cifti_axes_may_be_in_either_order_and_have_single_quotes(tmp_path):
    (path,) = write_maps(tmp_path, "a", MAPS, "cifti")
    contents = path.read_bytes()
    first, second = re.findall(rb"<MatrixIndicesMap.*?</MatrixIndicesMap>", contents, re.DOTALL)
    assert first + second in contents
    path.write_bytes(contents.replace(first + second, second.replace(b'"', b"'") + first))
    np.testing.assert_array_equal(pw.load_maps(path, derive_space(path)), MAPS[:, IS_CORTEX])


def test_real_cifti_files_match_nibabel(real_data, tmp_path):
    directory = real_data / "cifti"
    space = load_space(directory / "ones.dscalar.nii")
    (atlas,) = directory.glob("*.dlabel.nii")
    labels = space.load_labels(atlas)
    np.testing.assert_array_equal(labels, nib.load(atlas).get_fdata()[0])
    assert len(space.load_label_names(atlas)) == 416
    space.save_map(labels, tmp_path / "a.dlabel.nii", is_labels=True)
    assert nib.load(tmp_path / "a.dlabel.nii").header.get_axis(1) == nib.load(
        atlas
    ).header.get_axis(1)
    (series,) = directory.glob("*.dtseries.nii")
    np.testing.assert_array_equal(load_surface_run(series)[0], nib.load(series).get_fdata())


def test_real_thickness_keeps_exactly_the_cortex(real_data):
    space = derive_space(sorted((real_data / "thickness/maps").iterdir())[:4])
    # FreeSurfer's cortex labels of fsaverage5.
    assert np.unique(space.structures, return_counts=True)[1].tolist() == [9354, 9361]
    atlas = real_data / "thickness/mesh/lh.PALS_B12_Brodmann.annot"
    labels = {name: label for label, name in space.load_label_names(atlas).items()}
    x, y, _ = space.coordinates[space.load_labels(atlas) == labels["rh.Brodmann.17"]].mean(axis=0)
    assert x > 0 and y < -70
