"""The VBK paper's simulation: a target that two small square regions of a noisy image encode."""

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from parcelwise.core.errors import InputError


def simulate_regions(
    n_trials: int = 40,
    n_train: int = 200,
    n_test: int = 50,
    seed: int = 0,
    side: int = 20,
    width: int = 2,
    smoothing: float = 2.0,
) -> tuple[pd.DataFrame, np.ndarray, nib.Nifti1Image, np.ndarray]:
    """Draw independent trials of equation 11 of Michel et al.

    Every pixel is uniform on [0, 1]. Within a region it is multiplied by that region's amplitude
    in the image, also uniform on [0, 1]. Smoothed standard normal noise is added. The target is
    the sum of the two amplitudes.

    Parameters
    ----------
    n_trials, n_train, n_test : int
        The number of trials, and of training and test images in each.
    seed : int
        A trial depends only on ``seed`` and its index, not on ``n_trials``.
    side, width : int
        The side lengths of the image and of each region, in pixels.
    smoothing : float
        The standard deviation, in pixels, of the Gaussian kernel that smooths the noise.

    Returns
    -------
    table : DataFrame
        ``subject`` (the trial), ``set`` ("train" or "test") and ``target``.
    X : (n_rows, side * side) float32 array
    mask_img : image of shape (side, side, 1)
    regions : (side * side,) integer array
        1 or 2 within the regions, which are the same in every trial, and 0 elsewhere.
    """
    if min(n_trials, n_train, n_test) < 1:
        raise InputError("The simulation needs n_trials, n_train and n_test of 1 or more.")
    regions = _make_region_labels(side, width)
    trials = [
        _draw_trial(regions, n_train + n_test, smoothing, np.random.default_rng([seed, trial]))
        for trial in range(n_trials)
    ]
    images, targets = zip(*trials, strict=True)
    names = [f"trial-{trial:02d}" for trial in range(n_trials)]
    table = pd.DataFrame(
        {
            "subject": np.repeat(names, n_train + n_test),
            "set": (["train"] * n_train + ["test"] * n_test) * n_trials,
            "target": np.concatenate(targets),
        }
    )
    mask_img = nib.Nifti1Image(np.ones((side, side, 1), np.uint8), np.eye(4))
    return table, np.concatenate(images), mask_img, regions.ravel()


def _make_region_labels(side: int, width: int) -> np.ndarray:
    """Centre one square in each of two opposite quadrants."""
    if not 1 <= width <= side // 2:
        raise InputError(
            f"Two regions of width {width} do not fit in an image of side {side}. "
            "Use a width from 1 to half of the side."
        )
    regions = np.zeros((side, side), np.int64)
    margin = (side // 2 - width) // 2
    for label, start in enumerate([margin, side - margin - width], start=1):
        regions[start : start + width, start : start + width] = label
    return regions


def _draw_trial(
    regions: np.ndarray, n_images: int, smoothing: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    shape = (n_images, *regions.shape)
    amplitudes = rng.uniform(size=(n_images, regions.max()))
    gains = np.column_stack([np.ones(n_images), amplitudes])[:, regions]
    noise = gaussian_filter(rng.standard_normal(shape), smoothing, axes=(1, 2))
    images = gains * rng.uniform(size=shape) + noise
    return images.reshape(n_images, -1).astype(np.float32), amplitudes.sum(axis=1)
