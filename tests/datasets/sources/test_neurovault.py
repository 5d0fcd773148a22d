import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import parse_test_config
from servers import ALWAYS, run_neurovault_server

from parcelwise.core.errors import InputError
from parcelwise.core.tsv import write_tsv
from parcelwise.datasets.sources import neurovault
from parcelwise.datasets.sources.neurovault import fetch_collection
from parcelwise.datasets.tables.table import read_table
from parcelwise.pipeline.stages import get_table_settings


@pytest.fixture
def server(write_image):
    images = [
        {
            "path": write_image(f"maps/{index}.nii.gz", seed=index),
            "name": f"0{index // 2}_motor_x",
            "contrast_definition": ["left", "audio&video"][index % 2],
            "task": "motor",
            "participant": index // 2,
        }
        for index in range(10)
    ]
    with run_neurovault_server({7: images, 8: []}) as server:
        yield server


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def fetch_table(server, cache):
    defaults = {"url": server.url, "backoff": 0, "subject_pattern": "^[^_]+"}
    return lambda id=7, **settings: fetch_collection(id, cache, **defaults | settings)


def matches_served_files(table, server):
    served = [server.files[server.get_url_path(image_id)] for image_id in range(1, 11)]
    return [Path(path).read_bytes() for path in table["path"]] == served


def test_all_pages_are_listed_as_text_sorted_by_id(server, fetch_table):
    server.records[7].reverse()
    table = fetch_table()
    assert matches_served_files(table, server)
    assert table.iloc[9, 1:].to_dict() == {
        "subject": "04",
        "label": "audio&video",
        "task": "motor",
        "map_type": "Z map",
        "analysis_level": "",
        "image_id": "10",
    }
    assert len(server.requests) == 3 + 10


def test_changing_fields_reuses_cache(server, fetch_table):
    fetch_table()
    server.requests.clear()
    table = fetch_table(label="task", subject="participant")
    assert table.loc[0, ["subject", "label"]].tolist() == ["0", "motor"]
    assert not server.requests


def test_http_502_and_truncated_file_are_retried(server, fetch_table):
    server.fail_page(2)
    server.fail_page(3, b"<html>Maintenance</html>")
    server.fail_file(5, "truncate")
    assert matches_served_files(fetch_table(), server)
    assert len(server.requests) == 3 + 10 + 3


def test_permanent_404_is_reported_and_other_files_stay_cached(server, fetch_table):
    server.fail_file(3, 404, ALWAYS)
    for _ in range(2):
        with pytest.raises(InputError, match=r"image_3.nii.gz, from .*map%203.nii.gz: .*404"):
            fetch_table()
    server.clear_failures()
    server.requests.clear()
    assert matches_served_files(fetch_table(), server)
    assert server.file_requests == [server.get_url_path(3)]


def test_an_outage_stops_the_download_early(server, fetch_table, monkeypatch):
    monkeypatch.setattr(neurovault, "MAX_FAILURES", 2)
    for image_id in range(1, 11):
        server.fail_file(image_id, 502, ALWAYS)
    with pytest.raises(InputError, match="not tried"):
        fetch_table(connections=1)
    assert server.get_url_path(10) not in server.requests


def test_complete_cache_works_offline(write_image, cache):
    images = [{"path": write_image("a.nii"), "name": "1_a", "contrast_definition": "a"}]
    with run_neurovault_server({4337: images}) as server:
        first = fetch_collection(4337, cache, url=server.url)
    assert list(first["subject"]) == ["1"]
    assert fetch_collection(4337, cache, url=server.url, attempts=1).equals(first)


def test_concurrent_runs_can_write_one_cache(server, fetch_table, cache):
    with ThreadPoolExecutor(3) as pool:
        tables = list(pool.map(fetch_table, [7] * 3))
    assert all(matches_served_files(table, server) for table in tables)
    assert not list(cache.rglob(".partial*"))


def test_corrupt_cache_entries_are_downloaded_again(server, fetch_table, corrupt_file):
    paths = [Path(path) for path in fetch_table()["path"]]
    corrupt_file(paths[0])
    paths[1].write_bytes(paths[1].read_bytes()[:100])
    paths[2].unlink()
    server.requests.clear()
    assert matches_served_files(fetch_table(), server)
    assert sorted(server.file_requests) == [server.get_url_path(image_id) for image_id in (1, 2, 3)]

    corrupt_file(paths[0].with_name("listing.json.gz"))
    server.requests.clear()
    assert matches_served_files(fetch_table(), server)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda image: b"<html>", "not intact gzip"),
        (lambda image: gzip.compress(b"text" * 200), "not a NIfTI"),
        (lambda image: gzip.compress(image[:-8]), "fewer voxels"),
        (lambda image: gzip.compress(image + bytes(2**25), 1), "far longer"),
    ],
)
def test_content_is_checked_even_without_a_size(server, fetch_table, corrupt, cause):
    server.records[7][0]["file_size"] = 0
    server.fail_file(1, corrupt(gzip.decompress(server.files[server.get_url_path(1)])), ALWAYS)
    with pytest.raises(InputError, match=cause):
        fetch_table(attempts=1)


@pytest.mark.parametrize(("size", "cause"), [(10, "more than 10 bytes"), (10**6, "instead of")])
def test_a_file_must_have_its_listed_size(server, fetch_table, size, cause):
    server.records[7][0]["file_size"] = size
    with pytest.raises(InputError, match=cause):
        fetch_table(attempts=1)


def test_missing_fields_raise_before_any_download(server, fetch_table):
    with pytest.raises(InputError, match="Did you mean 'participant'"):
        fetch_table(subject="partcipant")
    server.records[7][1]["contrast_definition"] = None
    server.records[7][8]["file"] = None
    with pytest.raises(InputError, match=r"(?s)2 has no 'contrast_definition'.*9 has no 'file'"):
        fetch_table()
    assert not server.file_requests


@pytest.mark.parametrize(
    "page",
    [
        {"count": 10, "results": []},
        {"count": 10, "results": [{"id": 1}]},
        {"count": 11, "results": [{"id": 5}]},
        {"count": 10, "results": [{"id": "../5"}]},
        {"detail": "Oops"},
        [],
    ],
)
def test_inconsistent_listing_raises_input_error(server, fetch_table, page):
    server.fail_page(2, json.dumps(page).encode())
    with pytest.raises(InputError, match="Could not list"):
        fetch_table()
    assert not server.file_requests


def test_unusable_collections_raise_specific_errors(server, fetch_table):
    server.fail_page(1, 403)
    for collection, message in [(7, "private"), (9, "404"), (8, "no images"), ("../7", "a number")]:
        with pytest.raises(InputError, match=message):
            fetch_table(collection)


def test_records_control_neither_local_paths_nor_hosts(server, fetch_table, cache):
    server.files["/media/../../escape.nii.gz"] = server.files[server.get_url_path(1)]
    with run_neurovault_server() as other:
        server.records[7][0] |= {
            "file": f"{other.url}/media/..%2F..%2Fescape.nii.gz",
            "name": "../../x_y",
            "contrast_definition": "a\tb\n\x1b\ud800c",
        }
        table = fetch_table()
    assert not other.requests
    assert table.loc[0, ["subject", "label"]].tolist() == ["../../x", "a b   c"]
    assert table.loc[0, "path"] == str(cache / "neurovault/collection_7/image_1.nii.gz")
    assert not list(cache.parent.rglob("escape*"))


def test_other_collections_require_a_subject_field(server, fetch_table):
    with pytest.raises(InputError, match="collection 7 needs `subject`"):
        fetch_table(subject_pattern=None)
    assert not server.requests
    with pytest.raises(InputError, match=r"studies.s: .*collection 7 needs `subject`"):
        parse_test_config({"studies": {"s": {"neurovault": 7}}})
    with pytest.raises(InputError, match="not a regular expression"):
        parse_test_config({"studies": {"s": {"neurovault": {"id": 7, "subject_pattern": "("}}}})


def test_a_subject_within_a_name_needs_a_pattern(server, fetch_table):
    for record in server.records[7]:
        record["name"] = f"Subject {record['participant']} {record['contrast_definition']}"
    with pytest.raises(InputError, match="two subjects of 'Subject 0 left' and 'Subject 0 audio"):
        fetch_table(subject="name", subject_pattern=None)
    with pytest.raises(InputError, match="image 1: `subject_pattern` does not match 'Subject 0"):
        fetch_table(subject="name", subject_pattern=r"sub-(\d+)")
    assert not server.file_requests
    table = fetch_table(subject="name", subject_pattern=r"Subject (\d+)")
    assert "".join(table["subject"]) == "0011223344"


def test_map_types_and_analysis_levels_are_mixed_only_on_request(server, fetch_table, tmp_path):
    server.records[7][0] |= {"analysis_level": "group", "participant": None}
    server.records[7][1] |= {"map_type": "T map"}
    server.records[7][2] |= {"analysis_level": "single-subject"}
    write_tsv(fetch_table(subject="participant"), tmp_path / "source.tsv")

    def read_image_ids(**settings):
        source = {"neurovault": {"id": 7, "subject": "participant"}}
        study = parse_test_config({"studies": {"s": source | settings}}).studies["s"]
        table = read_table(tmp_path / "source.tsv", **get_table_settings(study))
        return list(map(int, table["image_id"]))

    with pytest.raises(InputError, match=r"(?s)`map_type`: 'Z map' \(9\), 'T map'.*`analysis_l"):
        read_image_ids()
    drop = {"analysis_level": ["group"]}
    assert read_image_ids(drop=drop, keep={"map_type": ["Z map"]}) == list(range(3, 11))
    assert read_image_ids(drop=drop, keep={"map_type": ["Z map", "T map"]}) == list(range(2, 11))
