"""Runs frozen float32 linear layers in oneDNN on AMD CPUs, where torch's default, MKL, is slow."""

import torch
from torch import Tensor, nn

from cc12m.models.runtime import Runtime


class PackedLinear(nn.Module):
    """An inference-only `nn.Linear` whose weight is reordered once into oneDNN's blocked layout.

    It calls the operators that `torch.compile` emits for frozen linear layers.
    """

    def __init__(self, linear: nn.Module) -> None:
        super().__init__()
        # Some models read `weight.dtype`, so the attribute keeps its name.
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight)
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        """Map `[..., in_features]` to `[..., out_features]`."""
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(
            inputs, self.weight, self.bias, "none", [], ""
        )
        return outputs


def is_packing_faster(runtime: Runtime) -> bool:
    """Return whether `runtime` is float32 on an AMD CPU. bf16 matmuls already run in oneDNN."""
    return (
        runtime.device.type == "cpu"
        and runtime.dtype == torch.float32
        and runtime.hardware.startswith("AMD")
    )


def pack_linear_layers_(model: nn.Module) -> None:
    """Replace each `nn.Linear` of the frozen `model` with a `PackedLinear`."""
    # `nn.MultiheadAttention` reads the weight of its `out_proj`, whose type is a subclass.
    names = [name for name, module in model.named_modules() if type(module) is nn.Linear]
    for name in names:
        model.set_submodule(name, PackedLinear(model.get_submodule(name)))
