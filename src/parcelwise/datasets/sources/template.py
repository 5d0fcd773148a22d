"""The MNI152 brain mask that ships with nilearn."""

from nilearn.datasets import load_mni152_brain_mask

from parcelwise.spaces.volume.space import VolumeSpace, load_mask


def load_template_mask(resolution: int = 2) -> VolumeSpace:
    return load_mask(load_mni152_brain_mask(resolution=resolution))
