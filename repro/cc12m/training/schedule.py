"""The hyperparameters of one training stage."""

from typing import Any, Self

from pydantic import Field, PositiveFloat, PositiveInt

from cc12m.config import Settings


class Schedule(Settings):
    """AdamW with a constant learning rate. The result is the weights' exponential moving average.

    A decaying learning rate would favour the last step. The moving average (EMA) smooths all steps
    equally, so a small corpus whose best step comes early is compared fairly with a large corpus.

    Attributes:
        steps: The maximum number of optimizer steps.
        images: The global batch size in images, over all ranks.
        captions: The maximum number of captions per image in a batch.
        learning_rate: The learning rate after the warmup.
        warmup: The number of linear warmup steps.
        average_over: The EMA horizon in steps. The decay is `1 - 1 / average_over`.
        weight_decay: Applied to parameters with two or more dimensions.
        label_smoothing: For the captioning loss. It must be 0 for the contrastive loss.
        select_every: Steps between evaluations of the held-out loss. The weights with the lowest
            loss are kept. None keeps the final weights.
        patience: Training stops early after this many evaluations without improvement.
    """

    steps: PositiveInt
    images: PositiveInt
    captions: PositiveInt
    learning_rate: PositiveFloat
    warmup: PositiveInt
    average_over: PositiveInt
    weight_decay: float = Field(ge=0)
    label_smoothing: float = Field(ge=0, lt=1)
    select_every: PositiveInt | None
    patience: PositiveInt = 2

    def derive_dependent_values(self, previous: Self) -> dict[str, Any]:
        """Scale the settings that are measured in steps in proportion to a change of `steps`."""
        ratio = self.steps / previous.steps
        return {
            name: max(1, round(step_count * ratio))
            for name in ("warmup", "average_over", "select_every")
            if (step_count := getattr(previous, name)) is not None
        }
