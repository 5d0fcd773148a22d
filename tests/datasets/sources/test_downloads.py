import hashlib
import time

import pytest
from servers import ALWAYS, run_neurovault_server

from parcelwise.core.errors import InputError
from parcelwise.datasets.sources.downloads import fetch_file

CONTENT = b"a mask" * 1000
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(tmp_path):
    (tmp_path / "original").write_bytes(CONTENT)
    with run_neurovault_server(files={"mask": tmp_path / "original"}) as server:
        yield server


@pytest.mark.parametrize("failure", [502, 429, "truncate", b"<html>Log in</html>", b""])
def test_transient_failure_is_retried(server, tmp_path, failure):
    server.fail_file("/mask", failure)
    assert (
        fetch_file(f"{server.url}/mask", tmp_path / "a", SHA256, backoff=0).read_bytes() == CONTENT
    )
    assert len(server.requests) == 2


def test_only_corrupt_cached_file_is_downloaded_again(server, tmp_path, corrupt_file):
    for _ in range(2):
        path = fetch_file(f"{server.url}/mask", tmp_path / "a", SHA256)
    assert len(server.requests) == 1
    corrupt_file(path)
    assert fetch_file(f"{server.url}/mask", path, SHA256).read_bytes() == CONTENT


def test_retries_are_bounded_and_back_off(server, tmp_path, monkeypatch):
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    server.fail_file("/mask", 503, ALWAYS)
    with pytest.raises(InputError, match="HTTP 503"):
        fetch_file(f"{server.url}/mask", tmp_path / "a")
    assert delays == [2, 4, 8, 16, 32]
    assert len(server.requests) == 6


def test_a_wrong_checksum_leaves_no_file(server, tmp_path):
    with pytest.raises(InputError, match=f"SHA-256 {SHA256}"):
        fetch_file(f"{server.url}/mask", tmp_path / "cache" / "a", "0" * 64, backoff=0)
    assert not list((tmp_path / "cache").iterdir())


def test_messages_redact_passwords_and_tokens(server, tmp_path):
    url = server.url.replace("//", "//me:hunter2@") + "/absent?token=hunter2"
    with pytest.raises(InputError, match=r"/absent: .*HTTP 404") as error_info:
        fetch_file(url, tmp_path / "a")
    assert "hunter2" not in str(error_info.value)
    assert len(server.requests) == 1


def test_error_names_unwritable_directory(server, tmp_path):
    with pytest.raises(InputError, match=r"Cannot store downloads in .*original"):
        fetch_file(f"{server.url}/mask", tmp_path / "original" / "a")


@pytest.mark.parametrize("url", ["mask.nii.gz", "file:///mask", "http://[", "http://127.0.0.1:x/"])
def test_only_http_urls_are_accepted(url, tmp_path):
    with pytest.raises(InputError, match="https://host/path"):
        fetch_file(url, tmp_path / "a")
