"""Memoizes the models' outputs for one batch of input rows, so that each input is computed once."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


class ModelOutputCache:
    """Shared by all rules and presets that process one batch.

    It is not shared between batches. A batch's composition affects rounding, so the output would
    then depend on which shards a worker had already processed.
    """

    def __init__(self) -> None:
        self._outputs: dict[Hashable, dict[Any, Any]] = {}

    def get_or_compute(
        self,
        output_name: Hashable,
        keys: Sequence[_Key],
        compute: Callable[[list[_Key]], Iterable[_Value]],
    ) -> list[_Value]:
        """Return the value of each of `keys`.

        Args:
            output_name: Identifies the model and the settings that `compute` uses.
            keys: Captions or row indices. They may repeat.
            compute: Returns the value of each key. It receives only distinct, uncached keys.
        """
        values = self._outputs.setdefault(output_name, {})
        if missing_keys := [key for key in dict.fromkeys(keys) if key not in values]:
            values.update(zip(missing_keys, compute(missing_keys), strict=True))
        return [values[key] for key in keys]
