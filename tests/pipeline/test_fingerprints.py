import os

import pytest

from parcelwise.pipeline import fingerprints
from parcelwise.pipeline.fingerprints import compute_code_fingerprint, compute_files_fingerprint

SOURCE = "def scale(x):\n    return 2 * x\n"


@pytest.mark.parametrize(
    ("edited_source", "is_equal"),
    [
        ('"""Module."""\n\ndef scale(x):\n    """Double."""\n    return (2*x)  # Twice\n', True),
        (SOURCE.replace("2", "3"), False),
        ("from parcelwise.core import tsv\n" + SOURCE, False),
    ],
)
def test_only_executable_code_changes_a_code_fingerprint(tmp_path, edited_source, is_equal):
    (tmp_path / "a.py").write_text(SOURCE)
    (tmp_path / "b.py").write_text(edited_source)
    before, after = (compute_code_fingerprint(tmp_path / name) for name in ("a.py", "b.py"))
    assert (before == after) == is_equal


@pytest.mark.parametrize("is_large", [False, True])
def test_a_file_fingerprint_survives_a_move_but_not_an_edit(tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(fingerprints, "_MAX_CHECKSUM_BYTES", 1)
    (tmp_path / "a.nii").write_text("old")
    expected = compute_files_fingerprint([tmp_path / "a.nii"])
    path = (tmp_path / "a.nii").rename(tmp_path / "b.nii")
    assert compute_files_fingerprint([path]) == expected
    path.write_text("new")
    os.utime(path, (0, 0))
    assert compute_files_fingerprint([path]) != expected
