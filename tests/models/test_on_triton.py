"""Compares the whole captioner on the Triton back end with the torch back end."""

import copy
from functools import partial

import pytest
import torch

from cc12m.models.beam_search import Decoding, beam_search
from cc12m.models.encoders import Dimensions
from cc12m_kernels import enable_compilation
from fixtures.kernel_targets import TRITON_TARGETS
from oracles.captioner import make_random_batch, make_random_captioner

pytestmark = pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)

DIMENSIONS = Dimensions(image_tokens=17, feature_width=12, vocabulary=23, max_tokens=80)
LABEL_SMOOTHING = 0.1


def compute_loss(model, device, lengths, captions_per_image):
    features, tokens, *sizes = make_random_batch(DIMENSIONS, lengths, captions_per_image)
    return model(features.to(device), tokens.to(device), *sizes, LABEL_SMOOTHING)


def test_training_step_matches_float64(target):
    model = make_random_captioner(dimensions=DIMENSIONS)
    reference = copy.deepcopy(model).double()
    lengths = [7, 2, 65, 13, 30, 31]
    captions_per_image = [2, 1, 3]
    expected_loss = compute_loss(reference, "cpu", lengths, captions_per_image)
    expected_loss.backward()
    with target.activate():
        model.to(target.device)
        assert model.build_attention_plan(lengths).backend == "triton"
        loss = compute_loss(model, target.device, lengths, captions_per_image)
        loss.backward()
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-5)
    torch.testing.assert_close(
        {name: weight.grad.cpu().double() for name, weight in model.named_parameters()},
        {name: weight.grad for name, weight in reference.named_parameters()},
        rtol=1e-4,
        atol=1e-6,
    )


def test_beam_search_finds_the_same_captions(target):
    model = make_random_captioner().eval()
    decoding = Decoding(beams=3, length_penalty=1.0, max_tokens=5)
    features = 3 * make_random_batch(model.dimensions, [2] * 6, [1] * 6)[0]
    expected = beam_search(model, features, decoding)
    with target.activate():
        actual = beam_search(model.to(target.device), features.to(target.device), decoding)
    assert actual == expected


def test_compiled_layers_match_eager_gradients_without_recompiling(target, monkeypatch):
    backend = "aot_eager" if target.device == "cpu" else "inductor"  # aot_eager only traces.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    model = make_random_captioner(dimensions=DIMENSIONS)

    def compute_gradients(lengths, captions_per_image, *, compiled):
        model.to(target.device)
        with enable_compilation(compiled), torch.autocast(target.device, torch.bfloat16):
            loss = compute_loss(model, target.device, lengths, captions_per_image)
        gradients = torch.autograd.grad(loss, model.parameters())
        return torch.cat([gradient.flatten() for gradient in gradients])

    torch.compiler.reset()
    for stance, lengths, captions_per_image in [
        ("default", [37, 30, 9, 4], [3, 1]),
        ("fail_on_recompile", [5, 66, 4, 3], [1, 1, 2]),
    ]:
        with target.activate(), torch.compiler.set_stance(stance):
            actual = compute_gradients(lengths, captions_per_image, compiled=True)
            expected = compute_gradients(lengths, captions_per_image, compiled=False)
        assert (actual - expected).norm() < 0.05 * expected.norm()
