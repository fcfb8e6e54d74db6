"""Compares distributed training and gradient accumulation with single-process training."""

import os
import time
from collections import Counter
from datetime import timedelta
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch import distributed

from cc12m.errors import UserError
from cc12m.features.loader import BatchLoader, RankBatch
from cc12m.models.ranks import SINGLE_PROCESS, Ranks, launched, wrap_collective_errors
from cc12m.training.execution import Execution
from cc12m.training.loop import train
from cc12m.training.trainer import Trainer
from fixtures.processes import run_on_ranks
from fixtures.synchronisations import CollectiveCounter
from fixtures.tiny_training import (
    MODEL_CLASSES,
    RUNTIME,
    SCHEDULE,
    make_corpus,
    make_network,
    run_training,
)


@pytest.mark.parametrize(
    ("objective", "world_size", "accumulation_steps"),
    [
        ("captioning", 1, 3),
        ("captioning", 2, 1),
        ("captioning", 2, 4),
        ("matching", 2, 1),
        ("matching", 3, 1),
    ],
)
def test_split_batch_gives_the_full_batch_loss_and_gradients(
    objective, world_size, accumulation_steps
):
    def make_loader():
        corpora = [make_corpus(11, seed=0), make_corpus(12, seed=1)]
        return BatchLoader(corpora, SCHEDULE.images, SCHEDULE.captions, seed=0)

    def run_backward(ranks):
        model = make_network(objective)
        (rank_batch,) = make_loader().iter_rank_batches(
            range(1), ranks.rank, ranks.world_size, accumulation_steps
        )
        trainer = Trainer(model, SCHEDULE, RUNTIME, ranks)
        loss = ranks.all_reduce_mean(trainer.backward(trainer.prepare(rank_batch))).item()
        gradients = [parameter.grad for parameter in model.parameters()]
        return loss, gradients, [len(batch.tokens) for batch in rank_batch.micro_batches]

    model = make_network(objective)
    features, tokens, *counts, _ = make_loader()[0]
    expected_loss = model(torch.from_numpy(features), torch.from_numpy(tokens), *counts)
    expected_loss.backward()
    expected_gradients = [parameter.grad for parameter in model.parameters()]

    results = run_on_ranks(world_size, run_backward)
    token_counts = [count for _, _, rank_counts in results for count in rank_counts]
    assert sum(token_counts) == len(tokens)
    assert len(set(token_counts)) > 1
    for loss, gradients, _ in results:
        assert loss == pytest.approx(expected_loss.item(), rel=1e-6)
        torch.testing.assert_close(gradients, expected_gradients, rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("objective", MODEL_CLASSES)
def test_two_ranks_match_one_process_over_a_full_run(objective):
    def train_on_rank(ranks):
        return run_training(objective, dropout=0, ranks=ranks, execution=Execution(accumulate=2))

    expected = run_training(objective, dropout=0)
    rank_0, rank_1 = run_on_ranks(2, train_on_rank)
    assert torch.equal(rank_0.weights, rank_1.weights)
    assert rank_0.summary.held_out_loss == pytest.approx(expected.summary.held_out_loss, rel=1e-4)
    assert "ranks: 2" in rank_0.summary.device


@pytest.mark.parametrize("objective", MODEL_CLASSES)
def test_three_ranks_resume_exactly_and_one_process_can_continue(objective, tmp_path, capsys):
    options = {"checkpoint_directory": tmp_path, "execution": Execution(checkpoint_every=0)}

    def interrupt_and_resume(ranks):
        assert run_training(objective, ranks=ranks, interrupt_at=8, **options) is None
        return run_training(objective, ranks=ranks, **options), run_training(objective, ranks=ranks)

    for resumed, uninterrupted in run_on_ranks(3, interrupt_and_resume):
        assert torch.equal(resumed.weights, uninterrupted.weights)
        assert resumed.summary == uninterrupted.summary
    assert run_training(objective, **options).summary.steps == SCHEDULE.steps
    message = "resuming after step 11; the checkpoint was saved with ranks: 3"
    assert message in capsys.readouterr().err


def test_ranks_that_find_different_checkpoints_stop(tmp_path):
    execution = Execution(checkpoint_every=0)
    run_training(
        "captioning", interrupt_at=3, execution=execution, checkpoint_directory=tmp_path / "0"
    )

    def resume_from_own_directory(ranks):
        directory = tmp_path / str(ranks.rank)
        with pytest.raises(UserError) as error:
            run_training("captioning", ranks=ranks, checkpoint_directory=directory)
        return str(error.value)

    for message in run_on_ranks(2, resume_from_own_directory):
        assert "checkpoints of different steps" in message


def test_a_step_reduces_gradients_once_and_pickles_nothing(tmp_path):
    def count_collectives(ranks, objective, steps):
        options = {
            "schedule": SCHEDULE.model_copy(update={"steps": steps, "select_every": None}),
            "execution": Execution(accumulate=2),
            "checkpoint_directory": tmp_path,
        }
        with (
            patch.object(
                distributed, "all_gather_object", wraps=distributed.all_gather_object
            ) as pickled,
            CollectiveCounter() as counter,
        ):
            run_training(objective, ranks=ranks, **options)
        return counter.counts + Counter(pickled=pickled.call_count)

    def count_for_three_steps(ranks):
        return {
            objective: count_collectives(ranks, objective, 4)
            - count_collectives(ranks, objective, 1)
            for objective in MODEL_CLASSES
        }

    for counts in run_on_ranks(2, count_for_three_steps):
        # The tiny model's gradients fill one bucket. The broadcast says whether to checkpoint.
        assert counts["captioning"] == {"allreduce_": 3, "broadcast_": 3}
        # The sharded loss adds three all-gathers, two all-reduces and a reduce-scatter.
        assert counts["matching"].total() == 3 * (2 + 6)
        assert "pickled" not in counts["matching"]


def test_a_model_can_be_trained_again_and_a_non_finite_loss_stops_all_ranks():
    def train_on_rank(ranks):
        model, corpus = make_network("captioning"), make_corpus(7, seed=0)
        options = {"seed": 0, "runtime": RUNTIME, "ranks": ranks}
        train(model, [corpus], [corpus], SCHEDULE.replace(steps=2), label="first", **options)
        corpus.features[-1] = np.nan  # A batch is in store order, so this image is on rank 1.
        train(model, [corpus], [corpus], SCHEDULE, label="second", **options)

    for error in run_on_ranks(2, train_on_rank):
        assert "second: the loss is not finite at step 1." in str(error)


def test_ranks_use_different_dropout_seeds():
    def sample_rng(ranks):
        run_training("captioning", ranks=ranks, interrupt_at=1)
        return torch.rand(()).item(), torch.initial_seed()

    (sample_0, seed_0), (sample_1, seed_1) = run_on_ranks(2, sample_rng)
    assert sample_0 != sample_1
    assert seed_0 != seed_1


def test_more_ranks_than_images_per_batch_are_rejected():
    schedule = SCHEDULE.model_copy(update={"images": 1})

    def train_on_rank(ranks):
        return run_training("captioning", schedule=schedule, ranks=ranks)

    for error in run_on_ranks(2, train_on_rank):
        assert "2 ranks cannot share a batch of 1" in str(error)


def test_exit_of_one_rank_raises_user_errors_on_the_other():
    def exit_on_rank_1(ranks):
        trainer = Trainer(make_network("captioning"), SCHEDULE, RUNTIME, ranks)
        micro_batches = trainer.prepare(RankBatch.from_batch(make_corpus(2, seed=0).gather_batch()))
        ranks.barrier()
        if not ranks.is_main_process:
            os._exit(1)
        for collective in (partial(trainer.backward, micro_batches), ranks.barrier):
            with pytest.raises(UserError, match="Collective operation failed on rank 0"):
                collective()

    assert run_on_ranks(2, exit_on_rank_1)[0] is None


def test_other_errors_are_not_reported_as_failed_collectives():
    with pytest.raises(RuntimeError, match="size"), wrap_collective_errors():
        torch.zeros(2) + torch.zeros(3)


def test_error_for_an_unknown_network_interface_suggests_gloo_socket_ifname():
    def connect(_):
        os.environ["GLOO_SOCKET_IFNAME"] = "missing0"
        Ranks.from_process_group()

    for error in run_on_ranks(2, connect):
        assert isinstance(error, UserError)
        assert "missing0" in str(error)
        assert "set GLOO_SOCKET_IFNAME" in str(error)


def test_connecting_times_out_if_another_rank_never_connects():
    def connect_on_rank_0(ranks):
        if ranks.is_main_process:
            with (
                patch("cc12m.models.ranks._CONNECT_TIMEOUT", timedelta(seconds=0.5)),
                pytest.raises(UserError, match="GLOO_SOCKET_IFNAME"),
            ):
                Ranks.from_process_group()
        ranks.barrier()

    assert run_on_ranks(2, connect_on_rank_0) == [None, None]


def test_a_collective_may_wait_for_longer_than_the_connect_timeout():
    def wait_for_rank_0(original_ranks):
        original_ranks.barrier()
        with patch("cc12m.models.ranks._CONNECT_TIMEOUT", timedelta(seconds=3)):
            ranks = Ranks.from_process_group()
        if ranks.is_main_process:
            time.sleep(3.5)
        return ranks.all_gather_object(ranks.rank)

    assert run_on_ranks(2, wait_for_rank_0) == [[0, 1], [0, 1]]


def test_launched_without_world_size_is_single_process():
    with launched() as ranks:
        assert ranks is SINGLE_PROCESS


def test_world_size_without_torchrun_raises_a_user_error(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(UserError, match=r"WORLD_SIZE is 2.*torchrun"), launched():
        pass
