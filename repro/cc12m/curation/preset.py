"""The settings of all rules, in execution order, and the `cc12m` and `cc3m` presets."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from cc12m.config import Settings, apply_overrides
from cc12m.curation.rules import image, rewrite, text
from cc12m.curation.rules.base import Rule
from cc12m.curation.rules.model_provider import RuleModelSettings
from cc12m.errors import DataError, UserError

PresetName = Literal["cc12m", "cc3m"]

PRESET_DIRECTORY = Path(__file__).with_name("presets")


class Preset(Settings):
    """The settings of a curation run. Rules run in the order of these fields.

    Cheap rules that reject many pairs come first, so that the others process fewer pairs.
    """

    name: PresetName
    models: RuleModelSettings

    image_format: image.ImageFormatFilter
    image_size: image.ImageSizeFilter
    aspect_ratio: image.AspectRatioFilter

    markup: rewrite.MarkupRewrite
    boilerplate: text.BoilerplateFilter
    crop: rewrite.CropRewrite
    length: text.LengthFilter
    determiner: text.DeterminerFilter
    preposition: text.PrepositionFilter
    capitalisation: text.CapitalisationFilter
    repetition: text.RepetitionFilter
    rare_word: text.RareWordFilter
    noun: text.NounFilter
    noun_ratio: text.NounRatioFilter
    variety: text.VarietyFilter
    polarity: text.PolarityFilter
    profanity: text.ProfanityFilter

    unsafe_image: image.UnsafeImageFilter
    agreement: image.AgreementFilter

    person_names: rewrite.PersonNameRewrite
    hypernyms: rewrite.HypernymRewrite
    modifiers: rewrite.ModifierRewrite
    lower_case: rewrite.LowerCaseRewrite
    rewritten_length: text.LengthFilter
    concept_count: text.ConceptCountFilter

    @classmethod
    def load(cls, name: PresetName, config: Path | None = None) -> Self:
        """Load a built-in preset.

        Args:
            name: `cc12m` or `cc3m`.
            config: A TOML file that overrides any of the keys in `presets/cc3m.toml`.

        Raises:
            UserError: `name` is unknown, or `config` is invalid or names the other preset.
        """
        if name not in ("cc12m", "cc3m"):
            raise UserError(f"Unknown preset {name!r}. Choose cc12m or cc3m.")
        # cc3m.toml has every key, and cc12m.toml only overrides some of them.
        base_settings = tomllib.loads((PRESET_DIRECTORY / "cc3m.toml").read_text("utf-8"))
        preset = cls.model_validate(base_settings)
        if name == "cc12m":
            preset = apply_overrides(preset, PRESET_DIRECTORY / "cc12m.toml")
        if config:
            preset = apply_overrides(preset, config)
            if preset.name != name:
                problem = f"this file is for the preset {preset.name}, not {name}"
                raise DataError(config, problem, f"Add --preset {preset.name}", "name")
        return preset

    @property
    def rules(self) -> dict[str, Rule]:
        """All rules by name, including disabled ones, in execution order."""
        return {name: value for name, value in self if isinstance(value, Rule)}

    def without(self, names: Iterable[str]) -> Self:
        """Return a copy with the rules in `names` disabled.

        Names are case-insensitive, and `-` is accepted for `_`.

        Raises:
            UserError: `names` contains an unknown rule name.
        """
        rules = self.rules
        disabled_rules = {}
        for raw_name in names:
            name = raw_name.lower().replace("-", "_")
            if name not in rules:
                raise UserError(f"Unknown rule {raw_name!r}. The rules are {', '.join(rules)}.")
            disabled_rules[name] = rules[name].model_copy(update={"enabled": False})
        return self.model_copy(update=disabled_rules)
