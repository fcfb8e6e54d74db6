"""`state_dict` keys must stay those of model format version 1."""

import copy
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from cc12m import CaptionModel, MatchingModel
from oracles.captioner import TINY_DIMENSIONS, make_random_captioner

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released/synthetic-v1"


@pytest.mark.parametrize(
    ("model_class", "name"),
    [(CaptionModel, "model"), (CaptionModel, "tagged-captioner"), (MatchingModel, "dual-encoder")],
)
def test_released_weights_round_trip_to_the_same_bytes(model_class, name):
    network = model_class.load(RELEASED_DIRECTORY / name).network
    expected = (RELEASED_DIRECTORY / name / "model.safetensors").read_bytes()
    assert safetensors.torch.save(network.state_dict()) == expected


def test_stored_keys_map_to_the_expected_attributes():
    model = make_random_captioner(dimensions=replace(TINY_DIMENSIONS, tag_classes=3))
    state = model.state_dict(keep_vars=True)
    block = model.encoder[0].feed_forward
    assert state["words.weight"] is model.token_embedding.weight
    assert state["tag_words"] is model.tag_token_ids
    assert state["encoder.0.feed_forward.into.bias"] is block.input_projection.bias
    assert state["encoder.0.feed_forward.out.bias"] is block.output_projection.bias


def test_copied_submodule_loads_without_renaming_other_keys():
    source = nn.ModuleDict({"words": make_random_captioner(seed=0), "out": nn.Linear(1, 1)})
    target = nn.ModuleDict({"words": make_random_captioner(seed=1), "out": nn.Linear(1, 1)})
    target = copy.deepcopy(target)
    state = source.state_dict()
    target.load_state_dict(state)
    assert {"words.words.weight", "out.weight"} <= state.keys()
    torch.testing.assert_close(list(target.parameters()), list(source.parameters()), atol=0, rtol=0)
