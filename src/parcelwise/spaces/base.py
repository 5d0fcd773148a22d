"""The abstract interface through which other packages access geometry."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from parcelwise.core.files import PathLike

if TYPE_CHECKING:
    from scipy import sparse

    from parcelwise.spaces.volume.map_files import MapFiles

# The smallest fraction of a space's features that a map or scan must cover.
MIN_OVERLAP = 0.25

# Maps a scan's volume count to the indices of the volumes to read.
type VolumeSelector = Callable[[int], range]


class FeatureSpace(ABC):
    """The locations of a matrix's columns, and the file format of maps over them.

    To add a type of space, subclass this and return it from the functions of `spaces.factory`.
    """

    feature_noun = "voxel"
    feature_noun_plural = "voxels"

    @property
    @abstractmethod
    def map_suffix(self) -> str:
        """The end of the name of a map's file, or of the first of its files."""

    @property
    def label_suffix(self) -> str:
        """The `map_suffix` of a label file."""
        return self.map_suffix

    @property
    def has_geometry(self) -> bool:
        """Whether positions are known. If not, the members that need them raise InputError."""
        return True

    @property
    def structures(self) -> np.ndarray:
        """Each feature's CIFTI structure, such as "CORTEX_LEFT"; empty if the format has none."""
        return np.full(self.n_features, "")

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @property
    @abstractmethod
    def adjacency(self) -> sparse.csr_array:
        """The symmetric (n_features, n_features) graph of neighbours."""

    @property
    @abstractmethod
    def coordinates(self) -> np.ndarray:
        """The (n_features, 3) positions in millimetres."""

    @property
    def boundary(self) -> np.ndarray:
        """The indices of the features that can be nearest to another connected component."""
        return np.arange(self.n_features)

    @property
    def may_include_air(self) -> bool:
        """Whether the features fill a scanner's field of view, unlike those of a brain mask."""
        return False

    @property
    @abstractmethod
    def resolution(self) -> str:
        """The size of a feature, for the Methods paragraph."""

    @abstractmethod
    def select_features(self, columns: np.ndarray) -> Self:
        """Return the space of the features ``columns``."""

    @abstractmethod
    def find_neighborhoods(self, radius: float) -> sparse.csr_array:
        """Return the boolean (n_features, n_features) matrix of pairs within ``radius`` mm.

        Distance is Euclidean between voxels, and geodesic between vertices. Indices are sorted.
        """

    @abstractmethod
    def fill_holes(self, is_inside: np.ndarray) -> np.ndarray:
        """Add to a boolean (n_features,) region the features that it encloses."""

    @abstractmethod
    def load_samples(
        self,
        out: np.ndarray,
        files: MapFiles,
        preserve_background: bool = False,
        missing_value: float = 0,
        fwhm: float = 0,
        is_sparse: bool = False,
    ) -> None:
        """Read the maps into the rows of ``out``, which may be memory-mapped.

        A feature that is non-finite in the file or outside its field of view gets
        ``missing_value``: 0 or NaN. With ``preserve_background``, resampling treats 0 as
        background too. Each whole map is first smoothed by ``fwhm`` mm; missing values neither
        contribute nor change. With ``is_sparse``, 0 is a value and not missing.
        """

    @abstractmethod
    def check_scans(self, paths: Iterable[Path], select_volumes: VolumeSelector) -> None:
        """Raise one error for all time series whose headers are incompatible with this space."""

    @abstractmethod
    def load_scan(self, path: Path, select_volumes: VolumeSelector, fwhm: float) -> np.ndarray:
        """Return (n_volumes, n_features) values of a time series, smoothed by ``fwhm`` mm."""

    @abstractmethod
    def load_labels(self, path: PathLike) -> np.ndarray:
        """Return each feature's integer in a label file; 0 outside its field of view."""

    def load_label_names(self, path: PathLike) -> dict[int, str]:
        """Return the name of each integer of `load_labels`, if the label file has names."""
        return {}

    @abstractmethod
    def save_map(
        self, values: np.ndarray, path: PathLike, is_labels: bool = False, background: float = 0
    ) -> None:
        """Write (n_features,) or (n_maps, n_features) values, and ``background`` elsewhere.

        ``path`` ends in `map_suffix`, or in `label_suffix` with ``is_labels``.
        """

    @abstractmethod
    def load_map(self, path: PathLike) -> np.ndarray:
        """Return the (n_features,) values that `save_map` wrote."""

    def list_map_files(self, path: PathLike) -> list[Path]:
        """Return the files that `save_map` writes for ``path``: one per hemisphere in GIFTI."""
        return [Path(path)]

    @abstractmethod
    def to_img(self, values: np.ndarray, background: float = 0) -> Any:
        """Return (n_features,) or (n_maps, n_features) values as a nibabel or nilearn image."""

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]:
        """Serialise this space as arrays, for a model file or a tree file."""
