"""The contrastive-loss kernels. Each program processes one square tile of a block of logits.

`image` and `text` are the block's contiguous embeddings, `[row_count, WIDTH]` and
`[column_count, WIDTH]`. `BLOCK` is the tile size, and `BLOCK_K` divides `WIDTH`. The group bounds
are `[tiles, 2]`, the smallest and the largest group id in each tile. Outputs are padded to whole
tiles and have a row stride of `stride`. Exactly one program writes each element. No kernel is
specialised on the batch size, so a new batch size causes no recompilation.
"""

# Triton treats annotations as part of its language, so the kernels cannot have Python types.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl

from cc12m_kernels._triton_language import MASK_VALUE, dot, round_to_dtype

MERGE_BLOCK = tl.constexpr(16)  # The elements that each program of the merge kernel updates.


@triton.jit(do_not_specialize=["row_count", "column_count"])
def logsumexp_kernel(
    image, row_groups, row_group_bounds, row_count,
    text, column_groups, column_group_bounds, column_count,
    scale, row_partials, column_partials, stride,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Write the partial logsumexp of each row and each column of a tile."""
    rows, columns, logits = _compute_negative_logits(
        image, row_groups, row_group_bounds, row_count,
        text, column_groups, column_group_bounds, column_count,
        scale, WIDTH, BLOCK, BLOCK_K,
    )  # fmt: skip
    tl.store(row_partials + tl.program_id(1) * stride + rows, _compute_logsumexp2(logits, 1))
    tl.store(column_partials + tl.program_id(0) * stride + columns, _compute_logsumexp2(logits, 0))


@triton.jit(do_not_specialize=["logsumexp", "length", "partial_count"])
def merge_logsumexp_kernel(
    logsumexp, length, partials, partial_count, stride, MAX_PARTIALS: tl.constexpr
):
    """Merge the first `partial_count` rows of `partials` into the running `logsumexp`."""
    indices = tl.program_id(0) * MERGE_BLOCK + tl.arange(0, MERGE_BLOCK)
    partial_rows = tl.arange(0, MAX_PARTIALS)[:, None]
    pointers = partials + partial_rows * stride + indices[None, :]
    update = _compute_logsumexp2(tl.load(pointers, partial_rows < partial_count, MASK_VALUE), 0)
    previous = tl.load(logsumexp + indices, indices < length, MASK_VALUE)
    merged = _compute_logsumexp2(tl.join(previous, update), 1)
    tl.store(logsumexp + indices, merged, indices < length)


@triton.jit(do_not_specialize=["row_count", "column_count", "row_logsumexp", "column_logsumexp"])
def logit_grad_kernel(
    image, row_groups, row_group_bounds, row_count,
    text, column_groups, column_group_bounds, column_count,
    scale, row_logsumexp, column_logsumexp, output, stride, grad_scale,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Write `grad_scale` times the sum of each negative's row-wise and column-wise probability."""
    rows, columns, logits = _compute_negative_logits(
        image, row_groups, row_group_bounds, row_count,
        text, column_groups, column_group_bounds, column_count,
        scale, WIDTH, BLOCK, BLOCK_K,
    )  # fmt: skip
    row_shift = tl.load(row_logsumexp + rows, rows < row_count, 0.0)[:, None]
    row_softmax = tl.exp2(logits - row_shift)
    column_shift = tl.load(column_logsumexp + columns, columns < column_count, 0.0)[None, :]
    column_softmax = tl.exp2(logits - column_shift)
    tile = round_to_dtype((row_softmax + column_softmax) * grad_scale, output.dtype.element_ty)
    tl.store(output + rows[:, None] * stride + columns[None, :], tile)


@triton.jit
def _compute_negative_logits(
    image, row_groups, row_group_bounds, row_count,
    text, column_groups, column_group_bounds, column_count,
    scale, WIDTH: tl.constexpr, BLOCK: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Return the tile's row and column indices, and its logits with all but negatives masked."""
    row_tile, column_tile = tl.program_id(0), tl.program_id(1)
    rows = row_tile * BLOCK + tl.arange(0, BLOCK)
    columns = column_tile * BLOCK + tl.arange(0, BLOCK)
    logits = tl.zeros([BLOCK, BLOCK], tl.float32)
    for k_start in range(0, WIDTH, BLOCK_K):
        k = k_start + tl.arange(0, BLOCK_K)
        image_block = _load_embeddings(image, rows, row_count, k, WIDTH)
        text_block = _load_embeddings(text, columns, column_count, k, WIDTH)
        logits = dot(image_block, tl.trans(text_block), logits)
    logits *= tl.load(scale)

    is_partial = ((row_tile + 1) * BLOCK > row_count) | ((column_tile + 1) * BLOCK > column_count)
    may_share_group = _compute_overlap(
        row_group_bounds + 2 * row_tile, column_group_bounds + 2 * column_tile
    )
    if is_partial | may_share_group:
        logits = _mask_logits(
            logits, rows, row_groups, row_count, columns, column_groups, column_count
        )
    return rows, columns, logits


@triton.jit
def _compute_overlap(first, second):
    """Return whether two closed intervals overlap. Each pointer is to a minimum and a maximum."""
    return (tl.load(first) <= tl.load(second + 1)) & (tl.load(second) <= tl.load(first + 1))


@triton.jit
def _mask_logits(logits, rows, row_groups, row_count, columns, column_groups, column_count):
    """Replace the logits that are out of bounds, or within a group, by `MASK_VALUE`."""
    is_row, is_column = rows < row_count, columns < column_count
    row_ids = tl.load(row_groups + rows, is_row, 0)[:, None]
    column_ids = tl.load(column_groups + columns, is_column, 0)[None, :]
    is_negative = (row_ids != column_ids) & is_row[:, None] & is_column[None, :]
    return tl.where(is_negative, logits, MASK_VALUE)


@triton.jit
def _load_embeddings(embeddings, rows, row_count, k, WIDTH: tl.constexpr):
    """Rows out of bounds repeat the last one, so the load needs no mask."""
    rows = tl.minimum(rows, row_count - 1)
    return tl.load(embeddings + rows.to(tl.int64)[:, None] * WIDTH + k[None, :])


@triton.jit
def _compute_logsumexp2(x, AXIS: tl.constexpr):
    """Return `log2(sum(2 ** x))` along `AXIS`."""
    maximum = tl.max(x, AXIS)
    return maximum + tl.log2(tl.sum(tl.exp2(x - tl.expand_dims(maximum, AXIS)), AXIS))
