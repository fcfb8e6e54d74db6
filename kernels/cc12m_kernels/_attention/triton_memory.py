"""The loads and stores of the attention kernels."""

# Triton treats annotations as part of its language, so the kernels cannot have Python types.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def load_tile(tiles, head_count):
    """Return this program's head, and its row of `tiles`: q_start, q_stop, k_start and k_stop.

    Consecutive programs take consecutive heads, which are adjacent in memory.
    """
    program_id = tl.program_id(0)
    tile = tiles + (program_id // head_count).to(tl.int64) * 4
    head = program_id % head_count
    return head, tl.load(tile), tl.load(tile + 1), tl.load(tile + 2), tl.load(tile + 3)


@triton.jit
def load_block(tensor, stride, head, start, stop, BLOCK: tl.constexpr, HEAD_DIM: tl.constexpr):
    """Load one head of `BLOCK` tokens from `start`. Rows from `stop` on are zero."""
    pointers, mask = _get_block_pointers(tensor, stride, head, start, stop, BLOCK, HEAD_DIM)
    return tl.load(pointers, mask=mask, other=0.0)


@triton.jit
def store_block(
    tensor, block, head_count, head, start, stop, BLOCK: tl.constexpr, HEAD_DIM: tl.constexpr
):
    """Store `block` in one head of a contiguous tensor, in the rows before `stop`."""
    stride = head_count * HEAD_DIM
    pointers, mask = _get_block_pointers(tensor, stride, head, start, stop, BLOCK, HEAD_DIM)
    tl.store(pointers, block.to(tensor.dtype.element_ty), mask=mask)


@triton.jit
def load_column(table, width, column, start, stop, BLOCK: tl.constexpr):
    """Load `BLOCK` rows of one column of a `[T, width]` table. Rows from `stop` on are zero."""
    pointers, mask = _get_column_pointers(table, width, column, start, stop, BLOCK)
    return tl.load(pointers, mask=mask, other=0)


@triton.jit
def store_column(table, values, width, column, start, stop, BLOCK: tl.constexpr):
    """Store `values` in one column of a `[T, width]` table, in the rows before `stop`."""
    pointers, mask = _get_column_pointers(table, width, column, start, stop, BLOCK)
    tl.store(pointers, values, mask=mask)


@triton.jit
def _get_block_pointers(
    tensor, stride, head, start, stop, BLOCK: tl.constexpr, HEAD_DIM: tl.constexpr
):
    rows = tl.arange(0, BLOCK)[:, None]
    columns = tl.arange(0, pad_head_dim(HEAD_DIM))[None, :]
    # Only the base offset can exceed 2^31. Keeping the other offsets in int32 saves registers.
    base = tensor + tl.cast(start, tl.int64) * stride + head * HEAD_DIM
    return base + (rows * stride + columns), (rows < stop - start) & (columns < HEAD_DIM)


@triton.jit
def _get_column_pointers(table, width, column, start, stop, BLOCK: tl.constexpr):
    rows = tl.arange(0, BLOCK)
    return table + tl.cast(start, tl.int64) * width + column + rows * width, rows < stop - start


@triton.constexpr_function
def pad_head_dim(head_dim):
    """Round up to a power of two of at least 16, as `tl.dot` requires."""
    return max(16, 1 << (head_dim - 1).bit_length())
