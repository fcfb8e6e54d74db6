"""Fused attention, contrastive loss and cross-entropy, for Triton on CUDA and torch elsewhere."""

# The subpackages keep a leading underscore, because `attention` is the name of a public function.
# A subpackage of that name would compete for the same attribute: `mock.patch`, `import ... as` and
# type checkers would each resolve `cc12m_kernels.attention.api` differently.
from cc12m_kernels._attention.api import AttentionPlan, attention
from cc12m_kernels._backends import Backend, default_backend
from cc12m_kernels._compilation import compile_when_enabled, enable_compilation
from cc12m_kernels._contrastive.api import contrastive_loss, sharded_contrastive_loss
from cc12m_kernels._contrastive.clip_loss import ClipLoss
from cc12m_kernels._cross_entropy.api import linear_cross_entropy
from cc12m_kernels._dtypes import autocast, cpu_has_bf16
from cc12m_kernels._self_check import KernelCheckError, verify_kernels
from cc12m_kernels._upload import upload

__all__ = [
    "AttentionPlan",
    "Backend",
    "ClipLoss",
    "KernelCheckError",
    "attention",
    "autocast",
    "compile_when_enabled",
    "contrastive_loss",
    "cpu_has_bf16",
    "default_backend",
    "enable_compilation",
    "linear_cross_entropy",
    "sharded_contrastive_loss",
    "upload",
    "verify_kernels",
]
