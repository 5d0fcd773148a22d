import re
import runpy

import pytest
import yaml
from helpers import ROOT, parse_test_config

from parcelwise.models.registry import MODELS

PAGES = [ROOT / "README.md", ROOT / "config/README.md", ROOT / "results/README.md"]
PAGES += sorted((ROOT / "docs").glob("*.md"))


def test_generated_schema_and_key_tables_are_current():
    reference = runpy.run_path(ROOT / "tests/pipeline/reference.py")
    for path, render in reference["RENDERERS"].items():
        assert path.read_text() == render(), "Run `make format`."


def test_documented_models_match_the_registry():
    section = (ROOT / "config/README.md").read_text().split("## Models")[1].split("\n## ")[0]
    names = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)", section, re.M)))
    assert sorted(names) == sorted(MODELS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_link_targets_exist_and_example_configs_are_valid(page, tmp_path, monkeypatch):
    text = page.read_text()
    links = re.findall(r"\]\((?!http|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"```yaml\n(studies:.*?)```", text, re.S):
        for name in re.findall(r"[\w.]+\.(?:tsv|nii\.gz)", block):
            (tmp_path / name).touch()
        assert parse_test_config(yaml.safe_load(block)).studies
