"""Times a training step at the `paper` scale on a GPU, from host arrays to updated weights."""

import numpy as np
import pytest
import torch

from baselines.kernel_timing import (
    COMPILE_BACKEND,
    GPU_MARKS,
    GPU_TARGET,
    USE_INTERPRETER,
    get_target_label,
    select_autotuning,
)
from baselines.timing import AUTOTUNED, OURS, label_benchmark
from cc12m.features.loader import RankBatch
from cc12m.features.prefetch import prefetch_map
from fixtures.kernel_targets import REQUIRES_CUDA
from fixtures.paper_step import (
    VOCAB_SIZE,
    build_captioner,
    build_trainer,
    count_step_flops,
    generate_batches,
)
from oracles.captioner import PaddedCaptioner

pytestmark = [*GPU_MARKS, pytest.mark.filterwarnings("ignore:enable_nested")]

PEER = "nn.Transformer, compiled"
ROUNDS = 1 if USE_INTERPRETER else 30


class CompiledPaddedCaptioner(PaddedCaptioner):
    compute_loss = torch.compile(
        PaddedCaptioner.compute_loss, dynamic=True, fullgraph=True, backend=COMPILE_BACKEND
    )


# Ours runs first: a peer that fails can leave the CUDA context unusable. CC12M precedes CC3M,
# because its padded logits need 64-bit indices, and a graph compiled for them serves both.
CASES = [
    pytest.param(OURS, "CC12M", marks=pytest.mark.compiles),
    (OURS, "CC3M"),
    pytest.param(AUTOTUNED, "CC12M", marks=REQUIRES_CUDA),
    pytest.param(AUTOTUNED, "CC3M", marks=REQUIRES_CUDA),
    pytest.param(PEER, "CC12M", marks=pytest.mark.compiles),
    (PEER, "CC3M"),
]


@pytest.mark.parametrize(("implementation", "corpus"), CASES)
def test_captioner_step(benchmark, monkeypatch, implementation, corpus):
    select_autotuning(monkeypatch, implementation)
    size = "tiny" if USE_INTERPRETER else "paper"
    group = f"Captioner step, {size} size, {corpus}'s lengths, {get_target_label(GPU_TARGET)}"
    label_benchmark(benchmark, group, implementation)
    model = build_captioner()
    if implementation == PEER:
        model = CompiledPaddedCaptioner(model)
    batches = generate_batches(corpus, ROUNDS)
    benchmark.extra_info["flops"] = float(np.median([count_step_flops(x) for x in batches]))
    # The warm-up uses the same batches, so that no set-up for a new shape is timed.
    rank_batches = map(RankBatch.from_batch, batches * 2)
    trainer = build_trainer(model)
    # As in training, a thread prepares the next batch during each step.
    step_arguments = enumerate(prefetch_map(trainer.prepare, rank_batches, 1), start=1)

    def run_step():
        return trainer.launch_step(*next(step_arguments)).loss.item()

    with GPU_TARGET.activate():
        loss = benchmark.pedantic(run_step, rounds=ROUNDS, warmup_rounds=ROUNDS)
    uniform_prediction_loss = np.log(VOCAB_SIZE)
    if benchmark.disabled or USE_INTERPRETER:  # One or two steps are too few to learn from.
        assert loss < 1.5 * uniform_prediction_loss
    else:
        assert loss < 0.8 * uniform_prediction_loss
