"""Properties of both back ends' plans, on seeded random batches."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cc12m_kernels._attention.sequences import PackedSequences
from cc12m_kernels._attention.torch_plan import BlockPlan, group_by_length
from cc12m_kernels._attention.triton_plan import TilePlan, TileSizes

TILE_SIZES = [TileSizes(64, 64), TileSizes(32, 16), TileSizes(16, 16)]
EDGE_CASE_LENGTHS = [0, 1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 130]


def generate_batch(seed):
    """Return query lengths, key lengths and `causal`. 30% of the lengths are edge cases."""
    generator = np.random.default_rng(seed)
    count = generator.integers(1, 25)

    def sample_lengths():
        edge_cases = generator.choice(EDGE_CASE_LENGTHS, count)
        return np.where(generator.random(count) < 0.3, edge_cases, generator.integers(1, 25, count))

    key_lengths = sample_lengths()
    kind = generator.choice(["self", "causal", "cross"])
    if kind == "cross":
        return np.where(key_lengths > 0, sample_lengths(), 0), key_lengths, False
    return key_lengths, key_lengths, kind == "causal"


def build_plan(plan_class, query_lengths, key_lengths, causal):
    queries = PackedSequences.from_lengths(query_lengths, "query_lengths")
    keys = PackedSequences.from_lengths(key_lengths, "key_lengths")
    return plan_class(queries, keys, causal, torch.device("cpu"))


def build_attention_mask(query_lengths, key_lengths, causal):
    """Return `[queries, keys]`, True where the query attends to the key."""
    sequence_ids = np.arange(len(query_lengths))
    same_sequence = sequence_ids.repeat(query_lengths)[:, None] == sequence_ids.repeat(key_lengths)
    return np.tril(same_sequence) if causal else same_sequence


def build_tables(query_lengths, key_lengths, causal, sizes):
    plan = build_plan(TilePlan, query_lengths, key_lengths, causal)
    short_tiles, query_tiles, key_tiles, key_ranges = plan.get_tables(sizes).split()
    return SimpleNamespace(
        short_tiles=short_tiles.view(-1, 4),
        query_tiles=query_tiles.view(-1, 4),
        key_tiles=key_tiles.view(-1, 4),
        key_ranges=key_ranges.view(-1, 2),
    )


@pytest.mark.parametrize("sizes", TILE_SIZES, ids=str)
def test_key_ranges_equal_the_attention_mask(sizes):
    for seed in range(100):
        query_lengths, key_lengths, causal = generate_batch(seed)
        key_ranges = build_tables(query_lengths, key_lengths, causal, sizes).key_ranges.numpy()
        key_indices = np.arange(key_lengths.sum())
        mask = (key_ranges[:, :1] <= key_indices) & (key_indices < key_ranges[:, 1:])
        assert np.array_equal(mask, build_attention_mask(query_lengths, key_lengths, causal)), seed


@pytest.mark.parametrize("sizes", TILE_SIZES, ids=str)
@pytest.mark.parametrize("axis", ["queries", "keys"])
def test_each_row_is_in_exactly_one_tile_that_covers_its_mask(sizes, axis):
    """Two tiles that wrote the same row would race on a GPU, which the interpreter cannot show."""
    for seed in range(100):
        batch = generate_batch(seed)
        tables, mask = build_tables(*batch, sizes), build_attention_mask(*batch)
        # A tile is (query_start, query_stop, key_start, key_stop). `columns` puts `axis` first.
        if axis == "queries":
            long_tiles = tables.query_tiles
            columns = [0, 1, 2, 3]
        else:
            long_tiles = tables.key_tiles
            columns = [2, 3, 0, 1]
            mask = mask.T

        tile_counts = np.zeros(len(mask), int)
        for tiles, size in (tables.short_tiles, sizes.short), (long_tiles, sizes.long):
            for start, stop, other_start, other_stop in tiles[:, columns].tolist():
                assert 0 <= start <= stop <= min(start + size, mask.shape[0]), seed
                assert 0 <= other_start <= other_stop <= mask.shape[1], seed
                rows = mask[start:stop]
                assert rows[:, other_start:other_stop].sum() == rows.sum(), seed
                tile_counts[start:stop] += 1
        assert (tile_counts == 1).all(), seed


def test_short_sequences_fill_most_of_their_tiles():
    lengths = np.random.default_rng(0).integers(5, 22, 4096)
    tables = build_tables(lengths, lengths, True, TileSizes(64, 32))
    assert len(tables.query_tiles) == len(tables.key_tiles) == 0
    assert lengths.sum() / (64 * len(tables.short_tiles)) > 0.85


def test_long_causal_sequence_skips_the_blocks_above_the_diagonal():
    tables = build_tables([70], [70], True, TileSizes(64, 32))
    assert tables.query_tiles.tolist() == [[0, 32, 0, 32], [32, 64, 0, 64], [64, 70, 0, 70]]
    assert tables.key_tiles.tolist() == [[0, 70, 0, 32], [32, 70, 32, 64], [64, 70, 64, 70]]


def test_merge_is_the_inverse_of_split():
    for seed in range(100):
        query_lengths, key_lengths, causal = generate_batch(seed)
        layout = build_plan(BlockPlan, query_lengths, key_lengths, causal).query_layout
        packed = torch.arange(query_lengths.sum() * 6.0).view(query_lengths.sum(), 3, 2)
        buffer, output_blocks = layout.allocate(packed)
        input_blocks = layout.split(packed, zero_padding=True)
        for output_block, input_block in zip(output_blocks, input_blocks, strict=True):
            output_block.copy_(input_block)
        assert torch.equal(layout.merge(buffer), packed), seed
        assert buffer.double().sum() == packed.double().sum(), seed


@pytest.mark.parametrize("long_axes", [[0], [1], [0, 1]], ids=["queries", "keys", "both"])
def test_a_few_long_sequences_add_little_padding_to_the_others(long_axes):
    lengths = np.random.default_rng(0).integers(5, 36, (2, 128))
    lengths[long_axes, ::16] = 256
    buckets = group_by_length(*lengths)
    assert sorted(np.concatenate(buckets)) == list(range(128))
    padded_size = sum(len(bucket) * lengths[:, bucket].max(axis=1).prod() for bucket in buckets)
    assert padded_size < 1.5 * lengths.prod(axis=0).sum()
    assert len(buckets) < 16


def test_equal_lengths_are_split_without_a_copy():
    query = torch.empty(4 * 17, 3, 2, 16)[:, 0]
    blocks = build_plan(BlockPlan, [17] * 4, [5] * 4, False).query_layout.split(query)
    assert [block.data_ptr() for block in blocks] == [query[:, h].data_ptr() for h in range(2)]
