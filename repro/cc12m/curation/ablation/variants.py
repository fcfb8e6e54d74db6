"""The presets that differ from `cc3m` or `cc12m` in one rule."""

from collections.abc import Iterator
from dataclasses import dataclass

from cc12m.curation.preset import Preset

# These rules change together: if only `hypernyms` were removed, names would stay unmasked.
_REWRITING_RULES = ("person_names", "hypernyms", "modifiers", "lower_case", "rewritten_length")


@dataclass(frozen=True)
class Variant:
    """A preset with one rule relaxed.

    Attributes:
        name: The name of its row, such as "cc12m without determiner".
        preset: The rules. `preset.name` is the name of the preset that it modifies.
    """

    name: str
    preset: Preset


def iter_variants(strict: Preset, relaxed: Preset) -> Iterator[Variant]:
    """Yield `strict` with each relaxation of `relaxed`, then `relaxed` without each rule."""
    for name, strict_rule in strict.rules.items():
        relaxed_rule = relaxed.rules[name]
        if name in _REWRITING_RULES or not strict_rule.enabled or strict_rule == relaxed_rule:
            continue
        change = f"with {relaxed.name}'s" if relaxed_rule.enabled else "without"
        preset = strict.model_copy(update={name: relaxed_rule})
        yield Variant(f"{strict.name} {change} {name}", preset)
    preset = strict.model_copy(update={name: relaxed.rules[name] for name in _REWRITING_RULES})
    if preset != strict:
        yield Variant(f"{strict.name} with {relaxed.name}'s rewriting", preset)
    for name, rule in relaxed.rules.items():
        if rule.enabled:
            yield Variant(f"{relaxed.name} without {name}", relaxed.without([name]))
