"""The permutation distribution of a map, accumulated from blocks of locations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from parcelwise.core.matrix import iter_slices
from parcelwise.model_selection.p_values import subtract_tie_tolerance

FORMAT_VERSION = 1
# The value of each float16 bit pattern.
_FLOAT16_VALUES = np.arange(2**16, dtype=np.uint16).view(np.float16)


def get_map_path(path: Path) -> Path:
    """Return the file for the stored maps of the null distribution that is saved at ``path``."""
    return path.with_suffix(".f16")


@dataclass(eq=False)
class NullDistribution:
    """What corrections need of (n_rows, n_locations) scores, whose row 0 is the observed map.

    The other rows are the maps under permutation. Memory grows with n_rows + n_locations. Cluster
    corrections need whole maps, which ``add_block`` appends to ``map_path`` as float16.

    Attributes
    ----------
    maxima : (n_rows,) the largest statistic of each row
    chance : the expected score without information. Stored maps are relative to it.
    is_two_sided : whether the statistic is the absolute score
    locations, scores, exceedances : for each block, its location indices, its observed scores, and
        the number of rows whose statistic reaches the observed one
    map_files : for each stored block, its file and byte offset
    """

    maxima: np.ndarray
    chance: float = 0
    is_two_sided: bool = False
    map_path: Path | None = None
    locations: list[np.ndarray] = field(default_factory=list)
    scores: list[np.ndarray] = field(default_factory=list)
    exceedances: list[np.ndarray] = field(default_factory=list)
    map_files: list[tuple[Path, int]] = field(default_factory=list)

    @classmethod
    def create(
        cls,
        row_count: int,
        chance: float = 0,
        is_two_sided: bool = False,
        map_path: Path | None = None,
    ) -> Self:
        return cls(np.full(row_count, -np.inf), chance, is_two_sided, map_path)

    @property
    def permutation_count(self) -> int:
        return len(self.maxima) - 1

    def add_block(self, locations: np.ndarray, scores: np.ndarray) -> None:
        """Add (n_rows, len(locations)) scores. Skip locations whose observed score is NaN."""
        if not (is_scored := ~np.isnan(scores[0])).all():
            locations, scores = locations[is_scored], scores[:, is_scored]
        if not len(locations):
            return
        statistics = np.abs(scores) if self.is_two_sided else scores
        np.fmax(self.maxima, np.fmax.reduce(statistics, axis=1), out=self.maxima)
        # An undefined score under permutation counts against the observed one.
        is_lower = statistics < subtract_tie_tolerance(statistics[0])
        self.exceedances.append(len(scores) - is_lower.view(np.uint8).sum(axis=0, dtype=np.int32))
        self.locations.append(locations)
        self.scores.append(scores[0].copy())
        if self.map_path:
            with self.map_path.open("ab") as file:
                self.map_files.append((self.map_path, file.tell()))
                limit = np.finfo(np.float16).max
                heights = np.nan_to_num(scores - self.chance).clip(-limit, limit)
                heights.astype(np.float16).tofile(file)

    def expand_blocks(self, blocks: list[np.ndarray], location_count: int) -> np.ndarray:
        """Return the (location_count,) values of ``blocks``; NaN where nothing was scored."""
        values = np.full(location_count, np.nan)
        for locations, block in zip(self.locations, blocks, strict=True):
            values[locations] = block
        return values

    def _read_block(self, index: int, rows: slice) -> np.ndarray:
        (path, offset), width = self.map_files[index], len(self.locations[index])
        count, offset = (rows.stop - rows.start) * width, offset + 2 * rows.start * width
        return np.fromfile(path, np.float16, count, offset=offset).reshape(-1, width)

    def iter_map_batches(self, location_count: int, fill_value: float) -> Iterator[np.ndarray]:
        """Yield the stored maps in row order, as (n_batch_rows, location_count) arrays."""
        for rows in iter_slices(len(self.maxima), 4 * location_count):
            maps = np.full((rows.stop - rows.start, location_count), fill_value, np.float32)
            for index, locations in enumerate(self.locations):
                maps[:, locations] = self._read_block(index, rows)
            yield maps

    def compute_map_quantile(self, probability: float) -> float:
        """Return a quantile of the stored statistics, pooled over rows and locations.

        A widespread effect would raise it, so the row with the largest maximum is left out. Unlike
        leaving out row 0, that treats all rows alike, so a test that uses it remains exact.
        """
        counts, rows = np.zeros(2**16, np.int64), slice(0, len(self.maxima))
        for index in range(len(self.map_files)):
            bits = np.delete(self._read_block(index, rows), self.maxima.argmax(), axis=0)
            counts += np.bincount(bits.view(np.uint16).ravel(), minlength=2**16)
        values = _FLOAT16_VALUES[counts > 0].astype(float)
        values = np.abs(values) if self.is_two_sided else values
        weights = counts[counts > 0]
        return float(np.quantile(values, probability, weights=weights, method="inverted_cdf"))

    def save(self, path: Path) -> None:
        """Write a ``.npz`` file. `load` expects any stored maps at its `get_map_path`."""
        np.savez(
            path,
            format=FORMAT_VERSION,
            maxima=self.maxima,
            chance=self.chance,
            is_two_sided=self.is_two_sided,
            block_sizes=np.array(list(map(len, self.locations)), int),
            offsets=np.array([offset for _, offset in self.map_files], int),
            locations=np.concatenate([np.empty(0, int), *self.locations]),
            scores=np.concatenate([np.empty(0), *self.scores]),
            exceedances=np.concatenate([np.empty(0, int), *self.exceedances]),
        )

    @classmethod
    def load(cls, paths: Sequence[Path]) -> Self:
        """Merge saved distributions of disjoint locations under the same permutations."""
        with np.load(paths[0]) as file:
            merged = cls(file["maxima"], float(file["chance"]), bool(file["is_two_sided"]))
        for path in paths:
            with np.load(path) as file:
                np.maximum(merged.maxima, file["maxima"], out=merged.maxima)
                ends = file["block_sizes"].cumsum()
                for name in ("locations", "scores", "exceedances"):
                    getattr(merged, name).extend(np.split(file[name], ends)[:-1])
                merged.map_files += [(get_map_path(path), int(i)) for i in file["offsets"]]
        return merged
