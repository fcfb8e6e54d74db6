"""The output projection fused with its cross-entropy loss.

There is only a torch back end. On a GPU, `torch.compile` generates the element-wise kernel.

Shapes: T tokens, W hidden width, V vocabulary size.
"""
