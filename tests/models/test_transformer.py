"""The CPU implementation of dropout."""

import pytest
import torch

from cc12m.models.transformer import dropout


@pytest.mark.parametrize("probability", [0.1, 0.5, 0.9])
def test_dropout_has_the_given_probability_and_preserves_the_mean(probability):
    torch.manual_seed(0)
    # Each of the four columns uses a different 16 bits of a 64-bit random sample.
    output = dropout(torch.ones(100_001, 4), probability)
    assert (output == 0).float().mean(0).tolist() == pytest.approx([probability] * 4, abs=0.01)
    assert output.mean().item() == pytest.approx(1, abs=0.02)
