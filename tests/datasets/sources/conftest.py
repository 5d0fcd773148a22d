import nibabel as nib
import numpy as np
import pytest

SHAPE = (7, 8, 6)
AFFINE = np.diag([2.0, 2.0, 3.0, 1.0])


@pytest.fixture
def write_image(tmp_path):
    """Write a map, or a scan that is five common sources plus noise and a large offset."""

    def write_nifti(name, n_volumes=None, seed=0):
        rng = np.random.default_rng(seed)
        if n_volumes is None:
            data = rng.normal(size=SHAPE)
        else:
            sources = np.random.default_rng(99).normal(size=(*SHAPE, 5))
            data = 1000 + sources @ rng.normal(size=(5, n_volumes))
            data += rng.normal(size=data.shape)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        nib.Nifti1Image(data.astype(np.float32), AFFINE).to_filename(path)
        return path

    return write_nifti


@pytest.fixture
def mask_img():
    mask = np.zeros(SHAPE, np.uint8)
    mask[1:, 1:-1, :-1] = 1
    return nib.Nifti1Image(mask, AFFINE)


@pytest.fixture
def corrupt_file():
    def flip_middle_byte(path):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 0xFF
        path.write_bytes(content)

    return flip_middle_byte
