import pytest
import yaml
from helpers import parse_test_config

from parcelwise.core.errors import InputError
from parcelwise.pipeline.cli import main
from parcelwise.pipeline.config_file import check_config_file


@pytest.mark.parametrize(
    ("text", "key", "lines"),
    [
        ("studies:\n  a: {dataset: demo}\n  a: {dataset: demo}", "studies.a", (2, 3)),
        ("studies: {}\ncache: x\n'studies': {}", "studies", (1, 3)),
        ("studies:\n  2024: {}\n  '2024': {}", "studies.2024", (2, 3)),
        ("relabel:\n  1: a\n  01: b", "relabel.01", (2, 3)),
        ("models:\n- settings: {a: 1,\n    a: 2}", "models.0.settings.a", (2, 3)),
        ("a:\n  <<: &base {b: 1, b: 2}", "a.<<.b", (2, 2)),
        ('{\n\t"studies": {},\n\t"studies": {}\n}', "studies", (2, 3)),
    ],
)
def test_duplicate_key_is_rejected_with_both_line_numbers(tmp_path, text, key, lines):
    path = tmp_path / "study.yaml"
    path.write_text(text)
    message = f"`{key}` is on line {lines[0]} and again on line {lines[1]}"
    with pytest.raises(InputError, match=message):
        parse_test_config({}, [path])
    with pytest.raises(SystemExit, match=message):
        main(["run", "--configfile", str(path)])


def test_merged_keys_may_be_overridden(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text(
        "studies:\n"
        "  a: &a {dataset: demo, splits: 2}\n"
        "  b: &b {<<: *a, splits: 3, seed: 1}\n"
        "  c: {<<: [*b, *a], seed: 2}\n"
        "  d: *a\n"
    )
    studies = parse_test_config(yaml.safe_load(path.read_text()), [path]).studies
    assert [study.splits for study in studies.values()] == [2, 3, 3, 2]


def test_a_recursive_alias_is_searched_once(tmp_path):
    (tmp_path / "study.yaml").write_text("a: &a {b: *a, c: 1, c: 2}")
    with pytest.raises(InputError, match=r"`a\.c` is on line 1"):
        check_config_file(tmp_path / "study.yaml")
