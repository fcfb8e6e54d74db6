"""Convergence, early stopping and errors in single-process training."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cc12m.errors import UserError
from cc12m.experiments.scales import DEMO
from cc12m.features.loader import ImageCaptionPairs
from cc12m.models.beam_search import Decoding, beam_search
from cc12m.models.encoders import BOUNDARY_TOKEN_ID, VisionLanguageModel
from cc12m.models.ranks import SINGLE_PROCESS
from cc12m.training.loop import train
from cc12m.training.losses import compute_held_out_loss
from cc12m_kernels import KernelCheckError
from fixtures.synchronisations import SynchronisationCounter
from fixtures.tiny_training import MODEL_CLASSES, RUNTIME, run_training
from oracles.captioner import TINY_DIMENSIONS, make_random_batch, make_random_captioner

SCHEDULE = DEMO.pretrain.replace(
    steps=120, warmup=5, learning_rate=0.01, select_every=10, patience=2
)


def make_random_pairs(seed):
    """Return four images with one random caption each."""
    features, tokens, lengths, _ = make_random_batch(TINY_DIMENSIONS, [3, 6, 9, 5], [1] * 4, seed)
    token_store = SimpleNamespace(
        tokens=tokens.numpy(), caption_starts=np.cumsum([0, *lengths]), image_starts=np.arange(5)
    )
    return ImageCaptionPairs(features.numpy(), token_store, np.arange(4), np.arange(4))


def train_model(model, corpus, held_out, schedule=SCHEDULE):
    return train(model, [corpus], [held_out], schedule, seed=0, runtime=RUNTIME, label="test")


def test_model_memorises_the_training_captions():
    model = make_random_captioner()
    corpus = make_random_pairs(seed=0)
    train_model(model, corpus, held_out=corpus)
    captions = beam_search(model, torch.from_numpy(corpus.features), Decoding(2, 1.0, 15))
    tokens = [token for caption in captions for token in [BOUNDARY_TOKEN_ID, *caption]]
    assert tokens == corpus.token_store.tokens.tolist()


def test_overfitting_stops_early_and_loads_the_best_weights():
    model = make_random_captioner()
    held_out = make_random_pairs(seed=1)
    summary = train_model(model, make_random_pairs(seed=0), held_out)
    patience_steps = SCHEDULE.patience * SCHEDULE.select_every
    assert summary.steps == summary.selected_step + patience_steps < SCHEDULE.steps
    features, tokens, lengths, captions_per_image, _ = held_out.gather_batch()
    loss = model(torch.from_numpy(features), torch.from_numpy(tokens), lengths, captions_per_image)
    assert loss.item() == pytest.approx(min(summary.held_out_loss.values()))


def test_held_out_loss_of_a_mixture_uses_its_weights():
    model = make_random_captioner().eval()

    def compute_loss(*datasets):
        return compute_held_out_loss(model, datasets, 4, RUNTIME, SINGLE_PROCESS)

    first, second = make_random_pairs(seed=0), make_random_pairs(seed=1)
    actual = compute_loss(replace(first, weight=0.1), replace(second, weight=0.9))
    assert actual == pytest.approx(0.1 * compute_loss(first) + 0.9 * compute_loss(second))


def test_last_step_is_selected_without_select_every():
    schedule = SCHEDULE.replace(steps=45, select_every=None)
    corpus, held_out = make_random_pairs(seed=0), make_random_pairs(seed=1)
    summary = train_model(make_random_captioner(), corpus, held_out, schedule)
    assert (summary.steps, summary.selected_step) == (45, 45)


def test_non_finite_loss_raises_a_user_error():
    corpus = make_random_pairs(seed=0)
    corpus.features[0] = np.nan
    with pytest.raises(UserError, match=r"loss is not finite at step 1\."):
        train_model(make_random_captioner(), corpus, held_out=corpus)


@pytest.mark.parametrize("objective", MODEL_CLASSES)
def test_host_synchronises_once_in_twenty_steps(objective):
    def count_synchronisations(steps):
        schedule = SCHEDULE.model_copy(update={"steps": steps, "images": 4, "select_every": None})
        with SynchronisationCounter() as counter:
            run_training(objective, schedule=schedule)
        return counter.count

    assert count_synchronisations(21) == count_synchronisations(1) + 1


@pytest.mark.parametrize("objective", MODEL_CLASSES)
def test_attention_plans_of_training_steps_are_built_on_other_threads(monkeypatch, objective):
    threads = set()
    build_attention_plan = VisionLanguageModel.build_attention_plan

    def record_thread(model, *arguments, **options):
        if model.training:
            threads.add(threading.current_thread())
        return build_attention_plan(model, *arguments, **options)

    monkeypatch.setattr(VisionLanguageModel, "build_attention_plan", record_thread)
    run_training(objective, interrupt_at=3)
    assert threads
    assert threading.current_thread() not in threads


@pytest.mark.parametrize(("objective", "embedding_dim"), [("captioning", None), ("matching", 32)])
def test_failed_kernel_check_stops_before_the_first_step(monkeypatch, objective, embedding_dim):
    def fail_check(device, dtype, head_dim, embedding_dim):
        raise KernelCheckError(f"mismatch: {device}, {dtype}, {head_dim}, {embedding_dim}")

    monkeypatch.setattr("cc12m.training.loop.verify_kernels", fail_check)
    with pytest.raises(UserError, match=f"mismatch: cpu, torch.float32, 16, {embedding_dim}"):
        run_training(objective, interrupt_at=1)
