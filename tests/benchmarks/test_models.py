"""Times training steps and beam search against torch.nn and transformers, with equal weights.

tests/models checks that both implementations give the same loss, gradients and captions.
"""

import itertools
import os
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from baselines.timing import OURS
from cc12m.data.datasets.flickr import Flickr8k
from cc12m.experiments.scales import DEMO, FLICKR8K
from cc12m.features.loader import TrainingBatch
from cc12m.features.tokenizer import Vocabulary
from cc12m.models.beam_search import beam_search
from cc12m.models.captioner import Captioner
from cc12m.models.dual_encoder import DualEncoder
from cc12m.models.encoders import BOUNDARY_TOKEN_ID, Dimensions
from cc12m.models.runtime import Runtime
from cc12m.training.trainer import Trainer
from oracles.captioner import PaddedCaptioner, PegasusCaptioner
from oracles.dual_encoder import PaddedDualEncoder

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")

DATA_DIRECTORY = os.environ.get("CC12M_TEST_DATA")
TEXT_SOURCE = "Flickr8k text" if DATA_DIRECTORY else "synthetic text"
DIMENSIONS = Dimensions(
    image_tokens=17,
    feature_width=384,
    vocabulary=FLICKR8K.vocabulary,
    max_tokens=FLICKR8K.max_tokens,
)
RUNTIME = Runtime.detect("cpu")


@pytest.fixture(scope="module")
def captions():
    """Token ids of Flickr8k's training captions, or of synthetic captions of similar lengths."""
    if DATA_DIRECTORY:
        samples = Flickr8k(Path(DATA_DIRECTORY, "flickr8k")).iter_samples("train")
        texts = [caption for sample in samples for caption in sample.captions]
        return Vocabulary.train(texts, DIMENSIONS.vocabulary).encode(texts)
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(2.52, 0.37, 5000).astype(int)
    return [list(rng.zipf(1.3, length) % (DIMENSIONS.vocabulary - 1) + 1) for length in lengths]


def iter_batches(captions, batch_size, captions_per_image):
    """Yield random batches in which an image's features encode the start of its first caption.

    A model can therefore learn to generate different captions for different images.
    """
    rng = np.random.default_rng(0)
    codebook = rng.standard_normal((DIMENSIONS.vocabulary, DIMENSIONS.feature_width), np.float32)
    padding = [BOUNDARY_TOKEN_ID] * DIMENSIONS.image_tokens
    while True:
        indices = rng.integers(len(captions), size=batch_size * captions_per_image)
        sequences = [[BOUNDARY_TOKEN_ID, *captions[i]][: DIMENSIONS.max_tokens] for i in indices]
        prefixes = [
            (tokens[1:] + padding)[: DIMENSIONS.image_tokens]
            for tokens in sequences[::captions_per_image]
        ]
        yield TrainingBatch(
            codebook[prefixes].astype(np.float16),
            np.concatenate(sequences),
            np.array([len(tokens) for tokens in sequences]),
            np.full(batch_size, captions_per_image),
        )


def benchmark_steps(benchmark, name, model, schedule, captions):
    """Time `Trainer.step`, and return the loss of the last step."""
    benchmark.group = f"{name}, {schedule.images} images x {schedule.captions}, {TEXT_SOURCE}"
    steps = enumerate(iter_batches(captions, schedule.images, schedule.captions), start=1)
    trainer = Trainer(model, schedule, RUNTIME)
    # In bf16, the default SDPA back end would make the baseline's step 1.5 times as slow.
    with sdpa_kernel(SDPBackend.MATH) if RUNTIME.dtype == torch.bfloat16 else nullcontext():
        return benchmark.pedantic(
            trainer.step, setup=lambda: (next(steps), {}), rounds=20, warmup_rounds=10
        )


@pytest.mark.parametrize("implementation", [OURS, "nn.Transformer"])
@pytest.mark.parametrize("scale", [DEMO, FLICKR8K], ids=lambda scale: scale.name)
def test_captioner_step(benchmark, captions, scale, implementation):
    benchmark.extra_info["implementation"] = implementation
    torch.manual_seed(0)
    model = Captioner(scale.architecture, DIMENSIONS)
    if implementation != OURS:
        model = PaddedCaptioner(model)
    name = f"Captioner step, `{scale.name}`"
    loss = benchmark_steps(benchmark, name, model, scale.pretrain, captions)
    assert loss < np.log(DIMENSIONS.vocabulary)  # The loss of a uniform prediction.


@pytest.mark.parametrize("implementation", [OURS, "nn.TransformerEncoderLayer"])
@pytest.mark.parametrize("scale", [DEMO, FLICKR8K], ids=lambda scale: scale.name)
def test_dual_encoder_step(benchmark, captions, scale, implementation):
    benchmark.extra_info["implementation"] = implementation
    torch.manual_seed(0)
    model = DualEncoder(scale.matching.architecture, DIMENSIONS)
    schedule = scale.matching.pretrain
    if implementation != OURS:
        model = PaddedDualEncoder(model)
    name = f"Dual encoder step, `{scale.name}`"
    loss = benchmark_steps(benchmark, name, model, schedule, captions)
    assert loss < np.log(schedule.images * schedule.captions)


@pytest.fixture(scope="module")
def trained_captioner(captions):
    """Beam search time depends on caption length, so the model must learn to end its captions."""
    torch.manual_seed(0)
    model = Captioner(replace(FLICKR8K.architecture, dropout=0), DIMENSIONS)
    trainer = Trainer(model, FLICKR8K.pretrain.model_copy(update={"warmup": 10}), RUNTIME)
    for step, batch in enumerate(itertools.islice(iter_batches(captions, 32, 1), 250), start=1):
        trainer.step(step, batch)
    return model.eval()


@pytest.mark.parametrize("implementation", [OURS, "generate, sdpa", "generate, eager"])
@pytest.mark.parametrize("image_count", [8, 256])
def test_beam_search(benchmark, captions, trained_captioner, image_count, implementation):
    features = torch.from_numpy(next(iter_batches(captions[::-1], 256, 1)).features[:image_count])
    decoding = FLICKR8K.decoding
    benchmark.group = f"Beam search, {image_count} images x {decoding.beams} beams, {TEXT_SOURCE}"
    benchmark.extra_info["implementation"] = implementation
    if implementation == OURS:
        generate = partial(beam_search, trained_captioner)
    else:
        attention = implementation.removeprefix("generate, ")
        generate = PegasusCaptioner(trained_captioner, RUNTIME.dtype, attention)
    with RUNTIME.autocast():
        generated = benchmark.pedantic(generate, (features, decoding), rounds=5, warmup_rounds=1)
    assert len(generated) == image_count
    assert 5 < np.mean([len(caption) for caption in generated]) < 25
