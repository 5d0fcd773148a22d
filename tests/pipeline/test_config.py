from ast import literal_eval

import pytest
import yaml
from helpers import ROOT, parse_test_config
from snakemake.utils import validate

from parcelwise.core.errors import InputError
from parcelwise.models.registry import MODELS
from parcelwise.pipeline.fingerprints import compute_files_fingerprint
from parcelwise.pipeline.preflight import run_preflight_checks
from parcelwise.pipeline.resources import StudySize, compute_job_resources
from parcelwise.pipeline.stages import get_design_settings, get_feature_settings, get_table_settings


def create_config(**settings):
    return {"studies": {"s": {"dataset": "demo", **settings}}}


def parse_study(**settings):
    return parse_test_config(create_config(**settings)).studies["s"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (create_config(split=3), "studies.s: unknown key 'split'. Did you mean 'splits'"),
        ({"study": {}}, "Did you mean 'studies'"),
        (create_config(models=["lineer"]), "unknown model 'lineer'. Did you mean 'linear'"),
        (
            create_config(models=[{"model": "vbk", "settings": {"n_class": 2}}]),
            "Did you mean 'n_classes'",
        ),
        (create_config(models=["fgl", "fgl"]), "two models are called 'fgl'"),
        (create_config(design="k-fold"), "Did you mean 'kfold'"),
        (create_config(test_size="0,3"), "found '0,3', but it must be a number"),
        (create_config(test_size=30), "between 0 and 1"),
        (create_config(table="t.tsv"), "exactly one of"),
        (create_config(mask="absent.nii"), "no file 'absent.nii'"),
        (create_config(mask_threshold=0), "`mask_threshold` needs a `mask` file"),
        (
            create_config() | {"trees": {"t": {"hcp": {}, "mask_threshold": 0.5}}},
            "trees.t: `mask_thr",
        ),
        (create_config(tree="hcp"), "`tree` names 'hcp'"),
        (create_config(train_fractions=[0.8]), "at most 0.7"),
        (create_config(parcel_means=10), "'fgl' needs voxels"),
        (create_config(models=["fgl3"], levels=[50]), "needs 3 levels of parcels, not 1"),
        (create_config(within="subject"), "needs another `group`"),
        *[
            ({"studies": {name: {"dataset": "demo"}}}, "becomes a directory")
            for name in ("../x", "{a}", "Logs", "a\n")
        ],
    ],
)
def test_invalid_config_is_rejected_with_a_remedy(config, message):
    with pytest.raises(InputError, match=message):
        run_preflight_checks(parse_test_config(config))


def test_sweeps_are_expanded_and_excluded_from_default_model_lists():
    models = ["linear", {"model": "fgl1", "name": "w", "sweep": {"widths": [[1], [2]]}}]
    study = parse_study(models=models, map_models=None)
    assert list(study.models) == ["linear", "w_1", "w_2"]
    assert study.models["w_2"].parameters == {"widths": [2]}
    assert study.models["w_2"].spec is MODELS["fgl1"]
    assert study.map_models == study.permutation_models == study.main_models == ["linear"]
    assert study.permute_if_exact
    assert not parse_study(permutation_models=["linear"]).permute_if_exact


def test_all_errors_are_listed_with_file_key_and_value(tmp_path):
    mask = {"urll": "x", "sha256": "0" * 64}
    with pytest.raises(InputError) as error:
        parse_test_config(
            create_config(mask=mask, splits=True, keep={"a": [None]}), [tmp_path / "c.yaml"]
        )
    assert str(error.value).splitlines() == [
        f"{tmp_path}/c.yaml is invalid:",
        "  - studies.s.mask: the key 'url' is required.",
        "  - studies.s.mask: unknown key 'urll'. Did you mean 'url'?",
        "  - studies.s.keep.a.0: found None, but it must be a string or a number.",
        "  - studies.s.splits: found True, but it must be an integer.",
    ]


def test_stage_settings_are_literals_that_ignore_how_the_config_is_written():
    transfer = {"column": "site", "train": [1], "test": ["b"]}
    studies = (
        parse_study(transfer=transfer, splits=5, group="run"),
        parse_study(group=" Run", splits=5.0, transfer=dict(reversed(transfer.items())), seed=0),
    )
    for get_settings in (get_table_settings, get_feature_settings, get_design_settings):
        first, second = (repr(get_settings(study)) for study in studies)
        assert first == second == repr(literal_eval(first))


def test_relative_path_is_resolved_against_the_config_unless_ambiguous(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/t[1].tsv").touch()
    arguments = {"studies": {2024: {"table": "t[1].tsv"}}}, [tmp_path / "sub/study.yaml"]
    assert parse_test_config(*arguments).studies["2024"].table == str(tmp_path / "sub/t[1].tsv")
    (tmp_path / "t[1].tsv").touch()
    with pytest.raises(InputError, match="is ambiguous"):
        parse_test_config(*arguments)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda path: path.name
)
def test_packaged_configs_are_valid(path):
    values = yaml.safe_load(path.read_text())
    config = parse_test_config(values, [path])
    run_preflight_checks(config)
    assert list(config.studies) == list(values["studies"])
    validate(values, ROOT / "workflow/schemas/config.schema.yaml", set_default=False)


def test_fingerprint_covers_both_files_of_an_analyze_pair(tmp_path):
    (tmp_path / "a.hdr").write_text("header")
    (tmp_path / "a.img").write_text("old")
    fingerprint = compute_files_fingerprint([str(tmp_path / "a.hdr")])
    (tmp_path / "a.img").write_text("newer")
    assert compute_files_fingerprint([str(tmp_path / "a.hdr")]) != fingerprint


def test_only_thread_invariant_models_get_several_threads():
    models = parse_study(models=["fgl", "linear", "conv", "lr", "vbk"]).models
    size = StudySize(18_070, 212_445)
    threads = [compute_job_resources("fit", size, spec, 1)["threads"] for spec in models.values()]
    assert threads == [8, 8, 1, 1, 1]


def test_model_settings_are_checked_before_any_job_and_may_have_exponents():
    entry = yaml.safe_load("{model: lr, settings: {learning_rate: 1e-3}}")
    config = parse_test_config(create_config(models=[entry]))
    run_preflight_checks(config)
    assert config.studies["s"].models["lr"].parameters["learning_rate"] == 0.001
    for model, name in [("lr", "epochs"), ("fgl1", "activation"), ("vbk", "n_classes")]:
        with pytest.raises(InputError, match=name):
            run_preflight_checks(
                parse_test_config(create_config(models=[{"model": model, "settings": {name: -1}}]))
            )
