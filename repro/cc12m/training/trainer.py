"""The optimizer step on one or more ranks, and the state that a checkpoint must restore."""

import copy
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from cc12m.features.loader import ImageCaptionPairs, RankBatch, TrainingBatch
from cc12m.models.dual_encoder import BatchShard, DualEncoder
from cc12m.models.ranks import SINGLE_PROCESS, Ranks, wrap_collective_errors
from cc12m.models.runtime import Runtime
from cc12m.training.losses import (
    DeviceBatch,
    NotFiniteError,
    compute_batch_loss,
    compute_held_out_loss,
    prepare_batch,
)
from cc12m.training.schedule import Schedule
from cc12m.training.step_metrics import StepMetrics
from cc12m_kernels import default_backend, enable_compilation

# Our unmeasured estimate of the step count at which `torch.compile` saves as much time as it takes.
_MIN_STEPS_TO_COMPILE = 2000
_MAX_GRADIENT_NORM = 1.0


class MicroBatch(NamedTuple):
    """The input of one forward pass, and the factor that its loss is multiplied by."""

    batch: DeviceBatch
    loss_weight: float


class Trainer:
    """Owns the AdamW optimizer and the exponential moving average (EMA) of a model's weights.

    Args:
        model: A module with the signature of `Captioner.forward`, which returns the loss.
        schedule: The hyperparameters.
        runtime: The device that `model` is on, and the autocast dtype.
        ranks: The processes that share each batch.

    Attributes:
        is_contrastive: Whether the loss is contrastive. That loss is not a sum over micro-batches,
            so its gradients cannot be accumulated.
        ema_model: A copy of `model` with the EMA weights.
        best_weights: The `state_dict` of `ema_model` at the last `save_best_weights`.
    """

    def __init__(
        self, model: nn.Module, schedule: Schedule, runtime: Runtime, ranks: Ranks = SINGLE_PROCESS
    ) -> None:
        self._model = model.train()
        self._schedule = schedule
        self._runtime = runtime
        self._ranks = ranks
        self._compile_layers = (
            default_backend(runtime.device) == "triton"
            and runtime.dtype != torch.float32
            and schedule.steps >= _MIN_STEPS_TO_COMPILE
        )
        self.is_contrastive = isinstance(model, DualEncoder)
        self.ema_model = copy.deepcopy(model).eval().requires_grad_(False)
        self.best_weights: dict[str, Tensor] = {}
        self._parameters: list[Tensor] = list(model.parameters())
        self._ema_parameters: list[Tensor] = list(self.ema_model.parameters())
        parameter_groups: list[dict[str, object]] = [
            {"params": [p for p in self._parameters if p.ndim > 1]},
            {"params": [p for p in self._parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(
            parameter_groups, betas=(0.9, 0.98), weight_decay=schedule.weight_decay, fused=True
        )
        self._distributed_model = _wrap_in_ddp(model) if ranks.world_size > 1 else None

    def prepare(self, rank_batch: RankBatch) -> list[MicroBatch]:
        """Do all of a step's work that does not need the weights. Any thread may call this.

        A contrastive model takes exactly one micro-batch.
        """
        if self.is_contrastive:
            (batch,) = rank_batch.micro_batches
            shard = BatchShard(self._ranks.rank, rank_batch.caption_counts, rank_batch.image_count)
            return [MicroBatch(prepare_batch(self._model, batch, shard=shard), loss_weight=1.0)]
        # The loss is a mean over tokens, and DistributedDataParallel takes the mean over ranks.
        tokens_per_rank = rank_batch.token_count / self._ranks.world_size
        return [
            MicroBatch(prepare_batch(self._model, batch), len(batch.tokens) / tokens_per_rank)
            for batch in rank_batch.micro_batches
        ]

    def settle_gradient_buckets(self, micro_batches: Sequence[MicroBatch]) -> None:
        """Run a backward pass that changes no state. Several ranks call this before any step.

        DistributedDataParallel rearranges its buckets once, after the first backward pass, and that
        changes the summation order. The first step of a resumed run must use the final order.
        """
        rng_state = self._runtime.get_rng_state()
        self.backward(micro_batches)
        self._optimizer.zero_grad()
        self._runtime.set_rng_state(rng_state)

    def backward(self, micro_batches: Sequence[MicroBatch]) -> Tensor:
        """Compute the global batch's gradients from this rank's `micro_batches`. All ranks call it.

        Returns:
            This rank's loss. The mean over all ranks is the loss of the global batch.
        """
        *first_batches, last_batch = micro_batches
        with wrap_collective_errors():
            with self._defer_gradient_reduction():
                losses = [self._accumulate_gradients(batch) for batch in first_batches]
            return sum(losses, start=self._accumulate_gradients(last_batch))

    def launch_step(self, step: int, micro_batches: Sequence[MicroBatch]) -> StepMetrics:
        """Run one optimizer step and update the EMA, without waiting for the device.

        Args:
            step: The step number, starting at 1.
            micro_batches: The result of `prepare`.
        """
        schedule = self._schedule
        learning_rate = schedule.learning_rate * min(1, step / schedule.warmup)
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        loss = self.backward(micro_batches)
        gradient_norm = nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        self._optimizer.step()
        self._optimizer.zero_grad()
        # The horizon starts short, so that the initial weights decay out of the average quickly.
        ema_horizon = min(schedule.average_over, 1 + step / 4)
        update_ema = get_ema_multi_avg_fn(decay=1 - 1 / ema_horizon)
        update_ema(self._ema_parameters, self._parameters, step)
        return StepMetrics(step, learning_rate, loss, gradient_norm)

    def step(self, step: int, batch: TrainingBatch) -> float:
        """Run one step on `batch` in a single process, wait for it, and return the loss."""
        return self.launch_step(step, self.prepare(RankBatch.from_batch(batch))).loss.item()

    def compute_held_out_loss(self, held_out: Sequence[ImageCaptionPairs]) -> float:
        """Return the loss of `ema_model` on `held_out`. All ranks call it."""
        batch_size = self._schedule.images
        return compute_held_out_loss(
            self.ema_model, held_out, batch_size, self._runtime, self._ranks
        )

    def save_best_weights(self) -> None:
        """Copy the current EMA weights to `best_weights`."""
        self.best_weights = copy.deepcopy(self.ema_model.state_dict())

    def state_dict(self) -> dict[str, Tensor]:
        """Return the model, EMA, best, optimizer and RNG state, with keys `SECTION/NAME`.

        All ranks must call this, because it gathers every rank's RNG state.

        Raises:
            NotFiniteError: The last update overflowed, which no loss has shown yet.
        """
        weights = [*self._parameters, *self._ema_parameters]
        if not nn.utils.get_total_norm(weights, norm_type=math.inf).isfinite():
            raise NotFiniteError("largest weight")
        rng_states = self._ranks.all_gather_object(self._runtime.get_rng_state().numpy())
        optimizer_states = self._optimizer.state_dict()["state"]
        sections = {
            "model": self._model.state_dict(),
            "average": self.ema_model.state_dict(),
            "best": self.best_weights,
            "random": {str(rank): torch.from_numpy(state) for rank, state in enumerate(rng_states)},
            **{f"adam{index}": state for index, state in optimizer_states.items()},
        }
        return {
            f"{section}/{name}": tensor
            for section, tensors in sections.items()
            for name, tensor in tensors.items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore a `state` that `state_dict` returned, possibly with a different world size."""
        sections: dict[str, dict[str, Tensor]] = {"best": {}}
        for key, tensor in state.items():
            section, _, name = key.partition("/")
            sections.setdefault(section, {})[name] = tensor.clone()
        self._model.load_state_dict(sections.pop("model"))
        self.ema_model.load_state_dict(sections.pop("average"))
        self.best_weights = sections.pop("best")
        # A rank that did not exist in the saved run keeps its freshly seeded RNG state.
        if (rng_state := sections.pop("random").get(str(self._ranks.rank))) is not None:
            self._runtime.set_rng_state(rng_state)
        optimizer_states = {
            int(section.removeprefix("adam")): tensors for section, tensors in sections.items()
        }
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": optimizer_states})

    def _defer_gradient_reduction(self) -> AbstractContextManager[None]:
        return self._distributed_model.no_sync() if self._distributed_model else nullcontext()

    def _accumulate_gradients(self, micro_batch: MicroBatch) -> Tensor:
        """Run the forward and backward pass of `micro_batch`, and return its weighted loss."""
        model = self._distributed_model or self._model
        label_smoothing = self._schedule.label_smoothing
        with enable_compilation(self._compile_layers):
            loss = compute_batch_loss(model, micro_batch.batch, label_smoothing, self._runtime)
        loss = micro_batch.loss_weight * loss
        loss.backward()
        return loss.detach()


def _wrap_in_ddp(model: nn.Module) -> DistributedDataParallel:
    # Layers are compiled one at a time, so the compiler need not split graphs at bucket boundaries.
    torch._dynamo.config.optimize_ddp = False
    with wrap_collective_errors():
        distributed_model = DistributedDataParallel(model, gradient_as_bucket_view=True)
    # The buffers are constant. The constructor's argument for this differs between torch versions.
    distributed_model.broadcast_buffers = False
    return distributed_model
