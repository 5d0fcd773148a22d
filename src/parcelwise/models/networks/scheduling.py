"""Running training jobs to completion, on one resident copy of the matrix that they share."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch
from tqdm import tqdm

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike
from parcelwise.core.matrix import Matrix
from parcelwise.models.networks import devices
from parcelwise.models.networks.batches import (
    Batches,
    ResidentMatrix,
    group_by_source,
    load_resident,
)
from parcelwise.models.networks.checkpoint import Checkpoint
from parcelwise.models.networks.models import Network
from parcelwise.models.networks.training import Trainer, TrainingConfig

# Most kernels of a step fill only part of a GPU, so fits on separate streams overlap.
_MAX_CONCURRENT_JOBS = 4
# A job's estimated GPU memory: activations, and six float32 values for each parameter.
_JOB_BYTES, _BYTES_PER_PARAMETER = 2**31, 24


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """A ``network`` to train in place. ``y`` holds each sample's zero-based class index.

    ``on_finish`` receives the mean loss of each epoch, while the network is still on the device.
    """

    network: Network
    X: Matrix
    y: np.ndarray
    config: TrainingConfig
    on_finish: Callable[[np.ndarray], None]
    checkpoint_path: PathLike | None = None


def train_networks(jobs: Sequence[TrainingJob], device: torch.device) -> None:
    """Run ``jobs``. The result of each does not depend on the others."""
    try:
        with devices.use_deterministic_float32():
            for indices in group_by_source([job.X for job in jobs], device):
                _train_group([jobs[index] for index in indices], device)
    except torch.OutOfMemoryError as error:
        batch_size = max(job.config.batch_size for job in jobs)
        raise InputError(
            f"The GPU ran out of memory with batches of {batch_size}. Lower batch_size, "
            "reduce the layer widths, request a larger GPU, or set device to 'cpu'."
        ) from error


def _train_group(jobs: Sequence[TrainingJob], device: torch.device) -> None:
    resident = load_resident([job.X for job in jobs], device)
    if resident is None and len(jobs) > 1:
        # The rows of one job may fit where their union does not.
        for job in jobs:
            _train_group([job], device)
        return
    for concurrent in batched(jobs, _count_concurrent_jobs(jobs, device), strict=False):
        with ExitStack() as stack:
            iterators = (closing(_iter_job_steps(job, device, resident)) for job in concurrent)
            _interleave_steps(list(map(stack.enter_context, iterators)), device)


def _count_concurrent_jobs(jobs: Sequence[TrainingJob], device: torch.device) -> int:
    if device.type != "cuda":
        return 1
    parameter_count = max(sum(p.numel() for p in job.network.parameters()) for job in jobs)
    job_bytes = _JOB_BYTES + _BYTES_PER_PARAMETER * parameter_count
    return max(1, min(_MAX_CONCURRENT_JOBS, devices.get_free_gpu_bytes(device) // job_bytes))


def _interleave_steps(iterators: Sequence[Iterator[bool]], device: torch.device) -> None:
    """Advance the ``iterators`` in turn until all are exhausted, each on a separate stream."""
    active = {steps: devices.get_stream(device, index) for index, steps in enumerate(iterators)}
    while active:
        for steps, stream in list(active.items()):
            with torch.cuda.stream(stream) if stream else nullcontext():
                if not next(steps, False):
                    del active[steps]


def _iter_job_steps(
    job: TrainingJob, device: torch.device, resident: ResidentMatrix | None
) -> Generator[bool]:
    """Run ``job``, yielding True after each step."""
    config, network = job.config, job.network
    trainer = Trainer(network, Batches(job.X, job.y, config.batch_size, device, resident), config)
    checkpoint = None
    if job.checkpoint_path is not None:
        initial_state = {**network.state_dict(), "y": torch.from_numpy(job.y)}
        checkpoint = Checkpoint(job.checkpoint_path, job.X, f"{config} {network}", initial_state)
    if checkpoint and (saved_state := checkpoint.load()):
        trainer.load_state(saved_state)
        del saved_state
    total_steps = config.epochs * trainer.steps_per_epoch
    steps, initial = trainer.iter_steps(), trainer.step_count
    try:
        for _ in tqdm(steps, "Training", total_steps, initial=initial, delay=2, mininterval=2):
            if trainer.step_count % trainer.steps_per_epoch == 0:
                trainer.check_finite()
            if checkpoint and checkpoint.is_due():
                trainer.check_finite()
                checkpoint.save(trainer.get_state())
            yield True
    finally:
        trainer.release_graphs()
    if checkpoint:
        checkpoint.remove()
    loss_curve = trainer.loss_sums.cpu().numpy() / len(job.y)
    del trainer
    job.on_finish(loss_curve)
    network.cpu()
