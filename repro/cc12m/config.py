"""The base class of all settings, and overrides from a TOML file."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from cc12m.errors import DataError
from cc12m.files import format_validation_message, is_too_deep, read_text
from cc12m.limits import MAX_NESTING_DEPTH, TOO_DEEP_MESSAGE

# tomllib's memory is quadratic in the depth of a dotted key, so depth is checked before parsing.
_TOO_DEEP_KEY_PATTERN = re.compile(
    rf"""(?m)^[ \t\[]*(?:(?:[\w-]+|"[^"\n]*"|'[^'\n]*') *\. *){{{MAX_NESTING_DEPTH}}}"""
)

# Names that other training code uses. They only improve the suggestion for an unknown key.
_KEY_SYNONYMS = {"batch": "images", "batch_size": "images", "epochs": "steps"}


class Settings(BaseModel):
    """Immutable settings, safe to use in a cache key. Unknown fields are rejected."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a validated copy with the fields in `update` replaced, and their dependents.

        pydantic's own method does not validate, so a misspelled key would silently return the
        cached results of the unchanged settings.
        """
        if update is None:
            update = {}
        updated = self.replace(**update)
        return updated.replace(**{**updated.derive_dependent_values(self), **update})

    def replace(self, /, **values: Any) -> Self:
        """Return a validated copy in which exactly the fields in `values` change."""
        return self.model_validate({**dict(self), **values})

    def derive_dependent_values(self, previous: Self) -> dict[str, Any]:
        """Return new values for the fields that depend on those that differ from `previous`.

        Subclasses override this. `model_copy` and `apply_overrides` apply the result, except to
        fields that their caller set explicitly.
        """
        return {}


_SettingsT = TypeVar("_SettingsT", bound=Settings)


def apply_overrides(settings: _SettingsT, path: Path) -> _SettingsT:
    """Return a copy of `settings` with the values in the TOML file at `path`.

    TOML has no null, so `false` sets a non-boolean setting to None. A setting that depends on an
    overridden one is updated too, unless the file sets it.

    Raises:
        DataError: The file is malformed, or has an unknown key or an invalid value.
    """
    overrides = _read_toml(path)
    values = settings.model_dump()
    merged = _merge_overrides(values, overrides, path, list(flatten_settings(values)))
    try:
        explicit_keys = {_normalize_key(key) for key in flatten_settings(overrides)}
        return _update_dependents(settings.model_validate(merged), settings, explicit_keys)
    except ValidationError as error:
        first_error = error.errors()[0]
        problem = format_validation_message(first_error["msg"])
        location = ".".join(map(str, first_error["loc"]))
        raise DataError(path, problem, "Change the value", location) from error


def find_changed_settings(settings: Settings, defaults: Settings) -> dict[str, Any]:
    """Return the values of `settings` that differ from those of `defaults`, by dotted key."""
    default_values = flatten_settings(defaults.model_dump())
    values = flatten_settings(settings.model_dump())
    return {key: value for key, value in values.items() if value != default_values.get(key)}


def flatten_settings(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested `values` to a dict with dotted keys, such as `pretrain.steps`."""
    flattened: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flattened |= flatten_settings(value, f"{prefix}{key}.")
        else:
            flattened[f"{prefix}{key}"] = value
    return flattened


def _read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, "Give a TOML file of settings")
    hint = "Write lines of key = value"
    if _TOO_DEEP_KEY_PATTERN.search(text):
        raise DataError(path, TOO_DEEP_MESSAGE, hint)
    try:
        content = tomllib.loads(text)
    except ValueError as error:
        raise DataError(path, f"not valid TOML ({error})", hint) from error
    except RecursionError:
        raise DataError(path, TOO_DEEP_MESSAGE, hint) from None
    if is_too_deep(content):
        raise DataError(path, TOO_DEEP_MESSAGE, hint)
    return content


def _merge_overrides(
    values: dict[str, Any],
    overrides: dict[str, Any],
    path: Path,
    known_keys: list[str],
    prefix: str = "",
) -> dict[str, Any]:
    merged = dict(values)
    for raw_key, value in overrides.items():
        key = raw_key if raw_key in values else _normalize_key(raw_key)
        location = prefix + raw_key
        if key not in values:
            candidates = [*(prefix + name for name in values), *known_keys]
            suggestion = _suggest_key(key, prefix, candidates)
            raise DataError(path, "no such setting", f"The nearest is {suggestion}", location)
        if isinstance(value, dict) and isinstance(values[key], dict):
            merged[key] = _merge_overrides(values[key], value, path, known_keys, f"{prefix}{key}.")
        elif isinstance(value, bool) and not isinstance(values[key], bool):
            if value:  # pydantic would convert it to the number 1.
                problem = "this setting is not a boolean, got `true`"
                raise DataError(path, problem, "Give a value", location)
            merged[key] = None
        else:
            merged[key] = value
    return merged


def _normalize_key(key: str) -> str:
    return key.lower().replace("-", "_")


def _update_dependents(
    settings: _SettingsT, previous: _SettingsT, explicit_keys: set[str], prefix: str = ""
) -> _SettingsT:
    """Apply `derive_dependent_values` recursively, except to the dotted `explicit_keys`."""
    updates = {
        name: value
        for name, value in settings.derive_dependent_values(previous).items()
        if prefix + name not in explicit_keys
    }
    for name, value in settings:
        previous_value = getattr(previous, name)
        if isinstance(value, Settings) and isinstance(previous_value, type(value)):
            child_prefix = f"{prefix}{name}."
            updates[name] = _update_dependents(value, previous_value, explicit_keys, child_prefix)
    return settings.replace(**updates)


def _suggest_key(key: str, prefix: str, candidates: list[str]) -> str:
    """Return the candidate whose last component is most like `key`, even in another table."""
    key = _KEY_SYNONYMS.get(key, key)

    def compute_similarity(candidate: str) -> tuple[bool, float, bool]:
        last_component = candidate.rpartition(".")[2]
        initials = "".join(word[0] for word in last_component.split("_"))  # Such as `lr`.
        ratio = difflib.SequenceMatcher(None, key, last_component).ratio()
        return key == initials, ratio, candidate.startswith(prefix)

    return max(candidates, key=compute_similarity)
