import logging
import traceback

import botocore.session
import numpy as np
import pytest
from servers import AWS_CREDENTIALS, run_hcp_server

from parcelwise.core.errors import InputError
from parcelwise.datasets.sources import s3
from parcelwise.datasets.sources.hcp import reduce_hcp
from parcelwise.parcellation.resting_state import reduce_scans

RUN = "rfMRI_REST1_LR"
SUBJECTS = ["100206", "100307", "100408", "100610"]


@pytest.fixture
def scans(write_image):
    return [
        write_image(f"HCP/{subject}/MNINonLinear/Results/{RUN}/{RUN}.nii.gz", 30, seed)
        for seed, subject in enumerate(SUBJECTS)
    ]


@pytest.fixture
def s3_server(scans):
    layout = {subject: {RUN: scan} for subject, scan in zip(SUBJECTS, scans, strict=True)}
    with run_hcp_server(layout | {"100300": {}}) as s3_server:
        yield s3_server


@pytest.fixture
def temp_directory(tmp_path):
    return tmp_path / "temp"


@pytest.fixture
def reduce_bucket(s3_server, mask_img, temp_directory):
    return lambda **settings: reduce_hcp(
        mask_img, temp_directory, **{**s3_server.settings, "attempts": 1, **settings}
    )


@pytest.fixture
def unset_credentials(s3_server, monkeypatch):
    for name in AWS_CREDENTIALS:
        monkeypatch.delenv(name)
    yield
    # Before the server restores the environment.
    monkeypatch.undo()


def test_s3_reduction_matches_local_with_bounded_disk_usage(
    s3_server, reduce_bucket, scans, mask_img, temp_directory
):
    (temp_directory / "hcp-scans").mkdir(parents=True)
    (temp_directory / "hcp-scans" / "9.nii.gz").write_text("left by a killed run")
    file_counts = []
    s3_server.intercept = lambda method, path: (
        file_counts.append(len(list(temp_directory.glob("*/*")))) if method == "HEAD" else None
    )
    components, summary = reduce_bucket()
    np.testing.assert_array_equal(components, reduce_scans(scans, mask_img))
    absent = [{"subject": "100300", "run": RUN}]
    assert summary == {"n_subjects": 4, "n_scans": 4, "n_absent": 1, "absent": absent}
    assert max(file_counts) <= 1, "at most one scan is on disk when the next download starts"
    assert not (temp_directory / "hcp-scans").exists()


def test_local_directory_is_read_in_place(scans, mask_img, tmp_path, temp_directory):
    components, summary = reduce_hcp(
        mask_img, temp_directory, folder=tmp_path / "HCP", runs=[RUN, "other"], n_subjects=3
    )
    np.testing.assert_array_equal(components, reduce_scans(scans[:3], mask_img))
    assert (summary["n_scans"], summary["n_absent"]) == (3, 3)
    with pytest.raises(InputError, match=r"Cannot read .*missing"):
        reduce_hcp(mask_img, temp_directory, folder=tmp_path / "missing")


def test_custom_layout_with_special_characters(s3_server, reduce_bucket, scans):
    for subject in ("a {run} é", "b+&", "c"):
        s3_server.put_object(f"flat/sub-{subject}_rest.nii.gz", scans[0].read_bytes())
    s3_server.put_object("flat/README", b"")
    _, summary = reduce_bucket(prefix="", pattern="flat/sub-{subject}_{run}.nii.gz", runs=["rest"])
    assert (summary["n_scans"], summary["n_absent"]) == (3, 0)


def test_a_failed_run_resumes_without_downloading_again(
    s3_server, reduce_bucket, scans, mask_img, tmp_path
):
    s3_server.intercept = lambda _, path: (500, "InternalError") if SUBJECTS[2] in path else None
    with pytest.raises(InputError, match=f"{SUBJECTS[2]}.*HTTP 500"):
        reduce_bucket(checkpoint=tmp_path / "state")
    s3_server.intercept = None
    s3_server.requests.clear()
    components, _ = reduce_bucket(checkpoint=tmp_path / "state")
    assert [path.split("/")[3] for path in s3_server.downloads] == SUBJECTS[2:]
    np.testing.assert_array_equal(components, reduce_scans(scans, mask_img))
    s3_server.requests.clear()
    np.testing.assert_array_equal(reduce_bucket(checkpoint=tmp_path / "state")[0], components)
    assert not s3_server.downloads


def test_transient_server_error_is_retried(s3_server, reduce_bucket):
    errors = [(503, "SlowDown")]
    s3_server.intercept = lambda method, _: errors.pop() if errors and method == "HEAD" else None
    assert reduce_bucket(attempts=2, n_subjects=1)[1]["n_scans"] == 1
    assert not errors


def test_error_names_key_of_corrupt_object(s3_server, reduce_bucket, scans, temp_directory):
    key = f"HCP_1200/{SUBJECTS[0]}/MNINonLinear/Results/{RUN}/{RUN}.nii.gz"
    s3_server.put_object(key, scans[0].read_bytes()[:5000])
    with pytest.raises(InputError, match=f"s3://{s3_server.bucket}/{key} is .*corrupt"):
        reduce_bucket()
    assert not (temp_directory / "hcp-scans").exists()
    s3_server.intercept = lambda method, _: (
        s3_server.put_object(key, b"short") if method == "HEAD" else None
    )
    with pytest.raises(InputError, match="5 bytes instead of 5,000"):
        reduce_bucket()


@pytest.mark.parametrize(
    ("rejected_method", "code"),
    [("GET", "InvalidAccessKeyId"), ("GET", "AccessDenied"), ("HEAD", "403")],
)
def test_authentication_error_does_not_leak_credentials(
    s3_server, reduce_bucket, caplog, capsys, rejected_method, code
):
    caplog.set_level(logging.NOTSET, "botocore")
    caplog.set_level(logging.DEBUG)
    s3_server.intercept = lambda method, _: (403, code) if method == rejected_method else None
    with pytest.raises(InputError, match=rf"\({code}\).*HCP issues separate") as error_info:
        reduce_bucket()
    output = "".join(
        [*traceback.format_exception(error_info.value), caplog.text, *capsys.readouterr()]
    )
    assert not any(key in output for key in AWS_CREDENTIALS.values())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prefix": "HCP_900"}, "Found no scan .* 0 subjects"),
        ({"runs": ["REST9"]}, "Found no scan .* 5 subjects"),
        ({"bucket": "another"}, "no such bucket"),
        ({"pattern": "{sub}/a.nii"}, "needs {subject}"),
        ({"profile": "absent"}, "no keys .* profile 'absent'"),
    ],
)
def test_invalid_settings_raise_input_error(reduce_bucket, settings, message):
    with pytest.raises(InputError, match=message):
        reduce_bucket(**settings)


def test_credentials_resolve_only_from_environment_and_files(s3_server):
    resolver = s3._make_key_resolver(botocore.session.Session(), None)
    methods = [provider.METHOD for provider in resolver.providers]
    assert methods == ["env", "shared-credentials-file", "config-file"]


def test_missing_credentials_error_includes_instructions(
    s3_server, reduce_bucket, unset_credentials, monkeypatch
):
    with pytest.raises(InputError, match=r"Found no keys.*Register at"):
        reduce_bucket()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "half")
    with pytest.raises(InputError, match="incomplete"):
        reduce_bucket()
    assert not s3_server.requests


def test_credentials_are_read_from_profile(reduce_bucket, unset_credentials, monkeypatch, tmp_path):
    file = tmp_path / "credentials"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    file.write_text("[hcp]\naws_access_key_id = id\naws_secret_access_key = secret\n")
    assert reduce_bucket(profile="hcp", n_subjects=1)[1]["n_scans"] == 1
    file.write_text(AWS_CREDENTIALS["AWS_SECRET_ACCESS_KEY"])
    with pytest.raises(InputError, match="malformed") as error_info:
        reduce_bucket()
    assert AWS_CREDENTIALS["AWS_SECRET_ACCESS_KEY"] not in "".join(
        traceback.format_exception(error_info.value)
    )
