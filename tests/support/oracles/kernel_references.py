"""Direct implementations of attention and the contrastive loss, to test the kernels against."""

import torch
from torch.nn.functional import cross_entropy


def compute_reference_attention(
    query, key, value, query_lengths, key_lengths=None, *, causal=False
):
    """Compute attention in float64, one sequence at a time, on `[tokens, heads, head_dim]`."""
    key_lengths = query_lengths if key_lengths is None else key_lengths
    outputs = []
    for q, k, v in zip(
        query.double().split(query_lengths),
        key.double().split(key_lengths),
        value.double().split(key_lengths),
        strict=True,
    ):
        scores = torch.einsum("qhd,khd->hqk", q, k) / q.shape[-1] ** 0.5
        if causal:
            scores = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -torch.inf)
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), v))
    return torch.cat(outputs)


def compute_two_matrix_loss(image, text, logit_scale, groups=None):
    """Compute the contrastive loss as open_clip does, in the dtype of the inputs."""
    image_logits, text_logits = logit_scale * image @ text.T, logit_scale * text @ image.T
    labels = torch.arange(len(image), device=image.device)
    if groups is not None:
        mask = (groups[:, None] == groups) & (labels[:, None] != labels)
        image_logits = image_logits.masked_fill(mask, -torch.inf)
        text_logits = text_logits.masked_fill(mask, -torch.inf)
    return (cross_entropy(image_logits, labels) + cross_entropy(text_logits, labels)) / 2


def compute_open_clip_local_losses(image, text, logit_scale, world_size):
    """Return what open_clip's `ClipLoss(local_loss=True)` gives on each rank, with equal shards."""
    losses = []
    for labels in torch.arange(len(image)).chunk(world_size):
        image_loss = cross_entropy(logit_scale * image[labels] @ text.T, labels)
        text_loss = cross_entropy(logit_scale * text[labels] @ image.T, labels)
        losses.append((image_loss + text_loss) / 2)
    return torch.stack(losses)


def compute_loss_and_gradients(loss_function, image, text, scale, groups=None):
    """Return a contrastive loss and its gradients for `image`, `text` and `scale`."""
    dtype = torch.promote_types(image.dtype, torch.float32)
    scale = torch.as_tensor(scale, dtype=dtype, device=image.device)
    inputs = [tensor.detach().requires_grad_() for tensor in (image, text, scale)]
    loss = loss_function(*inputs, groups)
    return loss.detach(), *torch.autograd.grad(loss, inputs)
