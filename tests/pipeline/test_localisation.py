import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import MASK, create_design, get_signal_region, parse_test_config, simulate_study
from null_maps import CASES, run_study
from surface_helpers import create_brain_models, write_cifti, write_mesh

from parcelwise.core.errors import InputError
from parcelwise.core.tsv import read_tsv
from parcelwise.datasets.dataset import Dataset
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.pipeline import fingerprints
from parcelwise.pipeline.localisation.patterns import PatternTest, save_pattern_nulls
from parcelwise.pipeline.localisation.plan import LocalisationPlan
from parcelwise.pipeline.localisation.regions import define_regions, score_regions, write_regions
from parcelwise.pipeline.localisation.scoring import LocalScorer
from parcelwise.pipeline.localisation.searchlight import write_searchlight
from parcelwise.pipeline.localisation.settings import AtlasFiles, RegionSettings, ScoringSettings
from parcelwise.pipeline.localisation.study import StudyData
from parcelwise.pipeline.model_entries import list_estimator_modules
from parcelwise.spaces.factory import derive_space
from parcelwise.spaces.units import UnitSpaces
from parcelwise.spaces.volume.space import load_mask
from parcelwise.stats.spatial.corrections import Correction

SETTINGS = ScoringSettings("ridge", {}, 2, 39)
# The classes differ in the regions 1 and 2 of this atlas.
LABELS = sum((index + 1) * get_signal_region(index) for index in range(4)).astype(np.int16)
SUBJECTS = ["000", "001", "002"]


def create_study(within=False, is_native=False):
    """With ``within``, the last subject's maps are noise."""
    samples, X = simulate_study(3 if within else 12, ("a", "b"), 10 if within else 1, 1.5)
    if within:
        X[-20:] = np.random.default_rng(1).standard_normal(X[-20:].shape)
    spaces = UnitSpaces.from_space(MASK)
    if is_native:
        affines = (MASK.grid.affine + np.pad([[3 * i]], [(0, 3), (3, 0)]) for i in range(3))
        masks = [load_mask(nib.Nifti1Image(MASK.voxels.astype("u1"), a)) for a in affines]
        spaces = UnitSpaces(dict(zip(SUBJECTS, masks, strict=True)), "subject")
    design = create_design("kfold", *(("run", "subject") if within else ()), k=2)
    return StudyData(Preprocessor(Dataset(samples, X, spaces)), design)


def run_searchlight(study, directory, part_count=1, correction=Correction(), settings=SETTINGS):  # noqa: B008
    parts = [directory / f"part{index}" for index in range(part_count)]
    for index, part in enumerate(parts):
        part.mkdir(parents=True)
        LocalScorer(study, settings, part).score_searchlight(3, index, part_count)
    write_searchlight(study, parts, correction, None, directory)


def run_regions(study, directory, settings):
    sets = define_regions(study, settings)
    score_regions(LocalScorer(study, SETTINGS, directory), sets)
    write_regions(study, sets, directory, Correction(), None, directory / "regions")
    return read_tsv(directory / "regions.tsv")


def test_a_searchlight_finds_the_signal_however_it_is_split(tmp_path):
    settings = ScoringSettings("ridge", {}, 2, 39, stores_maps=True)
    for count in (1, 3):
        run_searchlight(create_study(), tmp_path / str(count), count, Correction("tfce"), settings)
    whole, split = (nib.load(tmp_path / f"{n}/p_fwe.nii.gz").get_fdata() for n in (1, 3))
    np.testing.assert_array_equal(whole, split)
    assert (whole[~MASK.voxels] == 1).all()
    is_significant = whole[MASK.voxels] <= np.float32(0.05)
    assert is_significant[LABELS <= 2].mean() > 0.9
    assert not is_significant[MASK.indices[1] > 6].any()


def test_an_untested_searchlight_has_no_cluster_tables(tmp_path):
    run_searchlight(create_study(within=True), tmp_path, settings=ScoringSettings("gnb", {}, 2, 0))
    assert {path.name for path in tmp_path.glob("*.tsv")} == {"inference.tsv", "maps.tsv"}


def test_the_group_has_the_mean_score_and_the_prevalence_of_its_subjects(tmp_path):
    run_searchlight(create_study(within=True), tmp_path)
    scores = [MASK.load_map(tmp_path / name / "score.nii.gz") for name in ["", *SUBJECTS]]
    np.testing.assert_allclose(scores[0], np.mean(scores[1:], axis=0), atol=1e-6)
    prevalence = MASK.load_map(tmp_path / "prevalence.nii.gz")
    assert np.median(prevalence[LABELS <= 2]) == pytest.approx((2 / 3 - 0.05) / 0.95)
    assert np.median(prevalence[LABELS > 2]) == 0
    assert (read_tsv(tmp_path / "clusters.tsv")["y"] <= 0).all()
    assert set(read_tsv(tmp_path / "unit_clusters.tsv")["unit"]) <= set(SUBJECTS[:2])


def test_native_spaces_have_group_results_only_for_corresponding_regions(tmp_path):
    study = create_study(within=True, is_native=True)
    run_searchlight(study, tmp_path)
    assert list(read_tsv(tmp_path / "maps.tsv")["unit"].unique()) == SUBJECTS
    table = run_regions(study, tmp_path, RegionSettings(None, [2, 4]))
    assert table.groupby("unit").size().to_dict() == dict.fromkeys(SUBJECTS, 6)
    for unit in SUBJECTS:
        study.load_space(unit).save_map(LABELS, tmp_path / f"{unit}.nii.gz")
    with pytest.raises(InputError, match="different native space"):
        define_regions(study, RegionSettings(AtlasFiles(f"{tmp_path}/000.nii.gz", None)))
    atlas = AtlasFiles(f"{tmp_path}/{{subject}}.nii.gz", None)
    table = run_regions(study, tmp_path, RegionSettings(atlas))
    assert set(table.query("p_fwe <= 0.05")["region"]) == {1, 2}
    assert (table["n_features"] == 96).all()
    assert (table["prevalence_low"][:2] > 0).all()


def test_a_tree_is_corrected_over_all_of_its_levels(tmp_path):
    table = run_regions(create_study(), tmp_path, RegionSettings(None, [2, 20]))
    assert table.groupby("level")["n_features"].agg(["size", "sum"]).values.tolist() == [
        [2, MASK.n_features],
        [20, MASK.n_features],
    ]
    assert table["p_fwe"].is_monotonic_increasing
    labels = MASK.load_labels(tmp_path / "regions/level20_labels.nii.gz")
    expected = table.query("level == 20").set_index("region")["score"][labels]
    np.testing.assert_allclose(
        MASK.load_map(tmp_path / "regions/level20_score.nii.gz"), expected, atol=1e-6
    )


def test_cifti_results_cover_cortex_and_subcortex(tmp_path):
    axis = create_brain_models(has_subcortex=True)
    path = write_cifti(tmp_path / "map.dscalar.nii", np.ones(len(axis)), axis)
    space = derive_space([path], write_mesh(tmp_path))
    samples, _ = simulate_study(12, ("a", "b"))
    X = np.random.default_rng(0).standard_normal((len(samples), space.n_features), np.float32)
    X += 4 * np.outer(samples["label"] == "a", space.structures == "THALAMUS_LEFT")
    study = StudyData(Preprocessor(Dataset.from_space(samples, X, space)), create_design())
    run_searchlight(study, tmp_path)
    assert read_tsv(tmp_path / "clusters.tsv")["structure"][0] == "THALAMUS_LEFT"
    assert nib.load(tmp_path / "p_fwe.dscalar.nii").shape == (1, len(axis))
    names, labels = np.unique(space.structures, return_inverse=True)
    colours = {index: (name, (0, 0, 0, 1)) for index, name in enumerate(["???", *names])}
    label_axis = nib.cifti2.LabelAxis(["atlas"], [colours])
    atlas = write_cifti(tmp_path / "atlas.dlabel.nii", labels + 1, axis, label_axis)
    table = run_regions(study, tmp_path, RegionSettings(AtlasFiles(str(atlas), None)))
    assert table.query("p_fwe <= 0.05")["name"].tolist() == ["THALAMUS_LEFT"]


def test_a_scikit_learn_estimator_without_permutations_gives_only_scores(tmp_path):
    settings = ScoringSettings("sklearn.neighbors.NearestCentroid", {}, 2, 0)
    study = create_study()
    sets = define_regions(study, RegionSettings(None, [2]))
    score_regions(LocalScorer(study, settings, tmp_path), sets)
    write_regions(study, sets, tmp_path, Correction("tfce"), None, tmp_path / "regions")
    table = read_tsv(tmp_path / "regions.tsv")
    assert (table["score"].max(), table.filter(regex="^p_").shape[1]) == (1, 0)


def test_patterns_are_significant_only_where_there_is_signal(tmp_path):
    study = create_study(within=True)
    save_pattern_nulls(study, 39, False, tmp_path)
    test = PatternTest(study, ["a", "b"], tmp_path, Correction())
    first, second = test.compute_p_maps("")["p_fwe"] <= 0.05
    assert (first == second).all()
    assert first[LABELS <= 2].mean() > 0.1
    assert not first[LABELS > 2].any()
    assert test.compute_p_maps("002")["p_fwe"].min() > 0.05
    test.write_tables(39, tmp_path)
    clusters = read_tsv(tmp_path / "clusters.tsv")
    assert ((clusters["score"] > 0) == (clusters["x"] <= 0)).all()


def test_null_studies_rarely_have_a_significant_location():
    """A reduced version of benchmarks/null_maps.py."""
    results = pd.DataFrame(run_study(case, 0, seed) for seed, case in enumerate([*CASES] * 3))
    assert results.sum().max() <= 4
    assert all(run_study("Hold-out", 4, 0).values())


def create_plan(samples=None, **settings):
    study = parse_test_config({"studies": {"s": {"dataset": "demo", **settings}}}).studies["s"]
    return LocalisationPlan(study, samples)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"searchlight": 8}, {"part", "searchlight"}),
        ({"inference": {"alpha": 0.01}}, {"searchlight", "regions", "patterns"}),
        ({"inference": "fdr"}, {"searchlight", "regions", "patterns"}),
        ({"inference": "tfce"}, {"part", "searchlight", "regions", "patterns"}),
        ({"levels": [4]}, {"regions"}),
        ({"splits": 3}, {"part", "searchlight", "regions"}),
        ({"seed": 1}, {"part", "searchlight", "regions", "patterns"}),
        ({"models": ["linear"]}, set()),
    ],
)
def test_a_change_invalidates_only_what_depends_on_it(change, expected):
    def compute_fingerprints(**settings):
        plan = create_plan(**{"searchlight": True, "regions": "tree"} | settings)
        outputs = {key: plan.outputs[key] for key in ("searchlight", "regions")}
        part = plan.outputs["permutations/searchlight/1-of-1"]
        return outputs | {"part": part, "patterns": plan.patterns_fingerprint}

    before, after = compute_fingerprints(), compute_fingerprints(**change)
    assert {key for key in before if before[key] != after[key]} == expected


@pytest.mark.parametrize("is_nested", [False, True])
def test_editing_an_estimators_module_invalidates_its_scores(tmp_path, monkeypatch, is_nested):
    (tmp_path / "custom_exports.py").write_text("from custom_estimator import Custom")
    monkeypatch.syspath_prepend(tmp_path)
    path, settings = "custom_exports.Custom", {}
    if is_nested:
        path, settings = "sklearn.pipeline.Pipeline", {"steps": [["last", {"model": path}]]}
    section, outputs = {"estimator": path, "settings": settings}, []
    for limit in (1, 1, 2):
        source = f"from sklearn.svm import SVC\nclass Custom(SVC): limit = {limit}"
        (tmp_path / "custom_estimator.py").write_text(source)
        fingerprints._parse_module.cache_clear()
        plan = create_plan(
            searchlight=section,
            regions=section | {"atlas": "tree"},
            models=[{"model": path, "settings": settings, "name": "custom"}],
        )
        outputs.append(set(plan.outputs.values()))
    modules = list_estimator_modules(plan.study.models["custom"].fit_settings)
    del sys.modules["custom_estimator"], sys.modules["custom_exports"]
    assert outputs[0] == outputs[1] and outputs[1].isdisjoint(outputs[2])
    assert "custom_estimator" in modules


def test_an_estimator_that_the_package_exports_has_a_fingerprint():
    paths = "parcelwise.LinearClassifier", "parcelwise.SVMClassifier"
    first, second = (create_plan(searchlight={"estimator": path}).outputs for path in paths)
    assert first["searchlight"] != second["searchlight"]


def test_editing_the_names_beside_an_atlas_invalidates_the_regions(tmp_path):
    MASK.save_map(LABELS, tmp_path / "atlas.nii.gz")
    fingerprints = set()
    for name in "ab":
        (tmp_path / "atlas.csv").write_text(f"index,name\n1,{name}\n")
        fingerprints.add(create_plan(regions=str(tmp_path / "atlas.nii.gz")).outputs["regions"])
    assert len(fingerprints) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"searchlight": 0}, "radius in millimetres"),
        ({"searchlight": {"estimator": "rigde"}}, "Did you mean 'ridge'"),
        ({"searchlight": {"settings": {"alpha": 1}}}, "takes no `settings`"),
        ({"searchlight": {"estimator": "lda"}}, "cannot predict a `target`"),
        ({"searchlight": {"estimator": "sklearn.svm.SVC"}}, "cannot predict a `target`"),
        ({"searchlight": {"estimator": "sklearn.svm.SVR", "settings": {"c": 1}}}, "'c'"),
        ({"searchlight": {"estimator": "sklearn.svm.Missing"}}, "Give the import path"),
        ({"regions": "missing.nii.gz"}, "there is no file"),
        ({"inference": {"alpha": 5}}, "at most 0.5"),
    ],
)
def test_invalid_settings_are_rejected_before_any_job(settings, message):
    with pytest.raises(InputError, match=message):
        create_plan(pd.DataFrame({"target": [1.0]}), **settings).check_settings()
