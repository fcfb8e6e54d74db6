"""Writes training curves for TensorBoard."""

from pathlib import Path


class TensorBoardLogger:
    """Logs scalars to TensorBoard event files.

    Args:
        directory: The log directory. None disables logging.
        first_step: Events that an earlier run logged at or after this step are discarded.
    """

    def __init__(self, directory: Path | None, first_step: int) -> None:
        self._writer = None
        if directory:
            from torch.utils.tensorboard import SummaryWriter  # An optional dependency.

            self._writer = SummaryWriter(str(directory), purge_step=first_step)

    def log_scalars(self, step: int, **scalars: float) -> None:
        """Log each keyword argument under its name."""
        if self._writer:
            for name, value in scalars.items():
                self._writer.add_scalar(name, value, step)

    def flush(self) -> None:
        """Write pending events to disk."""
        if self._writer:
            self._writer.flush()

    def close(self) -> None:
        """Flush and close the event file."""
        if self._writer:
            self._writer.close()
