"""A user's scans and label images as the source of parcels."""

import nibabel as nib
import numpy as np
import pandas as pd


def test_local_scans_and_label_images_that_are_not_nested(
    run_command, images, local_study, tmp_path
):
    for name in ("rest-1", "rest-2"):
        images.write_scan(name)
    x, y, _ = np.indices(images.is_inside.shape)
    # Every slab crosses both halves. The coarser image comes first, and its labels have gaps.
    halves, slabs = (
        images.save_image("halves", 10 + 10 * (x > 4)),
        images.save_image("slabs", 1 + y // 3),
    )
    study = local_study | {"models": [{"model": "fgl2", "settings": {"learning_rate": 0.01}}]}
    config = {
        "trees": {
            "rest": {"scans": [f"{images.directory}/rest-*.nii.gz"], "mask": str(images.mask)},
            "atlas": {"labels": [str(halves), str(slabs)]},
        },
        "studies": {
            "scans": study | {"tree": "rest", "levels": [16, 2]},
            "labels": study | {"tree": "atlas"},
        },
    }
    run_command(tmp_path, config, "predictions", "--cores", 2)

    def load_parcels(path):
        return nib.load(tmp_path / "results" / path).get_fdata()[images.is_inside]

    def is_same_partition(first, second):
        return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])

    assert is_same_partition(
        load_parcels("scans/parcellation/level2_2.nii.gz"), x[images.is_inside] > 4
    )
    assert is_same_partition(
        load_parcels("labels/parcellation/level1_4.nii.gz"), y[images.is_inside] // 3
    )
    assert is_same_partition(
        load_parcels("labels/parcellation/level2_2.nii.gz"), x[images.is_inside] > 4
    )
    for name in config["studies"]:
        predictions = pd.read_csv(tmp_path / f"results/{name}/predictions.tsv", sep="\t")
        assert (predictions["predicted"] == predictions["label"]).mean() > 0.8
