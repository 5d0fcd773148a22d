import pytest
import torch

from parcelwise.models.networks.memory import allocate_tensor


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(3, 5), (1100, 1001)])
def test_tensors_are_aligned_and_writable(shape, dtype):
    tensor = allocate_tensor(shape, torch.zeros(1, dtype=dtype)).fill_(1)
    assert (tensor.shape, tensor.dtype, tensor.data_ptr() % 64) == (shape, dtype, 0)
    assert tensor.sum() == shape[0] * shape[1]
