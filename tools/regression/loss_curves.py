"""Short float32 training runs on synthetic data, whose losses must match stored curves.

Retrained scores vary too much between machines to reveal a small change to the model, the loss or
the optimizer. The first steps of a float32 run differ only by rounding.
"""

from pathlib import Path

import numpy as np
import torch

from cc12m.experiments.scales import DEMO, FLICKR8K, PAPER
from cc12m.features.loader import TrainingBatch
from cc12m.files import read_json, write_json
from cc12m.models.captioner import Captioner
from cc12m.models.dual_encoder import DualEncoder
from cc12m.models.encoders import Dimensions
from cc12m.models.runtime import Runtime
from cc12m.models.transformer import Architecture
from cc12m.training.schedule import Schedule
from cc12m.training.trainer import Trainer
from regression.check_log import CheckLog

CURVES_PATH = Path(__file__).with_name("loss_curves.json")
TOLERANCE = 1e-4
"""In nats. docs/regression.md compares it with rounding error and with planted changes."""

SCHEDULES = {
    f"{scale.name}/{objective}": schedule
    for scale in (DEMO, FLICKR8K, PAPER)
    for objective, schedule in (
        ("captioning", scale.pretrain),
        ("matching", scale.matching.pretrain),
    )
}
"""The pre-training schedule of each curve, by `SCALE/OBJECTIVE`."""

# Longer runs, or repeated batches, amplify rounding error past the tolerance.
_STEP_COUNT = 12
_WARMUP_STEPS = 4
_BATCH_SIZE = 8
# No dropout, because its random stream depends on the math library that torch was built with.
_ARCHITECTURE = Architecture(
    width=32, heads=2, encoder_layers=1, decoder_layers=2, feed_forward=48, dropout=0
)
_DIMENSIONS = Dimensions(image_tokens=5, feature_width=12, vocabulary=64, max_tokens=16)


def compute_loss_curve(name: str, schedule: Schedule) -> list[float]:
    """Train a tiny model for the curve `name` with `schedule`, and return each step's loss."""
    torch.manual_seed(0)
    model_class = DualEncoder if name.endswith("/matching") else Captioner
    trainer = Trainer(
        model_class(_ARCHITECTURE, _DIMENSIONS),
        schedule.replace(steps=_STEP_COUNT, warmup=_WARMUP_STEPS),
        Runtime(torch.device("cpu"), torch.float32),
    )
    return [trainer.step(step, _make_batch(seed=step)) for step in range(1, _STEP_COUNT + 1)]


def _make_batch(seed: int) -> TrainingBatch:
    rng = np.random.default_rng(seed)
    feature_shape = _BATCH_SIZE, _DIMENSIONS.image_tokens, _DIMENSIONS.feature_width
    features = rng.standard_normal(feature_shape).astype(np.float16)
    captions_per_image = rng.integers(1, 3, _BATCH_SIZE)
    lengths = rng.integers(2, _DIMENSIONS.max_tokens, captions_per_image.sum())
    # Only a quarter of the vocabulary occurs, so that label smoothing has a large effect.
    tokens = rng.integers(1, _DIMENSIONS.vocabulary // 4, lengths.sum())
    tokens[lengths.cumsum() - lengths] = 0  # Each caption starts with the boundary token.
    return TrainingBatch(features, tokens, lengths, captions_per_image)


def check_loss_curve(name: str, schedule: Schedule, log: CheckLog) -> None:
    """Expect every step's loss within `TOLERANCE` of the stored curve, and report the worst."""
    expected = read_json(CURVES_PATH, dict[str, list[float]], "Restore it from git")[name]
    actual = compute_loss_curve(name, schedule)
    worst_index = int(np.abs(np.subtract(actual, expected)).argmax())
    location = f"loss curve {name}, step {worst_index + 1}"
    log.expect_close(location, "loss", actual[worst_index], expected[worst_index], TOLERANCE)


def write_loss_curves() -> None:
    """Replace the stored curves with those of the current code."""
    curves = {
        name: [round(loss, 7) for loss in compute_loss_curve(name, schedule)]
        for name, schedule in SCHEDULES.items()
    }
    write_json(CURVES_PATH, curves, indent=1)
