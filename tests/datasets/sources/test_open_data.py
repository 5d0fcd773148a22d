"""Runs nilearn's real fetchers with a mock HTTP transport."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import requests
from nilearn import datasets
from nilearn.datasets.func import CONTRAST_NAME_WRAPPER

from parcelwise.core.errors import InputError
from parcelwise.datasets.sources.open_data import LOCALIZER_CONTRASTS, fetch_rest, fetch_study


@pytest.fixture(autouse=True)
def responses(monkeypatch):
    """Map a URL substring to the response body or error status, or to a list of successive ones."""
    bodies = {}

    def send_request(_session, request, **_):
        content = next((bodies[part] for part in bodies if part in request.url), None)
        content = content.pop(0) if isinstance(content, list) else content
        if content is None:
            raise requests.ConnectionError(request.url)
        response = requests.Response()
        status, content = (content, b"") if isinstance(content, int) else (200, content)
        response.status_code, response.raw, response.url = status, io.BytesIO(content), request.url
        return response

    monkeypatch.setattr(requests.Session, "send", send_request)
    return bodies


def make_tar_archive(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def serve_localizer(responses, image, omitted=None):
    index = {
        "/localizer/participants.tsv": "/people",
        "/localizer/phenotype/behavioural.tsv": "/people",
    }
    for subject in ("S01", "S02"):
        for label, contrast in LOCALIZER_CONTRASTS.items():
            name = CONTRAST_NAME_WRAPPER[contrast].title().replace(" ", "")
            file = f"sub-{subject}/sub-{subject}_task-localizer_acq-{name}_cmaps.nii.gz"
            if (subject, label) != omitted:
                index[f"/localizer/derivatives/spm_1st_level/{file}"] = "/map"
    responses["hwbm2"] = json.dumps(index).encode()
    responses["/people/"] = b"participant_id\nS01\nS02\n"
    responses["/map/"] = image.read_bytes()


def test_localizer_labels_match_their_files(responses, write_image, tmp_path):
    serve_localizer(responses, write_image("map.nii.gz"))
    table = fetch_study("localizer", tmp_path, 2)
    assert table["subject"].tolist() == ["S01"] * 17 + ["S02"] * 17
    for path, subject, label in table.itertuples(index=False):
        assert path.lower().endswith(f"{subject.lower()}/cmaps_{label.replace('_', '')}.nii.gz")
    responses.clear()
    assert fetch_study("localizer", tmp_path, 2, attempts=1).equals(table)


@pytest.mark.parametrize("status", [403, 503])
def test_attempts_are_counted_per_request(responses, write_image, tmp_path, status):
    serve_localizer(responses, write_image("map.nii.gz"))
    image = responses["/map/"]
    responses["/map/"] = [image, status] * 34
    assert len(fetch_study("localizer", tmp_path / "flaky", 2, attempts=2, backoff=0)) == 34
    responses["/map/"] = [image, status, status, image]
    with pytest.raises(InputError, match=f"HTTP {status}"):
        fetch_study("localizer", tmp_path / "down", 2, attempts=2, backoff=0)
    assert responses["/map/"] == [image]


def test_error_names_map_missing_from_nilearn_index(responses, write_image, tmp_path):
    serve_localizer(responses, write_image("map.nii.gz"), omitted=("S02", "visual_sentences"))
    with pytest.raises(InputError, match="S02: visual_sentences"):
        fetch_study("localizer", tmp_path, 2)


def test_gambles_match_nilearn_gains_and_replace_corrupt_files(
    responses, write_image, tmp_path, corrupt_file
):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for number in (1, 2):
            archive.write(write_image("z.nii.gz", 48, number), f"zmaps/sub00{number}_zmaps.nii.gz")
    responses["jimura"] = [None, stream.getvalue(), stream.getvalue()]
    table = fetch_study("mixed_gambles", tmp_path, 2, backoff=0)
    gains = datasets.fetch_mixed_gambles(2, data_dir=tmp_path).gain["gain"]
    np.testing.assert_array_equal(table["target"], gains)
    assert table.groupby(["subject", "run"])["target"].nunique().tolist() == [8] * 12
    assert nib.load(table["path"][0]).get_fdata().mean() > 900

    path = Path(table["path"][0])
    original = path.read_bytes()
    corrupt_file(path)
    assert fetch_study("mixed_gambles", tmp_path, 2, backoff=0).equals(table)
    assert path.read_bytes() == original


def test_haxby_needs_a_label_for_each_volume(responses, write_image, tmp_path):
    masks = ["4_vt", "8b_face_vt", "8b_house_vt", "8_face_vt", "8_house_vt"]
    members = {f"subj2/mask{name}.nii.gz": b"x" for name in masks} | {
        "subj2/anat.nii.gz": b"x",
        "subj2/bold.nii.gz": write_image("bold.nii.gz", 3).read_bytes(),
        "subj2/labels.txt": b"labels chunks\nrest 0\nface 0\nhouse 1\n",
    }
    responses |= {"mask.nii.gz": b"x", "MD5SUMS": b"0  other\n", "subj2": make_tar_archive(members)}
    table = fetch_study("haxby", tmp_path)
    assert table.iloc[2, 1:].tolist() == ["subj2", "house", 2, "1"]
    (tmp_path / "haxby2001/subj2/labels.txt").write_text("labels chunks\nrest 0\n")
    with pytest.raises(InputError, match=r"there are 1 labels.*delete .*haxby2001"):
        fetch_study("haxby", tmp_path)


def test_adhd_scans_are_downloaded(responses, write_image, tmp_path):
    scan = write_image("scan.nii.gz", 3).read_bytes()
    responses["metadata"] = make_tar_archive(
        {"ADHD200_40subs_motion_parameters_and_phenotypics.csv": b"Subject\n1"}
    )
    responses["adhd40_0010042"] = make_tar_archive(
        {
            "data/0010042/0010042_rest_tshift_RPI_voreg_mni.nii.gz": scan,
            "data/0010042/0010042_regressors.csv": b"x",
        }
    )
    assert [path.read_bytes() for path in fetch_rest("adhd", tmp_path, 1)] == [scan]
    with pytest.raises(InputError, match="could not be reached"):
        fetch_rest("adhd", tmp_path, 2, backoff=0)


@pytest.mark.filterwarnings("ignore:Wrong value for n_subjects")
def test_fewer_development_scans_than_requested_raise_input_error(responses, write_image, tmp_path):
    responses["yr3av"] = (
        b"participant_id\tAge\tAgeGroup\tChild_Adult\tGender\tHandedness\n"
        b"sub-pixar001\t4\t4yo\tchild\tM\tR\nsub-pixar123\t27\tAdult\tadult\tF\tR\n"
    )
    responses["osf.io/download"] = write_image("scan.nii.gz", 3).read_bytes()
    assert len(set(fetch_rest("development_fmri", tmp_path, 2))) == 2
    with pytest.raises(InputError, match="only 2 of 155"):
        fetch_rest("development_fmri", tmp_path)


def test_invalid_settings_raise_input_error(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'localizer'"):
        fetch_study("localiser", tmp_path)
    with pytest.raises(InputError, match="Use 1 to 40"):
        fetch_rest("adhd", tmp_path, 41)
