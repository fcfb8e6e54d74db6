"""Reuse of one training stage's result by another, and the choice of fine-tuning length."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from cc12m.experiments.cc3m import cc3m
from cc12m.experiments.nocaps import nocaps
from cc12m.experiments.pipeline import model_stages
from cc12m.experiments.table import RowSpec

pytestmark = pytest.mark.filterwarnings("ignore:CIDEr weighs")


@pytest.mark.usefixtures("full_data_directory")
@pytest.mark.parametrize(("patience", "expected_train_calls"), [(1, 1), (99, 2)])
def test_training_that_stopped_early_is_reused_for_a_larger_step_budget(
    run_table, scale, output_directory, tmp_path, monkeypatch, patience, expected_train_calls
):
    overrides = {"select_every": 1, "patience": patience, "learning_rate": 0.3}
    scale = scale.model_copy(update={"pretrain": scale.pretrain.model_copy(update=overrides)})
    train_spy = Mock(wraps=model_stages.train)
    monkeypatch.setattr(model_stages, "train", train_spy)

    def define_both_rows(catalog):
        """Both rows train on CC3M only, and the second has more steps."""
        rows = [RowSpec(pretrain=[catalog.cc3m]), RowSpec(finetune=catalog.cc3m)]
        return replace(cc3m(catalog), rows=rows, claims=[])

    def define_longer_row(catalog):
        return replace(cc3m(catalog), rows=[RowSpec(finetune=catalog.cc3m)], claims=[])

    def train_last_row(table_factory, cache_name):
        record = run_table(table_factory, scale=scale, cache_directory=tmp_path / cache_name)
        return (output_directory / record.rows[-1].runs[0].model / "model.safetensors").read_bytes()

    weights = train_last_row(define_both_rows, "first")
    assert train_spy.call_count == expected_train_calls
    assert train_last_row(define_longer_row, "second") == weights


@pytest.fixture
def finetune_row(run_table, scale):
    """A function that trains one fine-tuned row, and returns the summaries of its phases."""

    def finetune_row(patience, finetune_steps=None):
        pretrain = scale.pretrain.replace(select_every=1, patience=patience, learning_rate=0.3)

        def define_table(catalog):
            row = RowSpec([catalog.cc3m], catalog.coco, finetune_steps=finetune_steps)
            return replace(nocaps(catalog), rows=[row], claims=[], concept_recall_set=None)

        record = run_table(define_table, scale=scale.replace(pretrain=pretrain))
        return record.rows[0].runs[0].stages

    return finetune_row


def test_unused_pretraining_steps_go_to_a_joint_phase(finetune_row, scale, monkeypatch):
    train_spy = Mock(wraps=model_stages.train)
    monkeypatch.setattr(model_stages, "train", train_spy)
    pretraining, joint_phase, finetuning = finetune_row(patience=1)

    def get_feature_files(splits):
        return [pairs.features.filename for pairs in splits]

    (_, corpus, _, _), joint_arguments, (_, finetuning_set, _, _) = (
        call.args for call in train_spy.call_args_list
    )
    _, train_splits, held_out_splits, schedule = joint_arguments
    assert get_feature_files(train_splits) == get_feature_files([*corpus, *finetuning_set])
    assert get_feature_files(held_out_splits) == get_feature_files(finetuning_set)
    assert pretraining.steps + schedule.steps == scale.pretrain.steps
    losses = joint_phase.held_out_loss
    assert joint_phase.selected_step == min(losses, key=losses.get)
    assert finetuning.steps == scale.finetune.steps


@pytest.mark.parametrize(("patience", "finetune_steps"), [(99, None), (1, 1)])
def test_no_joint_phase_without_unused_steps_or_with_a_fixed_length(
    finetune_row, patience, finetune_steps
):
    assert len(finetune_row(patience, finetune_steps)) == 2
