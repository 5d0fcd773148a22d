import ast

import pytest
from helpers import ROOT

SOURCE = ROOT / "src/parcelwise"
PACKAGES = [
    *("core", "spaces", "parcellation", "datasets", "model_selection"),
    *("models", "decoding", "stats", "report", "pipeline"),
]


def list_imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_imports_only_those_before_it(package):
    allowed = {"__version__", *PACKAGES[: PACKAGES.index(package) + 1]}
    if package == "stats":
        allowed -= {"models", "decoding"}
    violations = [
        f"{path.relative_to(SOURCE)}: {module}"
        for path in (SOURCE / package).rglob("*.py")
        for module in list_imported_modules(path)
        if module.startswith("parcelwise.") and module.split(".")[1] not in allowed
    ]
    assert violations == []


def test_only_spaces_convolutions_volume_figures_and_volume_sources_know_the_grid():
    allowed = ("spaces/", "datasets/sources/", "report/brains", "report/viewer", "report/volume_")
    allowed += ("models/networks/volume_mask",)
    violations = [
        f"{name}: {module}"
        for path in SOURCE.rglob("*.py")
        if not (name := path.relative_to(SOURCE).as_posix()).startswith(allowed)
        for module in list_imported_modules(path)
        if module.startswith(("parcelwise.spaces.volume", "nibabel"))
    ]
    assert violations == []
