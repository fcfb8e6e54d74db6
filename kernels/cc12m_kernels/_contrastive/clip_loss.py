"""The contrastive loss as a module, with the interface of open_clip's `ClipLoss`."""

import torch
from torch import Tensor, distributed, nn

from cc12m_kernels._contrastive.api import contrastive_loss, sharded_contrastive_loss


class ClipLoss(nn.Module):
    """A drop-in replacement for `open_clip.loss.ClipLoss`, with memory linear in the batch size.

    All ranks must have the same batch size. For unequal sizes, use `sharded_contrastive_loss`.

    Args:
        local_loss: Compute only this rank's share of the logits, and return the loss of its pairs.
            This needs `gather_with_grad`. Otherwise each rank computes the whole batch's loss.
        gather_with_grad: Sum each embedding's gradient over all ranks, as open_clip does.
        cache_labels: Ignored, since no label tensor is used.
        rank: This process's rank in the default process group.
        world_size: The size of the default process group.
        use_horovod: Not supported if `world_size` is greater than 1.

    Raises:
        ValueError: If an unsupported option is set.
    """

    def __init__(
        self,
        local_loss: bool = False,
        gather_with_grad: bool = False,
        cache_labels: bool = False,
        rank: int = 0,
        world_size: int = 1,
        use_horovod: bool = False,
    ) -> None:
        super().__init__()
        if world_size > 1 and use_horovod:
            raise ValueError("Horovod is not supported: use torch.distributed")
        if world_size > 1 and local_loss and not gather_with_grad:
            raise ValueError(
                "local_loss=True needs gather_with_grad=True, without which open_clip drops the "
                "gradients of the gathered embeddings"
            )
        self.local_loss = local_loss
        self.gather_with_grad = gather_with_grad
        self.rank = rank
        self.world_size = world_size

    def forward(
        self,
        image_features: Tensor,
        text_features: Tensor,
        logit_scale: Tensor | float,
        logit_bias: Tensor | float | None = None,
        output_dict: bool = False,
    ) -> Tensor | dict[str, Tensor]:
        """Compute `contrastive_loss` over the embeddings of all ranks.

        Args:
            image_features: `[pairs, width]`, this rank's image embeddings.
            text_features: `[pairs, width]`, this rank's text embeddings.
            logit_scale: The multiplier, not its logarithm.
            logit_bias: A scalar. It does not change a softmax, so its gradient is zero.
            output_dict: Return `{"contrastive_loss": loss}` instead of the loss.

        Raises:
            ValueError: If `logit_bias` is not a scalar, or `rank` and `world_size` differ from
                those of `torch.distributed`.
        """
        loss = self._compute_loss(image_features, text_features, logit_scale)
        if isinstance(logit_bias, Tensor):
            if logit_bias.numel() != 1:
                raise ValueError(f"logit_bias must be a scalar, got shape {list(logit_bias.shape)}")
            # DDP expects a gradient for every parameter.
            loss = loss + 0 * logit_bias.reshape(())
        return {"contrastive_loss": loss} if output_dict else loss

    def _compute_loss(self, image: Tensor, text: Tensor, logit_scale: Tensor | float) -> Tensor:
        if self.world_size <= 1:
            return contrastive_loss(image, text, logit_scale)
        actual = distributed.get_rank(), distributed.get_world_size()
        if actual != (self.rank, self.world_size):
            raise ValueError(
                f"rank and world_size are {(self.rank, self.world_size)}, "
                f"but torch.distributed has {actual}"
            )
        if self.local_loss:
            pair_counts = [len(image)] * self.world_size
            return sharded_contrastive_loss(image, text, logit_scale, pair_counts=pair_counts)
        return contrastive_loss(self._all_gather(image), self._all_gather(text), logit_scale)

    def _all_gather(self, local_features: Tensor) -> Tensor:
        detached = local_features.detach().contiguous()
        gathered = [torch.empty_like(detached) for _ in range(self.world_size)]
        distributed.all_gather(gathered, detached)
        # All ranks compute the same gradient, so the sum over the ranks is `world_size` times it.
        # `local_features - detached` is zero, so only the gradient is scaled, not the value.
        gradient_scale = self.world_size if self.gather_with_grad else 1
        gathered[self.rank] = detached + gradient_scale * (local_features - detached)
        return torch.cat(gathered)
