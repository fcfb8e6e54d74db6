"""torch's attention implementations on a ragged batch, each in its preferred tensor layout.

Each class is constructed from the sequence lengths outside the timed code, like `AttentionPlan`.
`from_packed` converts `[tokens, heads, head_dim]` to its layout, and `to_packed` converts back.
"""

import math
from functools import partial

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from baselines.timing import AUTOTUNED, OURS
from cc12m_kernels import AttentionPlan, attention


class _PackedLayout:
    def from_packed(self, tensor, lengths):
        return tensor

    def to_packed(self, tensor, lengths):
        return tensor


class PlannedAttention(_PackedLayout):
    """This project's `attention`."""

    def __init__(self, query_lengths, key_lengths, causal, device):
        plan = AttentionPlan(query_lengths, key_lengths, causal=causal, device=device)
        self.attend = partial(attention, plan=plan)


class PaddedAttention:
    """SDPA on padded sequences. It needs no mask, as the batch is causal or has no padded keys."""

    def __init__(self, backend, query_lengths, key_lengths, causal, device):
        assert causal or len(set(key_lengths)) == 1
        self._backend, self._causal = backend, causal

    def attend(self, query, key, value):
        with sdpa_kernel(self._backend):
            return scaled_dot_product_attention(query, key, value, is_causal=self._causal)

    def from_packed(self, tensor, lengths):
        padded = tensor.new_zeros(len(lengths), lengths.max(), *tensor.shape[1:])
        padded[self._build_token_mask(lengths)] = tensor
        return padded.transpose(1, 2)

    def to_packed(self, tensor, lengths):
        return tensor.transpose(1, 2)[self._build_token_mask(lengths)]

    @staticmethod
    def _build_token_mask(lengths):
        return torch.from_numpy(np.arange(lengths.max()) < lengths[:, None])


class VarlenAttention(_PackedLayout):
    """`torch.nn.attention.varlen`, which is FlashAttention on packed sequences."""

    def __init__(self, query_lengths, key_lengths, causal, device):
        offsets = [
            torch.tensor([0, *lengths.cumsum()], device=device).int()
            for lengths in (query_lengths, key_lengths)
        ]
        self._arguments = *offsets, int(query_lengths.max()), int(key_lengths.max())
        self._window_size = (-1, 0 if causal else -1)  # (left, right), where -1 is unlimited.

    def attend(self, query, key, value):
        return varlen_attn(query, key, value, *self._arguments, window_size=self._window_size)


# Blocks of 64 waste less work on short sequences. torch offers them for the backward pass only
# under `max_autotune`, so that is enabled, and these options leave only one configuration to tune.
_BLOCK_64_KERNEL_OPTIONS = {
    "num_warps": 4,
    "num_stages": 2,
    **{f"fwd_BLOCK_{name}": 64 for name in ("M", "N")},
    **{f"bwd_BLOCK_{name}": 64 for name in ("M1", "N1", "M2", "N2")},
}


class PackedFlexAttention:
    """FlexAttention on the batch as one sequence, with a block mask that skips empty blocks."""

    def __init__(self, block_size, query_lengths, key_lengths, causal, device):
        block_mask = _build_block_mask(block_size, query_lengths, key_lengths, causal, device)
        torch.compiler.reset()  # Otherwise it would reach the recompilation limit and run eagerly.
        use_small_blocks = block_size == 64
        options = {"max_autotune": use_small_blocks}
        self.attend = partial(
            torch.compile(flex_attention, dynamic=False, options=options),
            block_mask=block_mask,
            kernel_options=_BLOCK_64_KERNEL_OPTIONS if use_small_blocks else None,
        )

    def from_packed(self, tensor, lengths):
        return tensor.transpose(0, 1)[None]

    def to_packed(self, tensor, lengths):
        return tensor[0].transpose(0, 1)


def _build_block_mask(block_size, query_lengths, key_lengths, causal, device):
    # Each query attends to the keys from `key_starts` up to `key_stops`.
    key_stops = key_lengths.cumsum().repeat(query_lengths)
    key_starts = key_stops - key_lengths.repeat(query_lengths)
    if causal:
        key_stops = np.arange(len(key_stops)) + 1
    padding = (0, -len(key_stops) % block_size)
    key_starts, key_stops = np.pad(key_starts, padding, "edge"), np.pad(key_stops, padding, "edge")

    first_blocks = key_starts[::block_size] // block_size
    last_blocks = (key_stops[block_size - 1 :: block_size] - 1) // block_size
    key_block_count = math.ceil(key_lengths.sum() / block_size)
    block_indices = (first_blocks[:, None] + np.arange(key_block_count)) % key_block_count
    key_starts, key_stops, block_counts, block_indices = (
        torch.tensor(array, device=device).int()
        for array in (key_starts, key_stops, last_blocks - first_blocks + 1, block_indices)
    )
    return BlockMask.from_kv_blocks(
        block_counts[None, None],
        block_indices[None, None],
        BLOCK_SIZE=block_size,
        mask_mod=lambda batch, head, q, k: (key_starts[q] <= k) & (k < key_stops[q]),
        seq_lengths=(int(query_lengths.sum()), int(key_lengths.sum())),
    )


CPU_IMPLEMENTATIONS = {
    OURS: PlannedAttention,
    "SDPA, flash": partial(PaddedAttention, SDPBackend.FLASH_ATTENTION),
    "SDPA, math": partial(PaddedAttention, SDPBackend.MATH),
}
FLEX_IMPLEMENTATIONS = {
    "FlexAttention": partial(PackedFlexAttention, 128),
    "FlexAttention, blocks of 64": partial(PackedFlexAttention, 64),
}
GPU_IMPLEMENTATIONS = {
    AUTOTUNED: PlannedAttention,
    **CPU_IMPLEMENTATIONS,
    "SDPA, efficient": partial(PaddedAttention, SDPBackend.EFFICIENT_ATTENTION),
    "varlen_attn": VarlenAttention,
    "SDPA, cuDNN": partial(PaddedAttention, SDPBackend.CUDNN_ATTENTION),
    **FLEX_IMPLEMENTATIONS,
}
