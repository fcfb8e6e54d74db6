"""Compares `PackedLinear` with a float64 matmul."""

import pytest
import torch
from torch import nn

from cc12m.models.pretrained.onednn import PackedLinear, is_packing_faster, pack_linear_layers_
from cc12m.models.runtime import Runtime

requires_onednn = pytest.mark.skipif(
    not torch.backends.mkl.is_available(), reason="Weights are packed only on x86 CPUs."
)


@requires_onednn
@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("batch_shape", [(1,), (33,), (3, 17), (2, 5, 7)])
def test_output_matches_float64_for_non_contiguous_inputs(batch_shape, has_bias):
    torch.manual_seed(0)
    linear = nn.Linear(37, 53, bias=has_bias).requires_grad_(False)
    inputs = torch.randn(37, *batch_shape).movedim(0, -1)
    actual = PackedLinear(linear)(inputs)
    torch.testing.assert_close(actual, linear.double()(inputs.double()).float())


@requires_onednn
def test_nested_layers_are_packed_except_in_multi_head_attention():
    attention = nn.MultiheadAttention(8, 2)
    model = nn.Sequential(nn.Sequential(nn.Linear(8, 8)), attention).requires_grad_(False)
    pack_linear_layers_(model)
    assert isinstance(model[0][0], PackedLinear)
    assert isinstance(attention.out_proj, nn.Linear)


@pytest.mark.parametrize(
    ("cpu_name", "dtype", "expected"),
    [
        ("AMD EPYC 7763", torch.float32, True),
        ("AMD EPYC 9654", torch.bfloat16, False),
        ("Intel Xeon Platinum 8375C", torch.float32, False),
        ("Apple M2", torch.float32, False),
    ],
)
def test_only_float32_on_amd_is_packed(monkeypatch, cpu_name, dtype, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": cpu_name})
    assert is_packing_faster(Runtime(torch.device("cpu"), dtype)) == expected
