import pytest
from helpers import MASK, parse_test_config, simulate_study, write_study

from parcelwise.core.errors import InputError
from parcelwise.models.registry import MODELS
from parcelwise.pipeline.jobs.limits import SizeLimits
from parcelwise.pipeline.preflight import run_preflight_checks
from parcelwise.spaces.factory import create_line_space
from parcelwise.spaces.units import UnitSpaces


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": ["ard"]}, "'ard' cannot predict a `label`"),
        ({"table": "results/s/samples.tsv"}, "samples.tsv is an input, but .* results/s"),
        ({"mask": "results/s/mask.nii.gz"}, "mask.nii.gz is an input, but .* results/s"),
    ],
)
def test_a_study_that_cannot_run_safely_is_rejected(tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    for directory in ("results/other", "results/s"):
        write_study(tmp_path / directory, *simulate_study(4))
    MASK.save("results/s/mask.nii.gz")
    study = {"table": "results/other/samples.tsv"}
    run_preflight_checks(parse_test_config({"studies": {"s": study}}))
    with pytest.raises(InputError, match=message):
        run_preflight_checks(parse_test_config({"studies": {"s": study | settings}}))


def test_a_model_that_exceeds_the_memory_limit_is_rejected():
    samples, spaces = simulate_study(4)[0], UnitSpaces.from_space(create_line_space(200_000))
    SizeLimits([], None, 400, [MODELS["ard"]], 16, False).check_study(samples, spaces)
    with pytest.raises(InputError, match=r"'ard' needs about .* `parcel_means`"):
        SizeLimits([], None, None, [MODELS["ard"]], 16, False).check_study(samples, spaces)
