"""Reads the losses of several training steps at once, because each read waits for the device."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cc12m.models.ranks import Ranks
from cc12m.training.losses import NotFiniteError
from cc12m.training.tensorboard_logger import TensorBoardLogger

# Our choice. A run that has diverged continues for fewer than this many steps.
_MAX_PENDING_STEPS = 20


class StepMetrics(NamedTuple):
    """The results of one step. The device may not have computed its tensors yet.

    Attributes:
        step: The step number, starting at 1.
        learning_rate: The learning rate of the step.
        loss: This rank's loss. The mean over all ranks is the loss of the global batch.
        gradient_norm: The norm before clipping.
    """

    step: int
    learning_rate: float
    loss: Tensor
    gradient_norm: Tensor


class MetricsBuffer:
    """Checks and logs steps' metrics in groups. All of `ranks` must make the same calls."""

    def __init__(self, logger: TensorBoardLogger, ranks: Ranks) -> None:
        self._logger = logger
        self._ranks = ranks
        self._pending: list[StepMetrics] = []

    def append(self, metrics: StepMetrics) -> None:
        """Add a step's `metrics`, and call `flush` if the buffer is full."""
        self._pending.append(metrics)
        if len(self._pending) == _MAX_PENDING_STEPS:
            self.flush()

    def flush(self) -> None:
        """Wait for the pending steps and log them. Call this before using or saving the weights.

        Raises:
            NotFiniteError: A loss or gradient norm is not finite. It names the first such step.
        """
        pending, self._pending = self._pending, []
        if not pending:
            return
        values = torch.stack([torch.stack([step.loss, step.gradient_norm]) for step in pending])
        rows = self._ranks.all_reduce_mean(values).tolist()
        for metrics, (loss, gradient_norm) in zip(pending, rows, strict=True):
            if not math.isfinite(loss):
                raise NotFiniteError("loss", metrics.step)
            if not math.isfinite(gradient_norm):
                raise NotFiniteError("gradient", metrics.step)
            self._logger.log_scalars(
                metrics.step, loss=loss, rate=metrics.learning_rate, gradient=gradient_norm
            )
