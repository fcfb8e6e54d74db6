"""Compare the Triton kernels with the torch back end on the user's GPU.

The reference is the torch back end in float64 on the CPU, so it shares no compiler, driver or
hardware with the kernels.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cc12m_kernels._attention.api import AttentionPlan, attention
from cc12m_kernels._backends import BACKEND_VARIABLE, Backend, resolve_backend
from cc12m_kernels._contrastive.api import contrastive_loss

# The maximum error, as a fraction of the largest reference value: a few roundings of the dtype.
# float32 has the tolerance of float16, because the loss's gradients may use TF32.
_TOLERANCES = {torch.float32: 4e-3, torch.float16: 4e-3, torch.bfloat16: 3e-2}

# A tile has at most 64 rows. Each batch has sequences that share a tile and sequences that need
# several, so it launches every variant of the forward and backward kernels.
# Each value is (query_lengths, key_lengths, causal).
_ATTENTION_BATCHES = {
    "causal attention": ([5, 1, 9, 70], [5, 1, 9, 70], True),
    "cross-attention": ([3, 9, 67, 4], [7, 8, 17, 66], False),
}
_HEAD_COUNT = 2
# The logit matrix has tiles that need a mask, because they are partial or contain a group, and
# tiles that skip it.
_PAIR_COUNT, _GROUP_SIZE = 280, 4
_LOGIT_SCALE = 14.0  # Close to CLIP's initial value, 1 / 0.07.


class KernelCheckError(RuntimeError):
    """A Triton kernel failed to run, or its results differ from those of the torch back end."""


def verify_kernels(
    device: torch.device | str,
    dtype: torch.dtype,
    *,
    head_dim: int,
    embedding_dim: int | None = None,
) -> None:
    """Check the outputs and gradients of the Triton kernels on small inputs.

    It does nothing unless Triton is the default back end for `device`. A check that has passed is
    not repeated in the same process. The global random state is not used.

    Args:
        device: The device that the model runs on.
        dtype: The dtype of the kernels' inputs, which is the autocast dtype under autocast.
        head_dim: The size of each attention head.
        embedding_dim: The width of the embeddings of `contrastive_loss`, or None to skip the loss.

    Raises:
        KernelCheckError: If a kernel raises an exception or exceeds the tolerance for `dtype`.
    """
    device = torch.device(device)
    if resolve_backend(None, device) != "triton":
        return
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        _verify_attention(device, dtype, head_dim)
        if embedding_dim is not None:
            _verify_contrastive_loss(device, dtype, embedding_dim)


@cache
def _verify_attention(device: torch.device, dtype: torch.dtype, head_dim: int) -> None:
    generator = torch.Generator().manual_seed(0)
    for name, (query_lengths, key_lengths, causal) in _ATTENTION_BATCHES.items():
        query_count, key_count = sum(query_lengths), sum(key_lengths)
        inputs = [  # query, key, value and grad_output.
            torch.randn(count, _HEAD_COUNT, head_dim, generator=generator).to(dtype)
            for count in (query_count, key_count, key_count, query_count)
        ]
        run = partial(_run_attention, query_lengths, key_lengths, causal)
        _compare_backends(f"{name} with head_dim {head_dim}", run, inputs, device, dtype)


def _run_attention(
    query_lengths: list[int],
    key_lengths: list[int],
    causal: bool,
    inputs: Sequence[Tensor],
    backend: Backend,
) -> dict[str, Tensor]:
    query, key, value, grad_output = inputs
    # As in a model, the keys and values are strided views of one projection.
    key, value = torch.stack([key, value], dim=1).requires_grad_().unbind(1)
    plan = AttentionPlan(
        query_lengths, key_lengths, causal=causal, device=query.device, backend=backend
    )
    output = attention(query.requires_grad_(), key, value, plan)
    gradients = torch.autograd.grad(output, (query, key, value), grad_output)
    names = ("output", "gradient of query", "gradient of key", "gradient of value")
    return dict(zip(names, (output, *gradients), strict=True))


@cache
def _verify_contrastive_loss(device: torch.device, dtype: torch.dtype, embedding_dim: int) -> None:
    generator = torch.Generator().manual_seed(0)
    image, noise = torch.randn(2, _PAIR_COUNT, embedding_dim, generator=generator)
    # With anticorrelated pairs, the negatives contribute as much gradient as the positives. Both
    # contributions to the scale's gradient have the same sign, so they cannot cancel to near zero.
    text = noise - 0.1 * image
    inputs = [normalize(tensor).to(dtype) for tensor in (image, text)]
    description = f"the contrastive loss with width {embedding_dim}"
    _compare_backends(description, _run_contrastive_loss, inputs, device, dtype)


def _run_contrastive_loss(inputs: Sequence[Tensor], backend: Backend) -> dict[str, Tensor]:
    image, text = (tensor.requires_grad_() for tensor in inputs)
    scale = torch.tensor(_LOGIT_SCALE, device=image.device, requires_grad=True)
    groups = torch.arange(_PAIR_COUNT, device=image.device) // _GROUP_SIZE
    loss = contrastive_loss(image, text, scale, groups, backend=backend)
    gradients = torch.autograd.grad(loss, (image, text, scale))
    names = ("loss", "gradient of image", "gradient of text", "gradient of logit_scale")
    return dict(zip(names, (loss, *gradients), strict=True))


def _compare_backends(
    description: str,
    run: Callable[[Sequence[Tensor], Backend], dict[str, Tensor]],
    inputs: Sequence[Tensor],
    device: torch.device,
    dtype: torch.dtype,
) -> None:
    """Raise `KernelCheckError` unless `run` gives the same named results on both back ends."""
    expected_results = run([tensor.double() for tensor in inputs], "torch")
    try:
        results = run([tensor.to(device) for tensor in inputs], "triton")
        # An asynchronous CUDA error is raised by this copy.
        results = {name: result.detach().cpu() for name, result in results.items()}
    except Exception as error:  # Triton, ptxas and the driver raise different exception types.
        cause = str(error).strip().partition("\n")[0]
        problem = f"{description} in {dtype} raised {type(error).__name__} ({cause})"
        raise KernelCheckError(_format_error(problem, device)) from error

    for name, expected in expected_results.items():
        relative_error = ((results[name] - expected).abs().max() / expected.abs().max()).item()
        if not relative_error <= _TOLERANCES[dtype]:  # Also true for NaN.
            problem = (
                f"for {description} in {dtype}, the {name} differs from the torch back end's by "
                f"{relative_error:.2g} of its largest value (tolerance {_TOLERANCES[dtype]:g})"
            )
            raise KernelCheckError(_format_error(problem, device))


def _format_error(problem: str, device: torch.device) -> str:
    import triton

    if device.type == "cuda":
        device_name = torch.cuda.get_device_name(device)
    else:
        device_name = "Triton's interpreter"
    return (
        f"The Triton kernels failed their self-check on {device_name} (torch {torch.__version__}, "
        f"triton {triton.__version__}): {problem}. Set {BACKEND_VARIABLE}=torch to run without "
        "them. To report this, attach the output of `python tools/gpu_report` from a checkout."
    )
