"""Opt-in `torch.compile` for individual layers and functions.

In eager mode, each normalisation, cast, dropout and addition between matmuls is a separate pass
over GPU memory. A compiled method is shared by all layers of its class, so it compiles once.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import torch

P = ParamSpec("P")
T = TypeVar("T")

_COMPILATION_ENABLED = ContextVar("compilation_enabled", default=False)


@contextmanager
def enable_compilation(enabled: bool) -> Iterator[None]:
    """Within this context, run `compile_when_enabled` functions compiled if `enabled` is true."""
    token = _COMPILATION_ENABLED.set(enabled)
    try:
        yield
    finally:
        _COMPILATION_ENABLED.reset(token)


def compile_when_enabled(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate `function` to run compiled within `enable_compilation(True)`, and eagerly otherwise.

    Shapes are dynamic, so one compilation serves all batch sizes.
    """

    @cache
    def get_compiled_function() -> Callable[P, T]:
        return torch.compile(function, dynamic=True)

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
        if _COMPILATION_ENABLED.get():
            return get_compiled_function()(*args, **kwargs)
        return function(*args, **kwargs)

    return call_function


def define_operator(
    name: str, implementation: Callable[..., Any], fake_implementation: Callable[..., Any]
) -> None:
    """Register `implementation` as the operator `name`, which `torch.compile` does not trace into.

    A call has less overhead than with `torch.library.custom_op`. `fake_implementation` only
    allocates the outputs.
    """
    torch.library.define(name, torch.library.infer_schema(implementation, mutates_args=()))
    torch.library.impl(name, "default", implementation)
    torch.library.register_fake(name, fake_implementation)
