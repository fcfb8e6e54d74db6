"""`verify_kernels` accepts the real kernels, and detects errors injected into each variant."""

from unittest import mock

import pytest
import torch

from cc12m_kernels import KernelCheckError, _self_check, verify_kernels
from fixtures.kernel_targets import TRITON_TARGETS

pytest.importorskip("triton")

from cc12m_kernels._attention import triton_kernels as attention_kernels
from cc12m_kernels._contrastive import triton_kernels as loss_kernels


@pytest.fixture(autouse=True)
def _clear_passed_checks():
    _self_check._verify_attention.cache_clear()
    _self_check._verify_contrastive_loss.cache_clear()


@pytest.fixture(params=TRITON_TARGETS, ids=str)
def target(request):
    with request.param.activate():
        yield request.param


def run_check(target, dtype=torch.bfloat16, head_dim=16, embedding_dim=32):
    verify_kernels(target.device, dtype, head_dim=head_dim, embedding_dim=embedding_dim)


def patch_kernel(monkeypatch, module, name, after_launch):
    """Call `after_launch` with the arguments, by name, after each launch of a kernel."""
    kernel = getattr(module, name)

    class PatchedKernel:
        def __getitem__(self, grid):
            def launch(*args, **kwargs):
                kernel[grid](*args, **kwargs)
                after_launch(dict(zip(kernel.arg_names, args, strict=False)) | kwargs)

            return launch

    monkeypatch.setattr(module, name, PatchedKernel())


@pytest.mark.parametrize(
    ("dtype", "head_dim", "embedding_dim"),
    [(torch.bfloat16, 32, 128), (torch.float16, 64, 512), (torch.float32, 24, 48)],
    ids=str,
)
def test_correct_kernels_pass_with_the_requested_dtype_and_sizes(
    target, monkeypatch, dtype, head_dim, embedding_dim
):
    attention_launches, loss_launches = [], []
    patch_kernel(
        monkeypatch, attention_kernels, "attention_forward_kernel", attention_launches.append
    )
    patch_kernel(monkeypatch, loss_kernels, "logsumexp_kernel", loss_launches.append)
    run_check(target, dtype, head_dim, embedding_dim)
    assert {(x["query"].dtype, x["HEAD_DIM"]) for x in attention_launches} == {(dtype, head_dim)}
    (loss_launch,) = loss_launches
    assert loss_launch["image"].dtype == dtype
    assert 0 <= loss_launch["WIDTH"] - embedding_dim < 64


@pytest.mark.parametrize(
    ("kernel", "is_long", "tensor", "expected_name"),
    [
        ("attention_forward_kernel", False, "output", "output"),
        ("attention_forward_kernel", True, "output", "output"),
        ("attention_backward_kernel", False, "grad_query", "gradient of query"),
        ("attention_backward_kernel", False, "grad_value", "gradient of value"),
        ("query_grad_kernel", True, "grad_query", "gradient of query"),
        ("key_value_grad_kernel", True, "grad_key", "gradient of key"),
    ],
)
def test_one_wrong_element_from_any_attention_variant_is_detected(
    target, monkeypatch, kernel, is_long, tensor, expected_name
):
    def corrupt_first_row_of_tile(arguments):
        if ("LOOP_BLOCK" in arguments) == is_long:
            query_start, _, key_start, _ = arguments["tiles"][:4].tolist()
            row = key_start if tensor in ("grad_key", "grad_value") else query_start
            arguments[tensor][row, -1, -1] += 0.5

    patch_kernel(monkeypatch, attention_kernels, kernel, corrupt_first_row_of_tile)
    with pytest.raises(KernelCheckError, match=f"attention .* the {expected_name} differs"):
        run_check(target)


@pytest.mark.parametrize(
    ("kernel", "corrupt"),
    [
        ("logsumexp_kernel", lambda arguments: arguments["column_partials"][1].add_(1)),
        ("merge_logsumexp_kernel", lambda arguments: arguments["logsumexp"][-1].add_(1)),
        ("logit_grad_kernel", lambda arguments: arguments["output"][-128:].zero_()),
        ("logit_grad_kernel", lambda arguments: arguments["output"][0, 1].fill_(torch.nan)),
    ],
    ids=["second tile's partials", "last merged element", "last tile's gradients", "one NaN"],
)
def test_error_in_any_loss_kernel_is_detected(target, monkeypatch, kernel, corrupt):
    monkeypatch.setattr(_self_check, "_verify_attention", mock.Mock())  # Slow to interpret.
    patch_kernel(monkeypatch, loss_kernels, kernel, corrupt)
    with pytest.raises(KernelCheckError, match=r"contrastive loss .* differs"):
        run_check(target)


def test_launch_error_is_reported_with_its_cause_and_a_workaround_each_time(target, monkeypatch):
    failure = RuntimeError("out of resource: shared memory\nDetails")
    patch_kernel(
        monkeypatch, attention_kernels, "attention_forward_kernel", mock.Mock(side_effect=failure)
    )
    for _ in range(2):
        with pytest.raises(KernelCheckError) as raised:
            run_check(target)
        assert "RuntimeError (out of resource: shared memory)" in str(raised.value)
        assert "Set CC12M_KERNEL_BACKEND=torch" in str(raised.value)


def test_error_message_names_the_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: f"Example GPU {device.index}")
    assert "on Example GPU 1 " in _self_check._format_error("problem", torch.device("cuda:1"))


def test_passed_check_is_not_repeated(target, monkeypatch):
    launches = []
    patch_kernel(monkeypatch, attention_kernels, "attention_forward_kernel", launches.append)
    patch_kernel(monkeypatch, loss_kernels, "logsumexp_kernel", launches.append)
    run_check(target)
    assert launches
    launches.clear()
    run_check(target)
    assert launches == []


def test_check_leaves_the_random_state_unchanged_and_works_in_inference_mode(target):
    def get_random_states():
        cuda_states = torch.cuda.get_rng_state_all() if target.device == "cuda" else []
        return [torch.get_rng_state(), *cuda_states]

    states = get_random_states()
    with torch.inference_mode(), torch.autocast(target.device, torch.bfloat16):
        run_check(target, torch.float16)
    assert all(map(torch.equal, states, get_random_states()))


def test_nothing_is_checked_if_the_back_end_is_torch(monkeypatch):
    monkeypatch.setenv("CC12M_KERNEL_BACKEND", "torch")
    with mock.patch.object(_self_check, "_compare_backends") as compare_backends:
        verify_kernels("cuda", torch.bfloat16, head_dim=64, embedding_dim=512)
    compare_backends.assert_not_called()
