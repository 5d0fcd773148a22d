import pytest

from parcelwise.pipeline.outputs.cache import CacheEntry, remove_outdated_indexes, write_batch_index
from parcelwise.pipeline.outputs.manifest import list_files


def write_entry(entry, *names):
    with entry.open_for_update() as directory:
        for name in names:
            (directory / name).write_text(entry.fingerprint)
    return entry


def test_an_update_replaces_generated_files_and_keeps_user_files(tmp_path):
    old = write_entry(CacheEntry(tmp_path / "0", "old"), "maps-0.npz", "maps-1.npz")
    (old.directory / "notes.txt").touch()
    new = write_entry(CacheEntry(old.directory, "new"), "maps-0.npz")
    assert (old.is_current, new.is_current) == (False, True)
    assert list_files(tmp_path) == {"0/.fingerprint", "0/maps-0.npz", "0/notes.txt"}


def test_a_failed_update_keeps_the_previous_entry(tmp_path):
    old = write_entry(CacheEntry(tmp_path / "0", "old"), "fits.tsv")
    with pytest.raises(RuntimeError), CacheEntry(old.directory, "new").open_for_update() as path:
        (path / "fits.tsv").write_text("new")
        raise RuntimeError("The fit failed")
    assert old.is_current
    assert (old.directory / "fits.tsv").read_text() == "old"


def test_an_index_is_removed_when_another_batch_overwrites_its_entry(tmp_path):
    entry = write_entry(CacheEntry(tmp_path / "fits/fgl/0", "old"), "fits.tsv")
    index = tmp_path / "fits/.batches/fgl/0-0.json"
    write_batch_index([entry], tmp_path, index)
    remove_outdated_indexes(tmp_path)
    assert index.exists()
    write_entry(CacheEntry(entry.directory, "new"), "fits.tsv")
    remove_outdated_indexes(tmp_path)
    assert not index.exists()
