"""A small synthetic study in MNI space, which needs no download."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from parcelwise.datasets.sources.template import load_template_mask
from parcelwise.spaces.volume.space import VolumeSpace

# The activation foci of each class, in MNI millimetres.
_FOCI = {
    "left hand": [(38, -22, 56), (-20, -52, -24)],
    "right hand": [(-38, -22, 56), (20, -52, -24)],
    "listening": [(-54, -20, 6), (54, -20, 6)],
    "viewing": [(-14, -90, 2), (14, -90, 2)],
}
_WIDTH_MM, _JITTER_MM, _AMPLITUDE = 8, 4, 1.3


def write_demo(directory: Path, n_subjects: int | None = None, seed: int = 0) -> pd.DataFrame:
    """Write a map for each subject and class to ``directory``, and return their table."""
    rng = np.random.default_rng(seed)
    mask = load_template_mask(resolution=4)
    directory.mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(1, (n_subjects or 30) + 1):
        subject, subject_effect = f"sub-{number:02d}", _draw_smooth_noise(mask, rng)
        for label, foci in _FOCI.items():
            centres = np.array(foci) + rng.normal(0, _JITTER_MM, (len(foci), 3))
            distances = np.linalg.norm(mask.coordinates[:, None] - centres, axis=-1)
            signal = np.exp(-0.5 * (distances / _WIDTH_MM) ** 2).sum(axis=1)
            values = _AMPLITUDE * signal + 0.5 * subject_effect + _draw_smooth_noise(mask, rng)
            name = f"{subject}_{label.replace(' ', '-')}.nii.gz"
            mask.to_img(values.astype(np.float32)).to_filename(directory / name)
            rows.append({"path": f"{directory.name}/{name}", "subject": subject, "label": label})
    return pd.DataFrame(rows)


def _draw_smooth_noise(mask: VolumeSpace, rng: np.random.Generator) -> np.ndarray:
    values = gaussian_filter(rng.standard_normal(mask.grid.shape), 0.8)[mask.voxels]
    return values / values.std()
