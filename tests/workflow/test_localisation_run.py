import numpy as np
from helpers import (
    MASK,
    get_signal_region,
    parse_jobs,
    run_workflow,
    simulate_study,
    write_config,
    write_study,
)

from parcelwise.core.tsv import read_tsv


def test_a_searchlight_and_an_atlas_reach_the_report(tmp_path):
    write_study(tmp_path, *simulate_study(12, ("a", "b"), strength=1.5))
    labels = sum((index + 1) * get_signal_region(index) for index in range(4))
    MASK.save_map(labels.astype(np.int16), tmp_path / "atlas.nii.gz")
    (tmp_path / "atlas.csv").write_text("index,name\n1,<one>\n2,two\n3,three\n4,four\n")
    study = {"table": "samples.tsv", "models": ["linear"], "splits": 3, "permutations": 39}
    # No p-value of 5 permutations is significant.
    study |= {"searchlight": {"radius": 3, "permutations": 5}, "regions": "atlas.nii.gz"}
    write_config(tmp_path, {"s": study})
    run_workflow(tmp_path)
    regions = read_tsv(tmp_path / "results/s/regions.tsv")
    assert set(regions.query("p_fwe <= 0.05")["name"]) == {"<one>", "two"}
    page = (tmp_path / "results/index.html").read_text()
    for text in ("&lt;one&gt;", "2 regions survive", "Nothing survives", "within 3 mm of each"):
        assert text in page
    assert "pattern_p_fwe" in set(read_tsv(tmp_path / "results/s/maps/linear/maps.tsv")["kind"])

    write_config(tmp_path, {"s": study | {"regions": None, "inference": {"alpha": 0.2}}})
    jobs = parse_jobs(run_workflow(tmp_path, "searchlight"))
    assert {rule for rule, _ in jobs} == {"write_searchlight", "searchlight"}
    assert len(read_tsv(tmp_path / "results/s/searchlight/clusters.tsv"))
    assert not list(tmp_path.glob("results/s/regions*"))

    write_config(tmp_path, {"s": study | {"searchlight": {"radius": 3, "permutations": 0}}})
    run_workflow(tmp_path)
    assert "Not tested" in (tmp_path / "results/index.html").read_text()
    assert not (tmp_path / "results/s/searchlight/clusters.tsv").exists()
