"""Validation of the arguments of `AttentionPlan` and `attention`."""

import numpy as np
import pytest
import torch

from cc12m_kernels import AttentionPlan, attention
from fixtures.kernel_targets import REQUIRES_CUDA, TRITON_TARGETS
from oracles.kernel_references import compute_reference_attention

QKV = torch.zeros(5, 2, 16)  # A valid query, key or value: [tokens, heads, head_dim].


@pytest.mark.parametrize(
    "lengths", [(200, 100), np.array([200, 100], np.uint8), torch.tensor([200, 100]).int()]
)
def test_lengths_can_be_a_tuple_an_array_or_a_tensor(lengths):
    assert AttentionPlan(lengths).query_tokens == 300


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([[2.0, 3.0]], {}, "query_lengths must contain one integer per sequence"),
        ([[[2, 3]]], {}, r"got int64 of shape \[1, 2\]"),
        ([[2, 3], [4, -1]], {}, "key_lengths contains a negative length, -1"),
        ([[2**30, 2**30]], {}, "the sum of query_lengths exceeds the limit"),
        ([torch.empty(2, dtype=torch.int64, device="meta")], {}, "must be on the CPU"),
        ([[2, 3], [5]], {}, "has 2 sequences, but key_lengths has 1"),
        ([[2, 3], [5, 0]], {}, "sequence 1 has queries but no keys"),
        ([[2, 3], [3, 2]], {"causal": True}, "causal attention needs key_lengths equal"),
        ([[2, 3]], {"backend": "flash"}, "got 'flash'"),
    ],
)
def test_invalid_plan_arguments_are_rejected(lengths, options, message):
    with pytest.raises(ValueError, match=message):
        AttentionPlan(*lengths, **options)


@pytest.mark.parametrize(
    ("cu_seqlens", "lengths", "causal"),
    [
        ([torch.tensor([0, 2, 2, 5]).int()], [[2, 0, 3]], True),
        ([[0, 1, 5], np.array([0, 3, 5], np.uint8)], [[1, 4], [3, 2]], False),
    ],
    ids=["causal", "cross"],
)
def test_plan_from_cu_seqlens_matches_the_reference(cu_seqlens, lengths, causal):
    qkv = torch.randn(3, 5, 2, 16, generator=torch.Generator().manual_seed(0)).double()
    output = attention(*qkv, AttentionPlan.from_cu_seqlens(*cu_seqlens, causal=causal))
    torch.testing.assert_close(output, compute_reference_attention(*qkv, *lengths, causal=causal))


@pytest.mark.gpu
@REQUIRES_CUDA
def test_plan_is_on_the_device_of_cu_seqlens():
    cu_seqlens = torch.tensor([0, 2, 5], device="cuda")
    assert AttentionPlan.from_cu_seqlens(cu_seqlens).device == cu_seqlens.device


@pytest.mark.parametrize(
    ("cu_seqlens", "message"),
    [
        ([[]], r"cu_seqlens_q must contain one integer per sequence after a leading 0"),
        ([[0.0, 2.0]], "got float64"),
        ([[2, 5]], "cu_seqlens_q must start with 0, got 2"),
        ([[0, 2, 5], np.array([0, 4, 3], np.uint8)], "cu_seqlens_k decreases after index 1"),
    ],
)
def test_invalid_cu_seqlens_are_rejected(cu_seqlens, message):
    with pytest.raises(ValueError, match=message):
        AttentionPlan.from_cu_seqlens(*cu_seqlens)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ((QKV[None], QKV, QKV), r"query must be \[tokens, heads, head_dim\]"),
        ((QKV[..., :0],) * 3, r"got \[5, 2, 0\]"),
        ((QKV[:4], QKV, QKV), r"query has shape \[4, 2, 16\].*require \[5, 2, 16\]"),
        ((QKV, QKV[:, :1], QKV), r"key has shape \[5, 1, 16\]"),
        ((QKV, QKV, QKV[..., :8]), r"value has shape \[5, 2, 8\]"),
        ((QKV, QKV, QKV.half()), "value is torch.float16, but query is torch.float32"),
        ((QKV.long(),) * 3, "got torch.int64"),
        ((QKV, QKV.to("meta"), QKV), "key is on meta, but the plan is for cpu"),
    ],
)
def test_tensors_that_do_not_match_the_plan_are_rejected(tensors, message):
    with pytest.raises(ValueError, match=message):
        attention(*tensors, AttentionPlan([2, 3]))


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
@pytest.mark.parametrize(
    "tensor", [QKV.double(), torch.zeros(5, 1, 129)], ids=["float64", "head_dim 129"]
)
def test_triton_suggests_the_torch_back_end_for_unsupported_inputs(target, tensor):
    with target.activate(), pytest.raises(ValueError, match="plan with backend='torch'"):
        attention(*[tensor.to(target.device)] * 3, AttentionPlan([2, 3], device=target.device))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("lengths", [[5], [2, 3]])
def test_torch_back_end_never_synchronizes(lengths, causal):
    """Meta tensors have no data, so any operation that would synchronise a GPU fails on them."""
    x = QKV.to("meta").requires_grad_()
    attention(x, x, x, AttentionPlan(lengths, causal=causal, device="meta")).sum().backward()
    assert x.grad.shape == QKV.shape
