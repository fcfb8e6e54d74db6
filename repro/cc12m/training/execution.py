"""Training options that are not part of any cache key, and so may change when a run resumes."""

from importlib.util import find_spec
from pathlib import Path

from pydantic import NonNegativeFloat, PositiveInt

from cc12m.config import Settings
from cc12m.errors import UserError
from cc12m.files import check_writable


class Execution(Settings):
    """Gradient accumulation, checkpointing and logging options.

    Attributes:
        accumulate: Micro-batches per step on each rank. It applies only to captioners.
        checkpoint_every: The interval between checkpoints, in seconds.
        tensorboard: The TensorBoard log directory. None disables logging.
    """

    accumulate: PositiveInt = 1
    checkpoint_every: NonNegativeFloat = 300
    tensorboard: Path | None = None

    def check_tensorboard(self) -> None:
        """Check that TensorBoard logs can be written, if they are requested.

        Raises:
            UserError: The package is not installed, or the directory is not writable.
        """
        if self.tensorboard:
            if not find_spec("tensorboard"):
                raise UserError("--tensorboard requires a package: pip install tensorboard")
            check_writable(self.tensorboard, "--tensorboard")


DEFAULT_EXECUTION = Execution()
