"""The FGL paper's simulation: noise images whose label depends on sums over known groups."""

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import softmax

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import iter_slices

# The published numbers scale sums of 512 pixels by 0.0406; other sizes get the same std.
_GROUP_SUM_STD = 0.0406 * 512**0.5
_SCORE_NOISE_STD = 0.1


def simulate_voronoi(
    out: np.ndarray,
    n_samples: int = 50000,
    size: int = 128,
    n_sites: int = 512,
    n_groups: int = 32,
    n_classes: int = 8,
    seed: int = 0,
) -> tuple[pd.DataFrame, nib.Nifti1Image, np.ndarray]:
    """Fill ``out`` with standard normal images, and label each from its group sums.

    The Voronoi cells of ``n_sites`` random pixels are assigned evenly to ``n_groups`` groups.

    Parameters
    ----------
    out : (n_samples, size * size) float32 array or memory map

    Returns
    -------
    table : DataFrame
        ``subject`` (one per sample), ``label`` and its softmax ``label_probability``.
    mask_img : (size, size, 1) image
    groups : (size * size,) array
        Each pixel's group, from 0.
    """
    n_pixels = size * size
    if out.shape != (n_samples, n_pixels):
        raise ValueError(f"`out` has shape {out.shape}; it needs {(n_samples, n_pixels)}.")
    if not n_groups <= n_sites <= n_pixels:
        raise InputError(
            f"The simulation needs n_groups ({n_groups}) <= n_sites ({n_sites}) <= "
            f"size * size ({n_pixels}). Use fewer groups or sites, or a larger size."
        )
    layout_rng, pixel_rng, label_rng = np.random.default_rng(seed).spawn(3)
    pixels = np.indices((size, size)).reshape(2, -1).T
    # Distinct sites leave no group empty, and their random order randomises the assignment.
    sites = layout_rng.choice(pixels, n_sites, replace=False)
    groups = KDTree(sites).query(pixels)[1] % n_groups
    group_weights = layout_rng.standard_normal((n_groups, n_classes))
    pixel_weights = group_weights[groups] * _GROUP_SUM_STD * np.sqrt(n_groups / n_pixels)

    scores = label_rng.normal(scale=_SCORE_NOISE_STD, size=(n_samples, n_classes))
    for rows in iter_slices(n_samples, 16 * n_pixels):
        block = pixel_rng.standard_normal((rows.stop - rows.start, n_pixels), dtype=np.float32)
        out[rows] = block
        scores[rows] += block @ pixel_weights

    table = pd.DataFrame(
        {
            "subject": [f"sample-{index}" for index in range(n_samples)],
            "label": scores.argmax(axis=1).astype(str),
            "label_probability": softmax(scores, axis=1).max(axis=1),
        }
    )
    return table, nib.Nifti1Image(np.ones((size, size, 1), np.uint8), np.eye(4)), groups
