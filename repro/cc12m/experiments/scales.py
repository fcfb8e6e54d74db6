"""The three scales. The paper gives no model sizes or optimiser, so we chose every setting."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from cc12m.config import Settings, apply_overrides
from cc12m.data.proxies.demo import DemoSizes
from cc12m.errors import DataError
from cc12m.models.backbone import ImageInput
from cc12m.models.beam_search import Decoding
from cc12m.models.transformer import Architecture
from cc12m.training.schedule import Schedule


class MatchingSettings(Settings):
    """The dual encoder's architecture and training schedules."""

    architecture: Architecture
    pretrain: Schedule
    finetune: Schedule

    @model_validator(mode="after")
    def _validate_contrastive_schedules(self) -> Self:
        for schedule in (self.pretrain, self.finetune):
            if schedule.label_smoothing or schedule.images < 2:
                raise ValueError("the contrastive loss needs images >= 2 and label_smoothing = 0")
        return self


class Scale(Settings):
    """All settings of an experiment. The field names are the keys of a `--config` file.

    Attributes:
        name: Selects the datasets.
        demo_sizes: The numbers of synthetic scenes. Set at the `demo` scale only.
        image_input: The backbone, and the optional detector and tagger.
        vocabulary: The number of subwords.
        max_tokens: The length to which training captions are truncated.
        architecture: The captioner's sizes.
        pretrain: The captioner's pre-training schedule.
        finetune: The captioner's schedule for fine-tuning on COCO.
        decoding: Beam search settings for captions.
        adapt: The schedule for fine-tuning on a different caption style (narratives, CC3M). It
            keeps the weights with the lowest held-out loss.
        narratives: Beam search settings for narratives. Its `max_tokens` also applies in training.
        matching: The dual encoder's settings.
    """

    name: Literal["demo", "flickr8k", "paper"]
    demo_sizes: DemoSizes | None = None
    image_input: ImageInput
    vocabulary: PositiveInt
    max_tokens: int = Field(ge=2)
    architecture: Architecture
    pretrain: Schedule
    finetune: Schedule
    decoding: Decoding
    adapt: Schedule
    narratives: Decoding
    matching: MatchingSettings

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if (self.name == "demo") != bool(self.demo_sizes):
            raise ValueError("demo_sizes is required at the demo scale, and invalid at any other")
        if not self.architecture.decoder_layers:
            raise ValueError("a captioner needs architecture.decoder_layers of 1 or more")
        if self.decoding.max_tokens > self.max_tokens:
            raise ValueError(
                f"decoding.max_tokens ({self.decoding.max_tokens}) is more than max_tokens "
                f"({self.max_tokens}), the maximum length of a training caption"
            )
        return self


def configured(scale: Scale, path: Path) -> Scale:
    """Return a copy of `scale` with the overrides from the TOML file at `path`.

    Raises:
        DataError: The file is unreadable, has an unknown key or an invalid value, or sets `name`
            to another scale.
    """
    overridden = apply_overrides(scale, path)
    if overridden.name != scale.name:
        raise DataError(
            path, "the scale's name cannot be overridden", "Select a scale with --scale", "name"
        )
    return overridden


def _build_finetune_schedule(pretrain: Schedule, steps: int, learning_rate: float) -> Schedule:
    """Derive a schedule with a fixed number of steps and no checkpoint selection.

    The paper finds that a model forgets novel concepts when it is fine-tuned for longer.
    """
    return pretrain.replace(
        steps=steps, learning_rate=learning_rate, warmup=max(1, steps // 10), select_every=None
    )


def _build_adapt_schedule(
    pretrain: Schedule, steps: int, learning_rate: float, validation_count: int
) -> Schedule:
    """Derive a fine-tuning schedule that computes the held-out loss `validation_count` times."""
    schedule = _build_finetune_schedule(pretrain, steps, learning_rate)
    return schedule.replace(select_every=steps // validation_count)


_DEMO_PRETRAIN = Schedule(
    steps=500,
    images=48,
    captions=1,
    learning_rate=3e-3,
    warmup=40,
    average_over=50,
    weight_decay=0.1,
    label_smoothing=0.0,
    select_every=50,
)
_DEMO_MATCHING = _DEMO_PRETRAIN.replace(steps=150, images=128, warmup=20, select_every=25)
DEMO = Scale(
    name="demo",
    demo_sizes=DemoSizes(coco=500, cc3m=700, cc12m=2600, per_domain=150),
    image_input=ImageInput("facebook/dinov2-small", side=84, grid=3),
    vocabulary=1024,
    max_tokens=32,
    architecture=Architecture(
        width=128, heads=4, encoder_layers=1, decoder_layers=2, feed_forward=256, dropout=0.1
    ),
    pretrain=_DEMO_PRETRAIN,
    finetune=_build_finetune_schedule(_DEMO_PRETRAIN, steps=30, learning_rate=3e-4),
    decoding=Decoding(beams=3, length_penalty=1.0, max_tokens=24),
    adapt=_build_adapt_schedule(_DEMO_PRETRAIN, steps=80, learning_rate=1.5e-3, validation_count=4),
    narratives=Decoding(beams=3, length_penalty=1.0, max_tokens=64),
    matching=MatchingSettings(
        architecture=Architecture(
            width=128, heads=4, encoder_layers=1, decoder_layers=1, feed_forward=128, dropout=0.1
        ),
        pretrain=_DEMO_MATCHING,
        finetune=_build_finetune_schedule(_DEMO_MATCHING, steps=15, learning_rate=5e-4),
    ),
)

_FLICKR8K_PRETRAIN = Schedule(
    steps=1200,
    images=48,
    captions=2,
    learning_rate=2e-3,
    warmup=100,
    average_over=150,
    weight_decay=0.1,
    label_smoothing=0.1,
    select_every=100,
)
_FLICKR8K_MATCHING = Schedule(
    steps=350,
    images=256,
    captions=3,
    learning_rate=3e-3,
    warmup=20,
    average_over=100,
    weight_decay=1.0,
    label_smoothing=0.0,
    select_every=25,
)
FLICKR8K = Scale(
    name="flickr8k",
    image_input=ImageInput("facebook/dinov2-small", side=168, grid=4),
    vocabulary=2048,
    max_tokens=48,
    architecture=Architecture(
        width=192, heads=4, encoder_layers=1, decoder_layers=2, feed_forward=512, dropout=0.1
    ),
    pretrain=_FLICKR8K_PRETRAIN,
    finetune=_build_finetune_schedule(_FLICKR8K_PRETRAIN, steps=40, learning_rate=2e-4),
    decoding=Decoding(beams=4, length_penalty=1.0, max_tokens=30),
    adapt=_build_adapt_schedule(
        _FLICKR8K_PRETRAIN, steps=150, learning_rate=1e-3, validation_count=6
    ),
    narratives=Decoding(beams=4, length_penalty=1.0, max_tokens=96),
    matching=MatchingSettings(
        architecture=Architecture(
            width=384,
            heads=4,
            encoder_layers=1,
            decoder_layers=0,  # On the dev split, a text layer overfits this small corpus.
            feed_forward=1024,
            dropout=0.3,
            regions_kept=4,
        ),
        pretrain=_FLICKR8K_MATCHING,
        finetune=_build_finetune_schedule(_FLICKR8K_MATCHING, steps=40, learning_rate=4e-4),
    ),
)

_PAPER_PRETRAIN = Schedule(
    steps=200_000,
    images=1024,
    captions=1,
    learning_rate=5e-4,
    warmup=4000,
    average_over=5000,
    weight_decay=0.05,
    label_smoothing=0.1,
    select_every=2500,
    patience=8,
)
_PAPER_MATCHING = _PAPER_PRETRAIN.replace(steps=100_000, images=2048, label_smoothing=0.0)
# These sizes and PAPER's beam count are those of the CC3M paper's captioner (Sharma et al., 2018).
_PAPER_ARCHITECTURE = Architecture(
    width=512, heads=8, encoder_layers=6, decoder_layers=6, feed_forward=2048, dropout=0.1
)
PAPER = Scale(
    name="paper",
    image_input=ImageInput(
        "facebook/dinov2-base", side=224, grid=4, tagger="google/vit-base-patch16-224"
    ),
    vocabulary=16_384,
    max_tokens=256,
    architecture=_PAPER_ARCHITECTURE,
    pretrain=_PAPER_PRETRAIN,
    finetune=_build_finetune_schedule(_PAPER_PRETRAIN, steps=2000, learning_rate=3e-5),
    decoding=Decoding(beams=4, length_penalty=1.0, max_tokens=40),
    adapt=_build_adapt_schedule(
        _PAPER_PRETRAIN, steps=20_000, learning_rate=1e-4, validation_count=40
    ),
    narratives=Decoding(beams=4, length_penalty=1.0, max_tokens=256),
    matching=MatchingSettings(
        architecture=_PAPER_ARCHITECTURE,
        pretrain=_PAPER_MATCHING,
        finetune=_build_finetune_schedule(_PAPER_MATCHING, steps=300, learning_rate=3e-5),
    ),
)

SCALES = {scale.name: scale for scale in (DEMO, FLICKR8K, PAPER)}
