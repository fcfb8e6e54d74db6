"""The training loop for both objectives, with early stopping and resumable checkpoints."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import torch

from cc12m.errors import UserError
from cc12m.features.loader import BatchLoader, ImageCaptionPairs
from cc12m.features.prefetch import prefetch_map
from cc12m.models.dual_encoder import DualEncoder
from cc12m.models.encoders import VisionLanguageModel
from cc12m.models.ranks import SINGLE_PROCESS, Ranks
from cc12m.models.runtime import Runtime
from cc12m.progress import print_notice, track_progress
from cc12m.results.provenance import get_software_versions
from cc12m.results.record import TrainingSummary
from cc12m.training.checkpoints import CheckpointManager, TrainState
from cc12m.training.execution import DEFAULT_EXECUTION, Execution
from cc12m.training.losses import NotFiniteError
from cc12m.training.schedule import Schedule
from cc12m.training.step_metrics import MetricsBuffer
from cc12m.training.tensorboard_logger import TensorBoardLogger
from cc12m.training.trainer import MicroBatch, Trainer
from cc12m_kernels import KernelCheckError, default_backend, verify_kernels

# The CPU generator uses only the low 32 bits of a seed, so the rank cannot go in the high bits.
_RANK_SEED_STRIDE = 1_000_003


def train(
    model: VisionLanguageModel,
    corpora: Sequence[ImageCaptionPairs],
    held_out: Sequence[ImageCaptionPairs],
    schedule: Schedule,
    *,
    seed: int,
    runtime: Runtime,
    label: str,
    ranks: Ranks = SINGLE_PROCESS,
    execution: Execution = DEFAULT_EXECUTION,
    checkpoint_directory: Path | None = None,
) -> TrainingSummary:
    """Train `model` in place. It ends in evaluation mode, with the best EMA weights loaded.

    Args:
        model: A captioner or dual encoder, with identical weights on all ranks.
        corpora: The training data is their union.
        held_out: The validation data for early stopping and for selecting the best weights.
        schedule: The hyperparameters.
        seed: Seeds the batch order and dropout.
        runtime: The device that `model` is on, and the autocast dtype.
        label: Names this stage in progress output and error messages.
        ranks: The processes that share each batch.
        execution: Gradient accumulation, checkpointing and logging options.
        checkpoint_directory: Where checkpoints are saved and resumed from. None disables both.

    Returns:
        The step counts, the held-out losses, and the hardware and software used.

    Raises:
        UserError: A Triton kernel fails its self-check, a batch has fewer images than there are
            ranks, the ranks find different checkpoints, or a loss or gradient is not finite.
    """
    _verify_kernels(model, runtime)
    torch.manual_seed(seed + ranks.rank * _RANK_SEED_STRIDE)
    trainer = Trainer(model, schedule, runtime, ranks)
    loader = BatchLoader(corpora, schedule.images, schedule.captions, seed)
    if loader.batch_size < ranks.world_size:
        raise UserError(
            f"{label}: {ranks.world_size} ranks cannot share a batch of {loader.batch_size} "
            "images. Start fewer processes."
        )
    accumulation_steps = 1 if trainer.is_contrastive else execution.accumulate
    state = TrainState(split=(ranks.world_size, accumulation_steps))
    checkpoints = CheckpointManager(checkpoint_directory) if checkpoint_directory else None
    if checkpoints:
        state, messages = _resume_from_checkpoint(trainer, checkpoints, state)
        _check_same_step(state.step, checkpoints.directory, ranks)
        if messages and ranks.is_main_process:
            print_notice(f"{label}: {'; '.join(messages)}")

    def iter_prepared_batches(steps: range) -> Iterator[list[MicroBatch]]:
        batches = loader.iter_rank_batches(steps, ranks.rank, ranks.world_size, accumulation_steps)
        return prefetch_map(trainer.prepare, batches, prefetch_count=1)

    if ranks.world_size > 1:
        trainer.settle_gradient_buckets(*iter_prepared_batches(range(1)))
    log_directory = execution.tensorboard if ranks.is_main_process else None
    last_checkpoint_time = time.monotonic()
    try:
        with (
            closing(TensorBoardLogger(log_directory, first_step=state.step + 1)) as logger,
            track_progress(
                label, schedule.steps, completed=state.step, enabled=ranks.is_main_process
            ) as advance_progress,
        ):
            metrics = MetricsBuffer(logger, ranks)
            for micro_batches in iter_prepared_batches(range(state.step, schedule.steps)):
                state.step += 1
                metrics.append(trainer.launch_step(state.step, micro_batches))
                advance_progress(1)
                is_last_step = state.step == schedule.steps
                if is_last_step or state.step % (schedule.select_every or schedule.steps) == 0:
                    metrics.flush()
                    evaluations_since_best = _evaluate_and_save_best(trainer, held_out, state)
                    logger.log_scalars(state.step, held_out_loss=state.held_out_loss[state.step])
                    if is_last_step or evaluations_since_best >= schedule.patience:
                        break
                is_due = time.monotonic() - last_checkpoint_time >= execution.checkpoint_every
                # Rank 0's clock decides, so that all ranks call the same collectives.
                if checkpoints and ranks.broadcast_flag(is_due):
                    metrics.flush()
                    tensors = trainer.state_dict()
                    if ranks.is_main_process:
                        logger.flush()
                        checkpoints.save(state, tensors)
                    ranks.barrier()
                    last_checkpoint_time = time.monotonic()
    except NotFiniteError as error:
        step = error.step or state.step
        message = f"{label}: the {error} is not finite at step {step:,}. Lower the learning rate."
        if checkpoints and (latest_path := ranks.broadcast_object(checkpoints.latest_path)):
            message += f" The last valid checkpoint is {latest_path}."
        raise UserError(message) from None
    if state.step < schedule.steps and ranks.is_main_process:
        print_notice(f"{label}: stopped early. The best step was {state.best_step:,}.")
    model.load_state_dict(trainer.best_weights)
    model.eval()
    return _build_summary(state, runtime)


def _verify_kernels(model: VisionLanguageModel, runtime: Runtime) -> None:
    """If Triton is used, compare its kernels with the torch back end at the sizes of `model`."""
    width, head_count = model.architecture.width, model.architecture.heads
    try:
        verify_kernels(
            runtime.device,
            runtime.dtype,
            head_dim=width // head_count,
            embedding_dim=width if isinstance(model, DualEncoder) else None,
        )
    except KernelCheckError as error:
        raise UserError(str(error)) from error


def _resume_from_checkpoint(
    trainer: Trainer, checkpoints: CheckpointManager, initial_state: TrainState
) -> tuple[TrainState, list[str]]:
    """Load the latest valid checkpoint, if any. Return the state and messages for the user."""
    checkpoint = checkpoints.load()
    messages = [
        f"skipped {path}, which is truncated or corrupt" for path in checkpoints.corrupt_paths
    ]
    if checkpoint is None:
        if checkpoints.corrupt_paths:
            messages.append(
                f"no checkpoint in {checkpoints.directory} passed its CRC32 check, so training "
                "restarts from the first step"
            )
        return initial_state, messages
    state, tensors = checkpoint
    trainer.load_state_dict(tensors)
    messages.append(f"resuming after step {state.step:,}")
    if state.split != initial_state.split:
        messages.append(
            f"the checkpoint was saved with {_format_batch_split(*state.split)}, so dropout masks "
            "and rounding will differ from that run"
        )
    return state.model_copy(update={"split": initial_state.split}), messages


def _check_same_step(step: int, checkpoint_directory: Path, ranks: Ranks) -> None:
    """Raise `UserError` unless all ranks resume at `step`. Each reads the checkpoints by itself."""
    steps = ranks.all_gather_object(step)
    if len(set(steps)) > 1:
        raise UserError(
            f"The ranks found checkpoints of different steps in {checkpoint_directory}: {steps}. "
            "Check that all nodes share this directory, then rerun the same command."
        )


def _evaluate_and_save_best(
    trainer: Trainer, held_out: Sequence[ImageCaptionPairs], state: TrainState
) -> int:
    """Record the held-out loss, and return the number of evaluations since the best one."""
    losses = state.held_out_loss
    losses[state.step] = trainer.compute_held_out_loss(held_out)
    if losses[state.step] < losses.get(state.best_step, math.inf):
        state.best_step = state.step
        trainer.save_best_weights()
    return sum(step > state.best_step for step in losses)


def _build_summary(state: TrainState, runtime: Runtime) -> TrainingSummary:
    device = runtime.hardware
    if state.split != (1, 1):
        device += f" ({_format_batch_split(*state.split)})"
    return TrainingSummary(
        steps=state.step,
        selected_step=state.best_step,
        held_out_loss=state.held_out_loss,
        device=device,
        attention_backend=default_backend(runtime.device),
        **vars(get_software_versions()),
    )


def _format_batch_split(world_size: int, accumulation_steps: int) -> str:
    return f"ranks: {world_size}, accumulation steps: {accumulation_steps}"
