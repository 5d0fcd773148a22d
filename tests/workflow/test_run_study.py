import pandas as pd
import pytest
from helpers import MASK, simulate_study

import parcelwise as pw


def test_a_study_of_images_in_memory_runs_with_any_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples, X = simulate_study(10, ("01", "1"), strength=0.4)
    samples["path"] = pd.Series([MASK.to_img(row) for row in X], dtype=object)
    MASK.save("roi.nii.gz")
    models = ["fgl", "svm", {"model": "sklearn.neighbors.NearestCentroid", "name": "centroid"}]
    settings = {"mask": "roi.nii.gz", "splits": 2, "permutations": 99, "positive_class": "01"}
    results = pw.run_study(samples, directory="project", models=models, **settings)
    summary = results.summary.set_index("model")
    assert list(summary["test"]) == ["refit_fixed_prior", "held_out", "held_out"]
    assert summary["p_value"]["fgl"] <= 0.05 and summary["p_value"].notna().all()
    assert (summary["forced_choice"] > 0.8).all() and set(summary["positive_class"]) == {"01"}
    assert results.report == tmp_path / "project/results/index.html" and results.report.exists()
    assert sorted(path.name for path in results.directory.glob("models/*")) == ["fgl", "svm"]
    modification_time = results.report.stat().st_mtime_ns
    pw.run_study(samples, directory="project", models=models, **settings)
    assert results.report.stat().st_mtime_ns == modification_time


def test_invalid_settings_raise_before_the_workflow_starts(tmp_path):
    with pytest.raises(pw.InputError, match="Did you mean 'splits'"):
        pw.run_study(dataset="demo", directory=tmp_path, split=3)
