"""Lists of maps in files or in images in memory, in any format."""

__lazy_modules__ = ["pandas"]

import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from nibabel.filebasedimages import FileBasedImage

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.core.threads import map_in_threads
from parcelwise.spaces.surface.reading import (
    describe_source,
    is_path,
    is_surface_source,
    pair_hemispheres,
    read_maps,
)
from parcelwise.spaces.volume.reading import Header, iter_stored_volumes, read_header

# A path, an image in memory, or {"left": ..., "right": ...} for two hemispheres.
type Source = Any
type Visitor[T] = Callable[[T, list[int]], object]


@dataclass(frozen=True)
class MapFiles:
    """The file and volume index of each map in a list.

    Attributes
    ----------
    paths : the source of each map
    volumes : for each map, its index in a 4-D file, or None if the file has one volume
    origins : for each map, its location in the user's input, such as ``samples.tsv, row 3``
    """

    paths: Sequence[Source]
    volumes: Sequence[int | None] | None = None
    origins: Sequence[str] | None = None

    @classmethod
    def from_table(cls, samples: pd.DataFrame) -> MapFiles:
        volumes: Any = samples["volume"] if "volume" in samples else [None] * len(samples)
        indices = [None if pd.isna(volume) else int(volume) for volume in volumes]
        sources = list(samples["source_file"])
        if "source_file_right" in samples:
            pairs = zip(sources, samples["source_file_right"], strict=True)
            sources = [{"left": left, "right": right} if right else left for left, right in pairs]
        return cls(sources, indices, list(samples["source_row"]))

    def __len__(self) -> int:
        return len(self.paths)

    def visit_sources(self, visitor: Visitor[Source], description: str) -> None:
        """Call ``visitor(source, rows)`` once per source, then raise one error for all failures."""
        problems = self._collect_errors(visitor, description)
        raise_input_errors("These images cannot be used:", problems)

    def visit_files(self, visitor: Visitor[Header], description: str) -> None:
        """Call `visit_sources`, but pass the header of each source, which must be a volume."""
        self.visit_sources(
            lambda source, rows: visitor(_read_volume_header(source), rows), description
        )

    def read_headers(self) -> list[Header]:
        """Return the header of each map's file."""
        headers: dict[int, Header] = {}
        self.visit_files(
            lambda header, rows: headers.update(dict.fromkeys(rows, header)), "Reading headers"
        )
        return [headers[row] for row in range(len(self))]

    def find_read_errors(self) -> list[str]:
        """Read every file to its end, and return a message for each missing or corrupt one."""

        def read_source(source: Source, rows: list[int]) -> None:
            if is_surface_source(source):
                self.get_volume_indices(rows, _count_volumes(source), describe_source(source))
            else:
                sum(1 for _ in self.iter_volumes(read_header(source), rows))

        return self._collect_errors(read_source, "Checking maps")

    def _collect_errors(self, visitor: Visitor[Source], description: str) -> list[str]:
        rows_by_source: dict[Hashable, list[int]] = {}
        for row, source in enumerate(self.paths):
            rows_by_source.setdefault(_get_source_key(source), []).append(row)

        def visit_source(rows: list[int]) -> str | None:
            try:
                visitor(self.paths[rows[0]], rows)
            except InputError as error:
                return f"{self.origins[rows[0]]}: {error}" if self.origins else str(error)
            return None

        row_lists = list(rows_by_source.values())
        return list(filter(None, map_in_threads(visit_source, row_lists, description)))

    def get_volume_indices(self, rows: list[int], volume_count: int, name: object) -> list[int]:
        """Return the validated volume index of each of ``rows``, which are in the file ``name``."""
        indices = [None if self.volumes is None else self.volumes[row] for row in rows]
        for index in indices:
            if index is None and volume_count > 1:
                raise InputError(
                    f"{name} has {volume_count} volumes. "
                    "Select one by its zero-based index in `volume`."
                )
            if not 0 <= (index or 0) < volume_count:
                raise InputError(
                    f"{name} has no volume {index}. "
                    f"Volume indices are zero-based, so the last is {volume_count - 1}."
                )
        return [index or 0 for index in indices]

    def iter_volumes(
        self, header: Header, rows: list[int]
    ) -> Iterator[tuple[list[int], np.ndarray]]:
        """Yield each undecoded volume that ``rows`` reference, after the rows that reference it."""
        rows_by_volume: dict[int, list[int]] = {}
        volume_indices = self.get_volume_indices(rows, header.n_volumes, header.path)
        for row, index in zip(rows, volume_indices, strict=True):
            rows_by_volume.setdefault(index, []).append(row)
        indices = sorted(rows_by_volume)
        volumes = iter_stored_volumes(header, indices)
        return zip((rows_by_volume[index] for index in indices), volumes, strict=True)


def _get_source_key(source: Source) -> Hashable:
    if isinstance(source, Mapping):
        return tuple((side, _get_source_key(item)) for side, item in source.items())
    return os.fspath(source) if is_path(source) else id(source)


def _read_volume_header(source: Source) -> Header:
    if is_surface_source(source):
        raise InputError(
            f"{describe_source(source)} is a surface or CIFTI map, but the mask or the other maps "
            "are volumes. Volumes and surfaces cannot be mixed."
        )
    return read_header(source)


def _count_volumes(source: Source) -> int:
    if is_surface_source(source):
        return len(read_maps(source).values)
    return read_header(source).n_volumes


def is_source(source: object) -> bool:
    return is_path(source) or isinstance(source, FileBasedImage) or is_surface_source(source)


def to_path_list(sources: Any) -> list[Source]:
    """Return one source or an iterable of sources as a list, with hemisphere files paired."""
    source_list = [sources] if is_source(sources) else list(sources)
    for source in source_list:
        if not is_source(source):
            raise InputError(
                f"Pass the maps as paths or images, but one is of type {type(source).__name__}."
            )
    return pair_hemispheres(source_list)


def list_all_volumes(sources: Sequence[Source]) -> MapFiles:
    """List each volume of each source, in order."""
    counts: dict[int, int] = {}
    MapFiles(sources).visit_sources(
        lambda source, rows: counts.update(dict.fromkeys(rows, _count_volumes(source))),
        "Reading headers",
    )
    return MapFiles(
        [source for row, source in enumerate(sources) for _ in range(counts[row])],
        [volume for row in range(len(sources)) for volume in range(counts[row])],
    )
