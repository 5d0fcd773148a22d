"""The maps of a model, and their variability over splits."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from parcelwise.core.files import PathLike
from parcelwise.core.names import make_file_stems, sort_naturally
from parcelwise.core.tsv import write_tsv
from parcelwise.spaces.units import COMMON_SPACE, UnitSpaces


def _group_by_unit(directories: Sequence[PathLike]) -> dict[str, list[Path]]:
    """Return the files of each unit, and those of all fits in a common space under its key."""
    paths = defaultdict(list)
    for directory in directories:
        for path in sorted(Path(directory).glob("maps-*.npz")):
            with np.load(path) as file:
                for key in {str(file[name]) for name in ("space", "unit") if name in file}:
                    paths[key].append(path)
    return paths


def _load_maps(paths: Sequence[Path], kind: str) -> Iterator[np.ndarray]:
    for path in paths:
        with np.load(path) as file:
            if kind in file:
                yield file[kind]


def aggregate_maps(maps: Iterator[np.ndarray]) -> dict[str, np.ndarray] | None:
    """Return the mean, sd and stability of (n_maps, n_voxels) arrays, skipping rows of NaN.

    Stability is the mean sign: 1 or -1 where all fits agree, 0 where the signs are balanced. It
    is no test: splits share their samples, so many features reach 1 or -1 on noise.
    """
    sums = None
    for values in maps:
        is_finite = np.isfinite(values)
        values = np.where(is_finite, values, 0)
        sums = np.zeros((4, *values.shape)) if sums is None else sums
        terms = is_finite, values, np.square(values, dtype=float), np.sign(values)
        for total, term in zip(sums, terms, strict=True):
            total += term
    if sums is None:
        return None
    count = np.maximum(sums[0], 1)
    mean = sums[1] / count
    variance = np.maximum(sums[2] - count * mean**2, 0) / np.maximum(count - 1, 1)
    return {"mean": mean, "sd": np.sqrt(variance), "stability": sums[3] / count}


def write_maps(
    splits: Sequence[PathLike],
    refit: Sequence[PathLike],
    spaces: UnitSpaces,
    names: list[str],
    directory: Path,
    test_patterns: Callable[[str], Mapping[str, np.ndarray]] = lambda _: {},
) -> None:
    """Write a model's maps, and ``maps.tsv``, which lists them.

    Each unit's maps are in a subdirectory. Units are also averaged, if they share a space.

    Parameters
    ----------
    splits, refit : the output directories of the split fits, and of any refit to all samples
    names : the class names, or the target's name
    test_patterns : returns a unit's (n_names, n_features) p-values by kind, such as "p_fwe"
    """
    split_paths, refit_paths = _group_by_unit(splits), _group_by_unit(refit)
    units, records = sort_naturally(split_paths.keys() - {COMMON_SPACE}), []
    stems = {} if spaces.is_native else dict(zip(units, make_file_stems(units), strict=True))
    for unit, stem in (spaces.stems | stems).items():
        # A model without an affine map has no files.
        if not split_paths[unit]:
            continue
        space = spaces.load_space(unit if spaces.is_native else COMMON_SPACE)
        tests = {f"pattern_{kind}": p for kind, p in test_patterns(unit).items()}
        for kind, maps in chain(_iter_maps(split_paths[unit], refit_paths[unit]), tests.items()):
            rows = ["high-weight"] if kind == "membership" else names
            for name, name_stem, values in zip(rows, make_file_stems(rows), maps, strict=True):
                path = Path(stem, f"{name_stem}_{kind}{space.map_suffix}")
                records.append({"unit": unit, "class": name, "kind": kind, "path": path.as_posix()})
                space.save_map(
                    values.astype(np.float32), directory / path, background=kind in tests
                )
    columns = ["unit"] * bool(units) + ["class", "kind", "path"]
    write_tsv(pd.DataFrame(records, columns=columns), directory / "maps.tsv")


def _iter_maps(splits: Sequence[Path], refit: Sequence[Path]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each kind of map of one space, and its (n_maps, n_features) values."""
    for kind in ("weights", "pattern", "membership"):
        if (statistics := aggregate_maps(_load_maps(splits, kind))) is None:
            continue
        yield kind, (aggregate_maps(_load_maps(refit, kind)) or statistics)["mean"]
        if kind != "membership":
            yield from ((f"{kind}_{name}", statistics[name]) for name in ("sd", "stability"))
