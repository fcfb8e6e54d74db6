"""Defines `AttentionPlan` and `attention`, and validates their arguments."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from cc12m_kernels._attention.sequences import Lengths, PackedSequences, compute_lengths
from cc12m_kernels._attention.torch_backend import compute_torch_attention
from cc12m_kernels._attention.torch_plan import BlockPlan
from cc12m_kernels._attention.triton_plan import TilePlan
from cc12m_kernels._backends import Backend, resolve_backend
from cc12m_kernels._dtypes import autocast, check_floating_dtype


class AttentionPlan:
    """The sequence boundaries of one packed batch. Build it once and pass it to every layer.

    Planning runs on the host and never synchronises with the device.

    Args:
        query_lengths: The number of queries in each sequence, as a list, array or CPU tensor.
            If a sequence has no queries, its keys and values get zero gradients.
        key_lengths: The number of keys in each sequence, or None for self-attention. A sequence
            that has queries must have keys.
        causal: Mask the keys that follow each query. Query and key lengths must then be equal.
        device: The device of the tensors that will be passed to `attention`.
        backend: "triton", "torch", or None for `default_backend(device)`.

    Raises:
        ValueError: If the lengths are invalid, or `backend` cannot run on `device`.
    """

    def __init__(
        self,
        query_lengths: Lengths,
        key_lengths: Lengths | None = None,
        *,
        causal: bool = False,
        device: torch.device | str = "cpu",
        backend: Backend | None = None,
    ) -> None:
        queries = PackedSequences.from_lengths(query_lengths, "query_lengths")
        if key_lengths is None:
            keys = queries
        else:
            keys = PackedSequences.from_lengths(key_lengths, "key_lengths")
            _check_lengths_are_compatible(queries, keys, causal)

        self.query_tokens, self.key_tokens = queries.token_count, keys.token_count
        self.causal = causal
        self.device = torch.empty(0, device=device).device  # Resolves "cuda" to "cuda:N".
        self.backend = resolve_backend(backend, self.device)
        plan_class = TilePlan if self.backend == "triton" else BlockPlan
        self._backend_plan: TilePlan | BlockPlan = plan_class(queries, keys, causal, self.device)

    @classmethod
    def from_cu_seqlens(
        cls,
        cu_seqlens_q: Lengths,
        cu_seqlens_k: Lengths | None = None,
        *,
        causal: bool = False,
        device: torch.device | str | None = None,
        backend: Backend | None = None,
    ) -> Self:
        """Build a plan from cumulative lengths, as FlashAttention and `varlen_attn` take them.

        A tensor on a GPU is copied to the host, which synchronises. To avoid that, pass a CPU
        tensor and `device`.

        Args:
            cu_seqlens_q: 0, followed by the index at which each sequence's queries stop.
            cu_seqlens_k: The same for the keys, or None for self-attention.
            causal: As in the constructor.
            device: As in the constructor. The default is the device of `cu_seqlens_q`.
            backend: As in the constructor.

        Raises:
            ValueError: As in the constructor, or if an array does not start at 0 or decreases.
        """
        if device is None:
            device = cu_seqlens_q.device if isinstance(cu_seqlens_q, Tensor) else "cpu"
        query_lengths, key_lengths = compute_lengths(cu_seqlens_q, "cu_seqlens_q"), None
        if cu_seqlens_k is not None:
            key_lengths = compute_lengths(cu_seqlens_k, "cu_seqlens_k")
        return cls(query_lengths, key_lengths, causal=causal, device=device, backend=backend)


def attention(query: Tensor, key: Tensor, value: Tensor, plan: AttentionPlan) -> Tensor:
    """Compute `softmax(query @ key.T / sqrt(head_dim)) @ value` within each sequence of `plan`.

    Both back ends support float16, bfloat16 and float32, with head_dim up to 128. The torch back
    end also supports float64 and any head_dim. Under autocast, the inputs are cast as they are for
    `scaled_dot_product_attention`.

    Args:
        query: `[plan.query_tokens, heads, head_dim]`, with any strides.
        key: `[plan.key_tokens, heads, head_dim]`, with any strides.
        value: The same shape as `key`.
        plan: The sequence boundaries, the mask and the back end.

    Returns:
        A contiguous tensor with the shape and dtype of `query`. It has no second derivative.

    Raises:
        ValueError: If a shape, dtype or device does not match `plan`, or is not supported.
    """
    query, key, value = autocast(query), autocast(key), autocast(value)
    _check_tensors(query, key, value, plan)
    if isinstance(plan._backend_plan, BlockPlan):
        return compute_torch_attention(query, key, value, plan._backend_plan)

    # Imported here because triton is optional.
    from cc12m_kernels._attention.triton_backend import compute_triton_attention

    return compute_triton_attention(query, key, value, plan._backend_plan)


def _check_lengths_are_compatible(
    queries: PackedSequences, keys: PackedSequences, causal: bool
) -> None:
    if len(queries) != len(keys):
        raise ValueError(
            f"query_lengths has {len(queries)} sequences, but key_lengths has {len(keys)}"
        )
    if causal and not np.array_equal(queries.lengths, keys.lengths):
        raise ValueError("causal attention needs key_lengths equal to query_lengths, or None")
    indices_without_keys = np.flatnonzero((queries.lengths > 0) & (keys.lengths == 0))
    if indices_without_keys.size:
        raise ValueError(f"sequence {indices_without_keys[0]} has queries but no keys to attend to")


def _check_tensors(query: Tensor, key: Tensor, value: Tensor, plan: AttentionPlan) -> None:
    if query.ndim != 3 or 0 in query.shape[1:]:
        raise ValueError(f"query must be [tokens, heads, head_dim], got {list(query.shape)}")
    check_floating_dtype(query, "query")
    for name, tensor, token_count in (
        ("query", query, plan.query_tokens),
        ("key", key, plan.key_tokens),
        ("value", value, plan.key_tokens),
    ):
        expected_shape = [token_count, *query.shape[1:]]
        if list(tensor.shape) != expected_shape:
            raise ValueError(
                f"{name} has shape {list(tensor.shape)}, but the plan's lengths and the query's "
                f"heads require {expected_shape}"
            )
        if tensor.dtype != query.dtype:
            raise ValueError(f"{name} is {tensor.dtype}, but query is {query.dtype}")
        if tensor.device != plan.device:
            raise ValueError(f"{name} is on {tensor.device}, but the plan is for {plan.device}")
