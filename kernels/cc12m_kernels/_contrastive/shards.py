"""The collective operations of a contrastive loss whose batch is divided among ranks."""

from dataclasses import dataclass

import torch
from torch import Tensor, distributed
from torch.nn.utils.rnn import pad_sequence


@dataclass(frozen=True)
class Shards:
    """The division of a batch among the ranks of a process group. One rank needs no group.

    Tensors with a row for each pair of the batch start with this rank's pairs, and continue with
    those of the following ranks, cyclically.

    Attributes:
        pair_counts: The number of pairs on each rank, in rank order.
        rank: This process's rank in `process_group`.
        process_group: None is the default group.
    """

    pair_counts: tuple[int, ...]
    rank: int = 0
    process_group: "distributed.ProcessGroup | None" = None

    @property
    def world_size(self) -> int:
        return len(self.pair_counts)

    def all_gather(self, local_rows: Tensor) -> Tensor:
        """Concatenate each rank's `[n, ...]` rows to `[N, ...]`."""
        if self.world_size == 1:
            return local_rows
        # Gloo requires tensors of equal size.
        padded = local_rows.new_zeros(max(self.pair_counts), *local_rows.shape[1:])
        padded[: len(local_rows)] = local_rows
        gathered = [torch.empty_like(padded) for _ in self.pair_counts]
        distributed.all_gather(gathered, padded, self.process_group)
        shards = [rows[:count] for rows, count in zip(gathered, self.pair_counts, strict=True)]
        return torch.cat(shards[self.rank :] + shards[: self.rank])

    def reduce_scatter(self, rows: Tensor) -> Tensor:
        """Sum `[N, D]` rows over all ranks, and return this rank's `[n, D]`."""
        if self.world_size == 1:
            return rows
        shards = rows.roll(self._offset, dims=0).split(self.pair_counts)
        padded = pad_sequence(list(shards), batch_first=True)
        result = torch.empty_like(padded[0])
        distributed.reduce_scatter(result, list(padded), group=self.process_group)
        return result[: self.pair_counts[self.rank]]

    def all_reduce_logsumexp2(self, values: Tensor) -> Tensor:
        """Return `log2(sum(2 ** values))` over all ranks, for `[N]` values."""
        if self.world_size == 1:
            return values
        values = values.roll(self._offset)
        maxima = values.clone()
        distributed.all_reduce(maxima, distributed.ReduceOp.MAX, self.process_group)
        sums = (values - maxima).exp2()
        distributed.all_reduce(sums, distributed.ReduceOp.SUM, self.process_group)
        return (maxima + sums.log2()).roll(-self._offset)

    @property
    def _offset(self) -> int:
        """The index of this rank's first pair, if the pairs are in rank order."""
        return sum(self.pair_counts[: self.rank])
