"""Saves and loads training checkpoints, each one file named `step-STEP-CRC32.safetensors`."""

import zlib
from pathlib import Path

import safetensors.torch
from pydantic import BaseModel
from torch import Tensor

from cc12m.files import sync_file, write_bytes

_TRAIN_STATE_KEY = "position"


class TrainState(BaseModel):
    """The progress of a training run, stored as JSON in a checkpoint's metadata.

    Attributes:
        step: The number of completed steps.
        held_out_loss: The validation loss at each evaluated step.
        best_step: The step with the lowest validation loss.
        split: How each batch was divided: `(world_size, accumulation_steps)`.
    """

    step: int = 0
    held_out_loss: dict[int, float] = {}
    best_step: int = 0
    split: tuple[int, int]


class CheckpointManager:
    """Keeps the two most recent checkpoints of a run in `directory`.

    Attributes:
        latest_path: The most recent checkpoint known to be valid, if any.
        corrupt_paths: The checkpoints that failed their CRC32 check in `load`.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.latest_path: Path | None = None
        self.corrupt_paths: list[Path] = []

    def save(self, train_state: TrainState, tensors: dict[str, Tensor]) -> None:
        """Write a checkpoint atomically, then delete all others except the previous valid one."""
        content = safetensors.torch.save(tensors, {_TRAIN_STATE_KEY: train_state.model_dump_json()})
        path = self.directory / f"step-{train_state.step:09}-{_compute_crc32(content)}.safetensors"
        write_bytes(path, content)
        sync_file(path)
        for old_path in set(self._list_newest_first()) - {path, self.latest_path}:
            old_path.unlink()
        self.latest_path = path

    def load(self) -> tuple[TrainState, dict[str, Tensor]] | None:
        """Return the most recent checkpoint that passes its CRC32 check, or None."""
        for path in self._list_newest_first():
            content = path.read_bytes()
            if path.stem.endswith(_compute_crc32(content)):
                self.latest_path = path
                with safetensors.safe_open(path, "pt") as file:
                    train_state = TrainState.model_validate_json(file.metadata()[_TRAIN_STATE_KEY])
                return train_state, safetensors.torch.load(content)
            self.corrupt_paths.append(path)
        return None

    def _list_newest_first(self) -> list[Path]:
        return sorted(self.directory.glob("step-*.safetensors"), reverse=True)


def _compute_crc32(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"
