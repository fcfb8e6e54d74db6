"""Selection of the back end."""

import subprocess
import sys

import pytest
import torch

from cc12m_kernels import AttentionPlan, default_backend


@pytest.fixture(autouse=True)
def _unset_backend_variable(monkeypatch):
    monkeypatch.delenv("CC12M_KERNEL_BACKEND", raising=False)


@pytest.mark.parametrize(
    ("device", "capability", "hip_version", "expected"),
    [
        ("cuda", (8, 0), None, "triton"),
        ("cuda:1", (9, 0), None, "triton"),
        ("cuda", (7, 5), None, "torch"),
        ("cuda", (9, 4), "6.4", "torch"),
        ("cpu", (9, 0), None, "torch"),
        ("mps", (9, 0), None, "torch"),
    ],
)
def test_triton_is_the_default_on_nvidia_gpus_since_ampere(
    monkeypatch, device, capability, hip_version, expected
):
    pytest.importorskip("triton")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.version, "hip", hip_version)
    assert default_backend(device) == expected


def test_environment_variable_disables_triton_on_a_supported_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setenv("CC12M_KERNEL_BACKEND", "torch")
    assert default_backend("cuda") == "torch"


def test_backend_argument_overrides_the_environment_variable(monkeypatch):
    monkeypatch.setenv("CC12M_KERNEL_BACKEND", "triton")
    assert AttentionPlan([2, 3], backend="torch").backend == "torch"


def test_unknown_backend_in_the_environment_is_rejected(monkeypatch):
    monkeypatch.setenv("CC12M_KERNEL_BACKEND", "flash")
    with pytest.raises(ValueError, match=r"CC12M_KERNEL_BACKEND must be .* got 'flash'"):
        default_backend("cpu")


@pytest.mark.parametrize(("variable", "argument"), [("", "triton"), ("triton", None)])
def test_triton_on_the_cpu_is_rejected_outside_the_interpreter(monkeypatch, variable, argument):
    pytest.importorskip("triton")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("CC12M_KERNEL_BACKEND", variable)
    with pytest.raises(ValueError, match="cannot run on cpu"):
        AttentionPlan([2, 3], backend=argument)


_SCRIPT_WITHOUT_TRITON = """
import sys
import pytest, torch
sys.modules["triton"] = None  # Any import of triton now fails.
from cc12m_kernels import AttentionPlan, attention, contrastive_loss, default_backend

x = torch.ones(5, 2, 16)
torch.testing.assert_close(attention(x, x, x, AttentionPlan([2, 3])), x)
assert contrastive_loss(x[0], x[0], 1).exp().item() == pytest.approx(2)
torch.cuda.get_device_capability = lambda device: (9, 0)
assert default_backend("cuda") == "torch"
with pytest.raises(ValueError, match="triton is not installed"):
    AttentionPlan([2, 3], backend="triton")
"""


def test_package_runs_without_triton():
    subprocess.run([sys.executable, "-c", _SCRIPT_WITHOUT_TRITON], check=True)
