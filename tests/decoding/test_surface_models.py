import helpers
import numpy as np
import pandas as pd
import pytest
from surface_helpers import simulate_maps, write_maps, write_mesh

import parcelwise as pw
from parcelwise.decoding.folds import save_models
from parcelwise.decoding.input_validation import measure_mask_overlaps
from parcelwise.spaces.factory import derive_space, to_path_list


def test_gifti_and_cifti_give_the_same_saved_model_and_predictions(tmp_path, monkeypatch):
    samples, _ = helpers.simulate_study(12, ("a", "b"))
    maps = simulate_maps(len(samples) + 8)
    maps[::2, 500:560] += 1
    mesh, tables = write_mesh(tmp_path), []
    new_files = [write_maps(tmp_path, "new", maps[-8:], name) for name in ("gifti", "cifti")]
    for file_format in ("gifti", "cifti"):
        paths = write_maps(tmp_path, "train", maps[:-8], file_format)
        # `create_fits` takes its space from there.
        monkeypatch.setattr(helpers, "MASK", space := derive_space(paths, mesh))
        X, directory = pw.load_maps(paths, space), tmp_path / file_format
        fits = helpers.create_fits(samples, X, "fgl", helpers.create_design(), "all", directory)
        save_models(iter(fits), "fgl", directory / "model", directory / "fit")
        tables += [
            pw.predict(directory / "model", files).drop(columns="path") for files in new_files
        ]
    assert tables[0]["predicted"].tolist() == ["a", "b"] * 4
    assert np.ptp(tables[0]["probability_a"]) > 0
    for table in tables[1:]:
        pd.testing.assert_frame_equal(table, tables[0], check_exact=True)


@pytest.mark.parametrize("has_mesh", [False, True])
@pytest.mark.parametrize("file_format", ["gifti", "cifti", "mgz"])
def test_mask_overlap_is_measured_on_surfaces(tmp_path, file_format, has_mesh):
    mask, lesion = np.zeros((2, 800))
    mask[100:200] = mask[500:600] = lesion[190:230] = 1
    mesh = write_mesh(tmp_path) if has_mesh else None
    space = derive_space(write_maps(tmp_path, "mask", mask, file_format), mesh)
    sources = to_path_list(write_maps(tmp_path, "new", lesion, file_format))
    samples = pd.DataFrame({"path": "new", "source_file": sources, "source_row": "Map 1"})
    assert measure_mask_overlaps(samples, space).tolist() == [0.25]
