"""Checkpointing, and resuming after interruptions and errors."""

import errno
from pathlib import Path

import pytest
import safetensors.torch
import torch

from cc12m.errors import UserError
from cc12m.training.execution import Execution
from fixtures.tiny_training import MODEL_CLASSES, SCHEDULE, run_training


@pytest.fixture
def checkpoint_directory(tmp_path):
    return tmp_path / "checkpoints"


@pytest.fixture
def train_with_checkpoints(checkpoint_directory):
    """Return a function that trains, or resumes, with a checkpoint after every step."""

    def run(objective="captioning", schedule=SCHEDULE, interrupt_at=None, tensorboard=None):
        return run_training(
            objective,
            schedule=schedule,
            interrupt_at=interrupt_at,
            execution=Execution(checkpoint_every=0, tensorboard=tensorboard),
            checkpoint_directory=checkpoint_directory,
        )

    return run


def list_checkpoint_steps(directory):
    return [int(path.name.split("-")[1]) for path in sorted(directory.iterdir())]


def assert_same_result(actual, expected):
    assert torch.equal(actual.weights, expected.weights)
    assert actual.summary == expected.summary


@pytest.mark.parametrize("objective", MODEL_CLASSES)
def test_resuming_after_every_step_matches_an_uninterrupted_run(train_with_checkpoints, objective):
    # This learning rate overfits, so the best weights and early stopping must also be restored.
    schedule = SCHEDULE.replace(learning_rate=0.1, patience=2, steps=40)
    expected = run_training(objective, schedule=schedule)
    assert expected.summary.selected_step < expected.summary.steps < 40
    *interrupted_results, final_result = (
        train_with_checkpoints(objective, schedule, interrupt_at=2)
        for _ in range(expected.summary.steps)
    )
    assert not any(interrupted_results)
    assert_same_result(final_result, expected)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[: len(content) // 2],
        lambda content: b"",
        lambda content: content[:-9000] + bytes(9000),
    ],
    ids=["truncated", "empty", "zeroed"],
)
def test_corrupt_checkpoint_is_reported_and_the_previous_one_is_used(
    train_with_checkpoints, checkpoint_directory, capsys, corrupt
):
    train_with_checkpoints(interrupt_at=8)
    assert list_checkpoint_steps(checkpoint_directory) == [6, 7]
    latest_path = max(checkpoint_directory.iterdir())
    latest_path.write_bytes(corrupt(latest_path.read_bytes()))
    assert_same_result(train_with_checkpoints(), run_training("captioning"))
    message = f"skipped {latest_path}, which is truncated or corrupt; resuming after step 6"
    assert message in capsys.readouterr().err


def test_training_restarts_without_a_valid_checkpoint(
    train_with_checkpoints, checkpoint_directory, capsys
):
    train_with_checkpoints(interrupt_at=8)
    for path in checkpoint_directory.iterdir():
        path.write_bytes(b"")
    assert_same_result(train_with_checkpoints(), run_training("captioning"))
    message = f"no checkpoint in {checkpoint_directory} passed its CRC32 check"
    assert message in capsys.readouterr().err


def test_full_disk_preserves_the_earlier_checkpoints(
    train_with_checkpoints, checkpoint_directory, monkeypatch
):
    write_bytes = Path.write_bytes

    def write_partially(path, content):
        write_bytes(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    train_with_checkpoints(interrupt_at=5)
    monkeypatch.setattr(Path, "write_bytes", write_partially)
    with pytest.raises(OSError, match="No space"):
        train_with_checkpoints()
    assert list_checkpoint_steps(checkpoint_directory) == [3, 4]


def test_non_finite_loss_reports_the_last_valid_checkpoint(
    train_with_checkpoints, checkpoint_directory
):
    schedule = SCHEDULE.model_copy(update={"learning_rate": 1e6, "select_every": None})
    with pytest.raises(UserError, match="not finite at step") as error:
        train_with_checkpoints(schedule=schedule)
    latest_path = max(checkpoint_directory.iterdir())
    assert f"at step {list_checkpoint_steps(checkpoint_directory)[-1] + 1}." in str(error.value)
    assert f"The last valid checkpoint is {latest_path}" in str(error.value)
    tensors = safetensors.torch.load_file(latest_path)
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_weights_that_overflow_after_a_finite_loss_are_not_saved(
    train_with_checkpoints, checkpoint_directory
):
    with pytest.raises(UserError, match=r"largest weight is not finite at step 1\."):
        train_with_checkpoints(schedule=SCHEDULE.replace(learning_rate=1e40))
    assert not list(checkpoint_directory.glob("*"))


def test_tensorboard_shows_each_step_of_a_resumed_run_once(
    train_with_checkpoints, checkpoint_directory, tmp_path
):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    log_directory = tmp_path / "logs"
    train_with_checkpoints(interrupt_at=8, tensorboard=log_directory)
    max(checkpoint_directory.iterdir()).unlink()  # The resumed run repeats step 7.
    result = train_with_checkpoints(tensorboard=log_directory)
    events = EventAccumulator(str(log_directory)).Reload()
    assert [event.step for event in events.Scalars("loss")] == list(range(1, 13))
    held_out_loss = {event.step: event.value for event in events.Scalars("held_out_loss")}
    assert held_out_loss == pytest.approx(result.summary.held_out_loss)
