"""The training loop: Adam on the cross-entropy, with step decay of the learning rate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim.adam import adam

from parcelwise.core.errors import InputError
from parcelwise.models.networks import devices
from parcelwise.models.networks.batches import Batches
from parcelwise.models.networks.graphs import GraphCache
from parcelwise.models.networks.models import Network
from parcelwise.models.networks.options import check_count, check_counts, check_parameter

BETAS = 0.5, 0.9
_EPSILON = 1e-8
_DECAY_FACTOR = 0.1


@dataclass(frozen=True)
class TrainingConfig:
    """Hyperparameters. The learning rate is multiplied by 0.1 after each of ``milestones``."""

    epochs: int
    learning_rate: float
    batch_size: int
    milestones: Sequence[int]
    seed: int

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs)
        check_count("batch_size", self.batch_size)
        check_counts("milestones", self.milestones, allow_empty=True)
        is_valid = isinstance(self.learning_rate, Real) and 0 < self.learning_rate < np.inf
        check_parameter(is_valid, "learning_rate", self.learning_rate, "above 0")

    def compute_learning_rate(self, epoch: int) -> float:
        decay_count = sum(epoch >= milestone for milestone in self.milestones)
        return self.learning_rate * _DECAY_FACTOR**decay_count

    def draw_permutation(self, epoch: int, n_samples: int) -> Tensor:
        """Return the sample order, which depends only on ``seed`` and ``epoch``."""
        seed = np.random.SeedSequence(self.seed, spawn_key=[epoch])
        return torch.from_numpy(np.random.default_rng(seed).permutation(n_samples))


class Trainer:
    """A fit in progress. On a GPU, use it on a stream other than the default one."""

    def __init__(self, network: Network, batches: Batches, config: TrainingConfig) -> None:
        device = batches.device
        self.network, self.batches, self.config = network.to(device, torch.float32), batches, config
        self.parameters: list[Tensor] = list(network.parameters())
        # Adam's state is kept here, since building a torch optimiser imports torch's compiler,
        # which takes longer than a small fit.
        self.first_moments = [torch.zeros_like(p) for p in self.parameters]
        self.second_moments = [torch.zeros_like(p) for p in self.parameters]
        self.step_counts = torch.zeros(len(self.parameters), dtype=torch.float32, device=device)
        self._count_views = list(self.step_counts)
        self.loss_sums = torch.zeros(config.epochs, dtype=torch.float64, device=device)
        values = batches.direct_values
        self._score_rows = None if values is None else network.create_row_scorer(values)
        self._graphs = GraphCache() if devices.is_optimized(device) else None
        # A graph reads the learning rate from memory, since it would keep a float unchanged.
        self._learning_rate: Any = self.step_counts.new_zeros(()) if self._graphs else None
        self.steps_per_epoch = -(-len(batches) // config.batch_size)
        self.step_count = 0

    def iter_steps(self) -> Iterator[None]:
        """Run the remaining steps, yielding after each."""
        while self.step_count < self.config.epochs * self.steps_per_epoch:
            epoch, completed_steps = divmod(self.step_count, self.steps_per_epoch)
            if self._graphs:
                self._learning_rate.fill_(self.config.compute_learning_rate(epoch))
            else:
                self._learning_rate = self.config.compute_learning_rate(epoch)
            order = self.config.draw_permutation(epoch, len(self.batches))
            remaining_rows = order[completed_steps * self.config.batch_size :]
            for inputs in self.batches.iter_inputs(remaining_rows):
                self._run_step(inputs, epoch)
                yield

    def release_graphs(self) -> None:
        """Destroy the CUDA graphs now: a garbage collection during a later capture would fail."""
        if self._graphs:
            self._graphs.clear()

    def _run_step(self, batch_inputs: tuple[Tensor, ...], epoch: int) -> None:
        def update_network(*inputs: Tensor) -> list[Tensor]:
            count = len(batch_inputs)
            losses, gradients = self._compute_gradients(inputs[:count], inputs[count:])
            self._update_parameters(gradients)
            return losses

        inputs = *batch_inputs, *self.network.draw_step_inputs(self.step_count)
        run_update = partial(self._graphs.run, update_network) if self._graphs else update_network
        for loss in run_update(*inputs):
            self.loss_sums[epoch].add_(loss)
        self.step_count += 1

    @torch.enable_grad()
    def _compute_gradients(
        self, batch_inputs: Sequence[Tensor], step_inputs: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return the summed loss of each microbatch, and the gradients of the mean loss."""
        indices = batch_inputs[0]
        x = indices[0] if self._score_rows else self.batches.assemble_samples(*batch_inputs)
        y = indices[2]
        size = self.network.get_microbatch_size(len(y))
        losses: list[Tensor] = []
        totals: list[Tensor] = []
        microbatches = zip(x.split(size), y.split(size), strict=True) if size < len(y) else [(x, y)]
        for x_microbatch, y_microbatch in microbatches:
            if self._score_rows:
                scores = self._score_rows(x_microbatch)
            else:
                scores = self.network.compute_training_scores(x_microbatch, *step_inputs)
            loss = cross_entropy(scores, y_microbatch, reduction="sum")
            losses.append(loss.detach())
            gradients = torch.autograd.grad(loss / len(y), self.parameters)
            totals = list(map(torch.add, totals, gradients, strict=True) if totals else gradients)
        return losses, [total.contiguous() for total in totals]

    @torch.no_grad()
    def _update_parameters(self, gradients: list[Tensor]) -> None:
        state = self.parameters, gradients, self.first_moments, self.second_moments
        if devices.supports_triton(self.step_counts):
            from parcelwise.models.networks.gpu.adam import update_parameter

            self.step_counts += 1
            for tensors in zip(*state, strict=True):
                update_parameter((*tensors, self.step_counts, self._learning_rate), BETAS, _EPSILON)
            return
        adam(
            *state,
            [],
            self._count_views,
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=self._learning_rate,
            weight_decay=0.0,
            eps=_EPSILON,
            maximize=False,
        )

    def get_state(self) -> dict[str, Tensor]:
        """Return views of the parameters, the optimiser state and the losses."""
        moments = *self.first_moments, *self.second_moments
        tensors = [*self.parameters, *moments, *self.step_counts, self.loss_sums]
        state = {str(index): tensor.detach() for index, tensor in enumerate(tensors)}
        return state | {"step_count": torch.tensor(self.step_count)}

    def load_state(self, saved_state: dict[str, Tensor]) -> None:
        for name, tensor in self.get_state().items():
            tensor.copy_(saved_state[name])
        self.step_count = int(saved_state["step_count"])

    def check_finite(self) -> None:
        # An infinite second moment zeroes the update, which would resemble convergence.
        sums = [t.detach().sum() for t in (self.loss_sums, *self.parameters, *self.second_moments)]
        if not torch.stack(sums).isfinite().all():
            raise InputError(
                "Training diverged: the loss or the weights are no longer finite. Check that the "
                "maps are finite, then set standardize to true or lower learning_rate."
            )
