"""The parcel count of each level of a tree."""

from collections.abc import Sequence

from parcelwise.core.errors import InputError

DEFAULT_LEVELS = (1024, 256, 32)
_MIN_PARCEL_SIZE = 4


def check_levels(levels: Sequence[int], n_voxels: int) -> None:
    """Raise InputError unless every parcel count in ``levels`` is from 1 to ``n_voxels``."""
    for n_parcels in levels:
        if not 1 <= n_parcels <= n_voxels:
            raise InputError(
                f"Cannot cut {n_voxels} voxels into {n_parcels} parcels. "
                f"Choose `levels` from 1 to {n_voxels}."
            )


def resolve_levels(levels: Sequence[int] | None, n_voxels: int) -> list[int]:
    """Return the parcel counts, finest first. The default is scaled down for a small space."""
    if levels is None:
        scale = min(1, n_voxels / (_MIN_PARCEL_SIZE * DEFAULT_LEVELS[0]))
        return [max(1, int(level * scale)) for level in DEFAULT_LEVELS]
    check_levels(levels, n_voxels)
    return sorted(levels, reverse=True)
