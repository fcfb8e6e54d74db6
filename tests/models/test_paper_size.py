"""Compares the captioner at the `paper` scale on a GPU with `PaddedCaptioner`."""

from dataclasses import replace

import pytest

from baselines.kernel_timing import GPU_MARKS, GPU_TARGET
from cc12m.features.loader import RankBatch
from fixtures.paper_step import (
    ARCHITECTURE,
    SCHEDULE,
    build_captioner,
    build_trainer,
    generate_batches,
)
from oracles.captioner import PaddedCaptioner

pytestmark = [*GPU_MARKS, pytest.mark.filterwarnings("ignore:enable_nested")]


def test_loss_and_gradients_match_a_padded_torch_transformer():
    model = build_captioner(replace(ARCHITECTURE, dropout=0))
    reference = PaddedCaptioner(model)
    (batch,) = generate_batches("CC12M", 1, batch_size=min(SCHEDULE.images, 128))
    with GPU_TARGET.activate():
        loss, expected_loss = (
            trainer.backward(trainer.prepare(RankBatch.from_batch(batch)))
            for trainer in map(build_trainer, (model, reference))
        )
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-3)
    for name in ("token_embedding", "image_input", "tag_input", "text_positions"):
        actual, expected = getattr(model, name).weight.grad, getattr(reference, name).weight.grad
        assert (actual - expected).norm() < 0.05 * expected.norm(), name
