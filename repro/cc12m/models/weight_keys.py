"""Maps attribute names to the keys of `model.safetensors`, which format version 1 fixes."""

from typing import Any

from torch import Tensor, nn

_STORED_NAME_BY_ATTRIBUTE = {
    "token_embedding": "words",
    "tag_token_ids": "tag_words",
    "input_projection": "into",
    "output_projection": "out",
}
_ATTRIBUTE_BY_STORED_NAME = {stored: name for name, stored in _STORED_NAME_BY_ATTRIBUTE.items()}


def register_weight_key_hooks(model: nn.Module) -> None:
    """Make `model.state_dict` return the stored keys, and `model.load_state_dict` accept them.

    `named_parameters` still returns the attribute names.
    """
    model.register_state_dict_post_hook(_use_stored_keys)
    model.register_load_state_dict_pre_hook(_use_attribute_keys)


def _use_stored_keys(model: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    _rename_keys(state, prefix, _STORED_NAME_BY_ATTRIBUTE)


def _use_attribute_keys(model: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    _rename_keys(state, prefix, _ATTRIBUTE_BY_STORED_NAME)


def _rename_keys(state: dict[str, Tensor], prefix: str, new_names: dict[str, str]) -> None:
    """Rename the dot-separated components of each key under `prefix`, in place and in order."""
    for key in [key for key in state if key.startswith(prefix)]:
        components = key.removeprefix(prefix).split(".")
        state[prefix + ".".join(new_names.get(name, name) for name in components)] = state.pop(key)
