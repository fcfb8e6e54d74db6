"""Attention over packed sequences.

Each back end has a plan, which is computed on the host with NumPy, and code that executes it:

    torch     torch_plan.py     torch_backend.py
    triton    triton_plan.py    triton_backend.py, which launches triton_kernels.py

Shapes: T packed tokens, H heads, D head_dim, S sequences.
"""
