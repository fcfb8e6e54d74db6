"""The attention kernels. Each program processes one head of one tile from `triton_plan.py`.

`query`, `key` and `value` are `[T, H, D]`, with separate token strides. All other tensors are
contiguous. The scores and `logsumexp` (`[T, H]`) are in base 2, because GPUs have a native exp2.
`delta` (`[T, H]`) is each query's `sum(weights * grad_weights)`, for the softmax's gradient.

A short tile has at most `BLOCK` queries and `BLOCK` keys, so it needs no loop. A long tile has
`BLOCK` rows on one axis, and a loop takes `LOOP_BLOCK` rows of the other axis at a time. The left
operand of every matmul has `BLOCK` rows, because Hopper's `wgmma` instruction needs 64.

The softmax scale is applied to finished gradients. Applied earlier, it would make small float16
terms underflow.
"""

# Triton treats annotations as part of its language, so the kernels cannot have Python types.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl

from cc12m_kernels._attention.triton_memory import (
    load_block,
    load_column,
    load_tile,
    pad_head_dim,
    store_block,
    store_column,
)
from cc12m_kernels._triton_language import MASK_VALUE, dot

_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit(do_not_specialize=["head_count"])
def attention_forward_kernel(
    tiles, key_ranges, query, key, value, q_stride, k_stride, v_stride, head_count,
    output, logsumexp,
    BLOCK: tl.constexpr, HEAD_DIM: tl.constexpr, LOOP_BLOCK: tl.constexpr = None,
):  # fmt: skip
    """Write `output` and `logsumexp` for a tile's queries. A short tile has no `LOOP_BLOCK`."""
    head, q_start, q_stop, k_start, k_stop = load_tile(tiles, head_count)
    key_inputs = (key, value, k_stride, v_stride, head, k_stop)
    q = load_block(query, q_stride, head, q_start, q_stop, BLOCK, HEAD_DIM)
    ranges = _load_key_ranges(key_ranges, q_start, q_stop, BLOCK)
    row_max = tl.full([BLOCK], MASK_VALUE, tl.float32)
    row_sum = tl.zeros([BLOCK], tl.float32)
    accumulator = tl.zeros([BLOCK, pad_head_dim(HEAD_DIM)], tl.float32)
    if LOOP_BLOCK is None:
        k, v = _load_keys_and_values(key_inputs, k_start, BLOCK, HEAD_DIM)
        scores = _compute_scores(q, k, ranges, k_start, HEAD_DIM)
        row_max, row_sum, accumulator = _update_softmax(row_max, row_sum, accumulator, scores, v)
    else:
        for start in range(k_start, k_stop, LOOP_BLOCK):
            k, v = _load_keys_and_values(key_inputs, start, LOOP_BLOCK, HEAD_DIM)
            scores = _compute_scores(q, k, ranges, start, HEAD_DIM)
            row_max, row_sum, accumulator = _update_softmax(
                row_max, row_sum, accumulator, scores, v
            )

    row_sum = tl.where(row_sum == 0, 1.0, row_sum)  # Rows after the last query are fully masked.
    normalized = accumulator / row_sum[:, None]
    store_block(output, normalized, head_count, head, q_start, q_stop, BLOCK, HEAD_DIM)
    store_column(logsumexp, row_max + tl.log2(row_sum), head_count, head, q_start, q_stop, BLOCK)


@triton.jit(do_not_specialize=["head_count"])
def attention_backward_kernel(
    tiles, key_ranges, query, key, value, q_stride, k_stride, v_stride, head_count,
    output, logsumexp, grad_output, grad_query, grad_key, grad_value,
    BLOCK: tl.constexpr, HEAD_DIM: tl.constexpr,
):  # fmt: skip
    """Write all three gradients of a short tile."""
    head, q_start, q_stop, k_start, k_stop = load_tile(tiles, head_count)
    do, row_delta, row_logsumexp = _load_outputs(
        output, logsumexp, grad_output, head_count, head, q_start, q_stop, BLOCK, HEAD_DIM
    )
    q = load_block(query, q_stride, head, q_start, q_stop, BLOCK, HEAD_DIM)
    key_inputs = (key, value, k_stride, v_stride, head, k_stop)
    k, v = _load_keys_and_values(key_inputs, k_start, BLOCK, HEAD_DIM)
    ranges = _load_key_ranges(key_ranges, q_start, q_stop, BLOCK)

    weights = tl.exp2(_compute_scores(q, k, ranges, k_start, HEAD_DIM) - row_logsumexp[:, None])
    grad_scores = (weights * (dot(do, tl.trans(v)) - row_delta[:, None])).to(q.dtype)
    dv = dot(tl.trans(weights.to(q.dtype)), do)
    dk = dot(tl.trans(grad_scores), q) * HEAD_DIM**-0.5
    dq = dot(grad_scores, k) * HEAD_DIM**-0.5
    store_block(grad_value, dv, head_count, head, k_start, k_stop, BLOCK, HEAD_DIM)
    store_block(grad_key, dk, head_count, head, k_start, k_stop, BLOCK, HEAD_DIM)
    store_block(grad_query, dq, head_count, head, q_start, q_stop, BLOCK, HEAD_DIM)


@triton.jit(do_not_specialize=["head_count"])
def query_grad_kernel(
    tiles, key_ranges, query, key, value, q_stride, k_stride, v_stride, head_count,
    output, logsumexp, grad_output, delta, grad_query,
    BLOCK: tl.constexpr, HEAD_DIM: tl.constexpr, LOOP_BLOCK: tl.constexpr,
):  # fmt: skip
    """Write `delta` and `grad_query` for the queries of a long tile, in a loop over its keys."""
    head, q_start, q_stop, k_start, k_stop = load_tile(tiles, head_count)
    do, row_delta, row_logsumexp = _load_outputs(
        output, logsumexp, grad_output, head_count, head, q_start, q_stop, BLOCK, HEAD_DIM
    )
    store_column(delta, row_delta, head_count, head, q_start, q_stop, BLOCK)
    q = load_block(query, q_stride, head, q_start, q_stop, BLOCK, HEAD_DIM)
    key_inputs = (key, value, k_stride, v_stride, head, k_stop)
    ranges = _load_key_ranges(key_ranges, q_start, q_stop, BLOCK)

    dq = tl.zeros([BLOCK, pad_head_dim(HEAD_DIM)], tl.float32)
    for start in range(k_start, k_stop, LOOP_BLOCK):
        k, v = _load_keys_and_values(key_inputs, start, LOOP_BLOCK, HEAD_DIM)
        weights = tl.exp2(_compute_scores(q, k, ranges, start, HEAD_DIM) - row_logsumexp[:, None])
        grad_scores = weights * (dot(do, tl.trans(v)) - row_delta[:, None])
        dq = dot(grad_scores.to(q.dtype), k, dq)
    dq *= HEAD_DIM**-0.5
    store_block(grad_query, dq, head_count, head, q_start, q_stop, BLOCK, HEAD_DIM)


@triton.jit(do_not_specialize=["head_count"])
def key_value_grad_kernel(
    tiles, key_ranges, query, key, value, q_stride, k_stride, v_stride, head_count,
    logsumexp, grad_output, delta, grad_key, grad_value,
    BLOCK: tl.constexpr, HEAD_DIM: tl.constexpr, LOOP_BLOCK: tl.constexpr,
):  # fmt: skip
    """Write `grad_key` and `grad_value` for the keys of a long tile, in a loop over its queries.

    The scores are transposed, `[keys, queries]`, so they feed the next matmuls from registers.
    """
    head, q_start, q_stop, k_start, k_stop = load_tile(tiles, head_count)
    key_inputs = (key, value, k_stride, v_stride, head, k_stop)
    k, v = _load_keys_and_values(key_inputs, k_start, BLOCK, HEAD_DIM)
    key_indices = k_start + tl.arange(0, BLOCK)[:, None]

    dk = tl.zeros([BLOCK, pad_head_dim(HEAD_DIM)], tl.float32)
    dv = tl.zeros([BLOCK, pad_head_dim(HEAD_DIM)], tl.float32)
    for start in range(q_start, q_stop, LOOP_BLOCK):
        q = load_block(query, q_stride, head, start, q_stop, LOOP_BLOCK, HEAD_DIM)
        do = load_block(
            grad_output, head_count * HEAD_DIM, head, start, q_stop, LOOP_BLOCK, HEAD_DIM
        )
        query_logsumexp = load_column(logsumexp, head_count, head, start, q_stop, LOOP_BLOCK)
        query_delta = load_column(delta, head_count, head, start, q_stop, LOOP_BLOCK)
        # The tile is within one sequence, so no key is before the start of a query's range.
        range_stops = _load_key_ranges(key_ranges, start, q_stop, LOOP_BLOCK)[1]

        scores = dot(k, tl.trans(q)) * (_LOG2_E * HEAD_DIM**-0.5)
        scores = tl.where(key_indices < range_stops[None, :], scores, float("-inf"))
        weights = tl.exp2(scores - query_logsumexp[None, :])
        dv = dot(weights.to(q.dtype), do, dv)
        grad_scores = weights * (dot(v, tl.trans(do)) - query_delta[None, :])
        dk = dot(grad_scores.to(q.dtype), q, dk)
    dk *= HEAD_DIM**-0.5
    store_block(grad_value, dv, head_count, head, k_start, k_stop, BLOCK, HEAD_DIM)
    store_block(grad_key, dk, head_count, head, k_start, k_stop, BLOCK, HEAD_DIM)


@triton.jit
def _compute_scores(q, k, ranges, k_start, HEAD_DIM: tl.constexpr):
    """Return a block's scores. Masked keys and rows after the last query are -inf."""
    range_starts, range_stops = ranges[0][:, None] - k_start, ranges[1][:, None] - k_start
    key_indices = tl.arange(0, k.shape[0])[None, :]
    scores = dot(q, tl.trans(k)) * (_LOG2_E * HEAD_DIM**-0.5)
    in_range = (range_starts <= key_indices) & (key_indices < range_stops)
    return tl.where(in_range, scores, float("-inf"))


@triton.jit
def _update_softmax(row_max, row_sum, accumulator, scores, v):
    """Return the running maximum, sum and weighted sum of values after one more block of keys."""
    new_max = tl.maximum(row_max, tl.max(scores, 1))
    correction = tl.exp2(row_max - new_max)
    weights = tl.exp2(scores - new_max[:, None])
    row_sum = row_sum * correction + tl.sum(weights, 1)
    return new_max, row_sum, dot(weights.to(v.dtype), v, accumulator * correction[:, None])


@triton.jit
def _load_key_ranges(key_ranges, start, stop, BLOCK: tl.constexpr):
    """Return the start and the stop of each query's keys, the two columns of `key_ranges`."""
    range_starts = load_column(key_ranges, 2, 0, start, stop, BLOCK)
    return range_starts, load_column(key_ranges, 2, 1, start, stop, BLOCK)


@triton.jit
def _load_keys_and_values(key_inputs, start, BLOCK: tl.constexpr, HEAD_DIM: tl.constexpr):
    key, value, k_stride, v_stride, head, stop = key_inputs
    k = load_block(key, k_stride, head, start, stop, BLOCK, HEAD_DIM)
    return k, load_block(value, v_stride, head, start, stop, BLOCK, HEAD_DIM)


@triton.jit
def _load_outputs(
    output, logsumexp, grad_output, head_count, head, start, stop,
    BLOCK: tl.constexpr, HEAD_DIM: tl.constexpr,
):  # fmt: skip
    """Return a block's output gradient, delta and logsumexp. Delta equals `sum(o * do)`."""
    o = load_block(output, head_count * HEAD_DIM, head, start, stop, BLOCK, HEAD_DIM)
    do = load_block(grad_output, head_count * HEAD_DIM, head, start, stop, BLOCK, HEAD_DIM)
    row_delta = tl.sum(o.to(tl.float32) * do.to(tl.float32), 1)
    return do, row_delta, load_column(logsumexp, head_count, head, start, stop, BLOCK)
