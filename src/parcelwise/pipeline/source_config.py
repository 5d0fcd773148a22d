"""The sections of the config that describe input data, and the lookup of their files."""

from collections.abc import Sequence
from glob import glob
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from parcelwise.core.errors import InputError, format_suggestion
from parcelwise.pipeline.schema import Count, Integer, NonEmptyList, ScalarOrMapping, Section

TEMPLATE_MASK = "mni152"
StudyDatasetName = Literal["demo", "localizer", "mixed_gambles", "haxby"]
RestDatasetName = Literal["development_fmri", "adhd"]
SimulationName = Literal["voronoi", "regions"]
_SIMULATION_KEYS = {
    "voronoi": ("n_samples", "size", "n_sites", "n_groups", "n_classes"),
    "regions": ("n_trials", "n_train", "n_test"),
}
_SubjectCount = Annotated[Count | None, Field(description="Number of subjects; by default all.")]


class NeuroVaultSource(Section):
    id: Integer = Field(description="Collection ID.")
    label: str | None = Field(
        None, description="Image metadata field with the class; by default `contrast_definition`."
    )
    subject: str | None = Field(
        None,
        description="Image metadata field with the subject ID. Required, except for the FGL "
        "paper's five collections.",
    )
    subject_pattern: str | None = Field(
        None,
        description="Regular expression that extracts the subject ID from that field, such as "
        r"`'Subject (\d+)'`.",
    )
    url: str | None = Field(None, description="Base URL of another NeuroVault server.")
    connections: Count | None = Field(None, le=8, description="Concurrent downloads; by default 3.")
    attempts: Count | None = Field(None, description="Attempts per request; by default 6.")


class StudyDataset(Section):
    name: StudyDatasetName = Field(description="Name of the data set.")
    n_subjects: _SubjectCount = None


class RestDataset(Section):
    name: RestDatasetName = Field(description="Name of the data set.")
    n_subjects: _SubjectCount = None


class Simulation(Section):
    name: SimulationName = Field(description="Name of the simulation.")
    n_samples: Integer | None = Field(None, ge=10, description="`voronoi`: number of images.")
    size: Integer | None = Field(None, ge=4, description="`voronoi`: image width in pixels.")
    n_sites: Integer | None = Field(None, ge=2, description="`voronoi`: number of cells.")
    n_groups: Integer | None = Field(None, ge=2, description="`voronoi`: number of cell groups.")
    n_classes: Integer | None = Field(None, ge=2, description="`voronoi`: number of classes.")
    n_trials: Count | None = Field(None, description="`regions`: number of trials.")
    n_train: Integer | None = Field(None, ge=10, description="`regions`: training-set size.")
    n_test: Integer | None = Field(None, ge=5, description="`regions`: test-set size.")

    def check_keys(self) -> None:
        valid_keys = _SIMULATION_KEYS[self.name]
        for key in self.model_dump(exclude_none=True, exclude={"name", *valid_keys}):
            raise InputError(f"{self.name} has no `{key}`. {format_suggestion(key, valid_keys)}")


class HcpSource(Section):
    bucket: str | None = Field(None, description="S3 bucket; by default `hcp-openaccess`.")
    prefix: str | None = Field(None, description="Key prefix; by default `HCP_1200`.")
    pattern: str | None = Field(
        None, description="Path of a scan under the prefix, with `{subject}` and `{run}`."
    )
    runs: NonEmptyList[str] | None = Field(
        None, description="Run names; by default `[rfMRI_REST1_LR]`."
    )
    folder: str | None = Field(None, description="Local directory to read instead of S3.")
    endpoint_url: str | None = Field(None, description="URL of another S3 server.")
    profile: str | None = Field(None, description="AWS profile with the HCP credentials.")
    n_subjects: _SubjectCount = None


class MaskDownload(Section):
    url: str = Field(description="URL of the mask.")
    sha256: str = Field(pattern="^[0-9a-f]{64}$", description="SHA-256 checksum of the file.")


class MeshFiles(Section):
    left: str | None = Field(None, description="Left hemisphere, in GIFTI or FreeSurfer format.")
    right: str | None = Field(None, description="Right hemisphere.")


class MaskedSection(Section):
    """A section whose ``mask`` is an absolute path, "mni152", a download or None."""

    mask: ScalarOrMapping[str, MaskDownload] | None = Field(
        None,
        description="Mask image of the voxels to decode, `mni152`, or a download. By default each "
        "split uses the voxels that have data in 90% of its training maps.",
    )
    mask_threshold: float | None = Field(
        None,
        description="Threshold for a non-binary `mask` file, such as a probability map. Voxels "
        "above it are included.",
    )
    mesh: ScalarOrMapping[str, MeshFiles] | None = Field(
        None,
        description="For surface and CIFTI maps, the mesh that defines neighbours and distances: "
        "a name such as `fsaverage5`, or a file for each hemisphere.",
    )

    @property
    def mesh_source(self) -> str | dict[str, str] | None:
        """The mesh's name, or its files by hemisphere."""
        mesh = self.mesh
        return mesh.model_dump(exclude_none=True) if isinstance(mesh, MeshFiles) else mesh

    @property
    def mesh_paths(self) -> list[str]:
        source = self.mesh_source
        return list(source.values()) if isinstance(source, dict) else []

    @property
    def mask_path(self) -> str | None:
        """The mask's path, if it is a local file."""
        return self.mask if isinstance(self.mask, str) and self.mask != TEMPLATE_MASK else None

    def _resolve_mask(self, directories: Sequence[Path]) -> None:
        if self.mask_threshold is not None and self.mask in (None, TEMPLATE_MASK):
            raise InputError(
                "`mask_threshold` needs a `mask` file. Add one, or remove the threshold."
            )
        if self.mask_path is not None:
            self.mask = find_file(self.mask_path, directories)
        if isinstance(files := self.mesh_source, dict):
            if not files:
                raise InputError("`mesh` has no file. Set `left`, `right` or both.")
            self.mesh = MeshFiles(**{side: find_file(files[side], directories) for side in files})


def find_files(pattern: str, directories: Sequence[Path]) -> list[str]:
    """Return the matches of a path or glob pattern, which ``directories`` must agree on."""
    path = Path(pattern.strip().replace("\\", "/")).expanduser()
    candidates = {}
    for directory in directories:
        exact_match = [path] if (directory / path).is_file() else []
        names = exact_match or sorted(map(Path, glob(str(path), root_dir=directory)))  # noqa: PTH207
        if matches := [directory / name for name in names]:
            candidates[tuple(match.resolve() for match in matches)] = matches
    if not candidates:
        location = "" if path.is_absolute() else f" in {' or '.join(map(str, directories))}"
        raise InputError(f"there is no file '{pattern}'{location}. Correct the path.")
    if len(candidates) > 1:
        alternatives = " and ".join(str(matches[0]) for matches in candidates.values())
        raise InputError(f"'{pattern}' is ambiguous: it matches {alternatives}. Use a full path.")
    return [str(match) for matches in candidates.values() for match in matches]


def find_file(pattern: str, directories: Sequence[Path]) -> str:
    matches = find_files(pattern, directories)
    if len(matches) > 1 or not Path(matches[0]).is_file():
        raise InputError(f"'{pattern}' must match exactly one file. Use its full name.")
    return matches[0]
