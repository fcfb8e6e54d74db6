"""Lazily loads the models that rules share. torch is imported only when a rule needs a model."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from cc12m.cache import Cache
from cc12m.config import Settings

if TYPE_CHECKING:
    from cc12m.curation.nlp.entity_finder import EntityFinder
    from cc12m.curation.rules.image_models import ImageClassifier, LabelRanker
    from cc12m.models.runtime import Runtime


class RuleModelSettings(Settings):
    """The `[models]` table of a preset. Each model is a name on Hugging Face, or a directory.

    Attributes:
        entities: The named-entity recognition model.
        image_text: The dual encoder that ranks labels for an image.
        labels: The number of most frequent English nouns against which a label is ranked.
    """

    entities: str
    image_text: str
    labels: PositiveInt


@dataclass
class ModelProvider:
    """Loads each model on first use, and raises `UserError` if it cannot.

    Attributes:
        settings: The models to load.
        cache: Stores the label embeddings.
        revisions: The revision of each model loaded so far, by name.
    """

    settings: RuleModelSettings
    cache: Cache = field(default_factory=Cache)
    revisions: dict[str, str] = field(default_factory=dict)
    _classifiers: dict[str, "ImageClassifier"] = field(default_factory=dict)

    @cached_property
    def entity_finder(self) -> "EntityFinder":
        """The model that `settings.entities` names."""
        from cc12m.curation.nlp.entity_finder import EntityFinder

        name = self.settings.entities
        finder = EntityFinder(name, self._runtime)
        self.revisions[name] = finder.revision
        return finder

    @cached_property
    def label_ranker(self) -> "LabelRanker":
        """A ranker that uses the model that `settings.image_text` names."""
        from cc12m.curation.rules.image_models import LabelRanker
        from cc12m.models.pretrained.clip import PretrainedDualEncoder

        encoder = PretrainedDualEncoder(self.settings.image_text, self._runtime)
        self.revisions[encoder.name] = encoder.revision
        return LabelRanker(encoder, self.settings.labels, self.cache)

    def load_image_classifier(self, name: str) -> "ImageClassifier":
        """Load the classifier `name`, from Hugging Face or a directory."""
        from cc12m.curation.rules.image_models import ImageClassifier

        if name not in self._classifiers:
            self._classifiers[name] = ImageClassifier(name, self._runtime)
            self.revisions[name] = self._classifiers[name].revision
        return self._classifiers[name]

    @cached_property
    def _runtime(self) -> "Runtime":
        from cc12m.models.runtime import Runtime

        return Runtime.detect()
