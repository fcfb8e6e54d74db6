"""Generates a synthetic web crawl: demo scenes with raw alt-text, in img2dataset's output format.

All proportions here were set by hand, not measured. The defects are those that the curation rules
detect, so the pool demonstrates the pipeline and is not evidence about real web data.
"""

import json
import random
from pathlib import Path

from cc12m.data.formats.shard_writer import open_shard_writer
from cc12m.data.proxies import demo

# Percentages of each (width, height), which the metadata gives as the size before resizing.
_SIZE_WEIGHTS = {(800, 600): 45, (640, 640): 33, (1100, 480): 12, (1500, 420): 3, (240, 180): 7}
_FIRST_NAMES = ("Maria", "James", "Priya", "Daniel", "Sofia", "Ahmed", "Laura", "Kenji")
_SURNAMES = ("Lopez", "Miller", "Sharma", "Novak", "Okafor", "Jensen", "Tanaka", "Rossi")

# Percentages of each alt-text template. {0} and {1} are the scene's objects.
_TEMPLATE_WEIGHTS = {
    # Usable by both presets.
    "{sentence}": 24,
    "{sentence} - Stock Photo": 8,
    "{name} drew {phrase} in 2019": 6,
    # Usable only by the relaxed `cc12m` preset.
    "{phrase}": 22,
    "{title}": 8,
    "buy {phrase} online": 8,
    "{phrase}, by {name}": 6,
    # Rejected by both presets.
    "{0} {1} clipart png": 9,
    "the {0} the {0} the {0}": 3,
    "{sentence} xqzvk_01.jpg": 3,
    "": 3,
}


def build_pool(directory: Path, pair_count: int) -> None:
    """Write `pair_count` image-text pairs to `directory` as WebDataset shards."""
    rng = random.Random("pool sizes")
    scenes = demo.generate_scenes("pool", pair_count, [demo.CONCEPTS] * 2, _generate_alt_text)
    with open_shard_writer(directory, shard_size=1000) as add_sample:
        for scene in scenes:
            width, height = rng.choices(list(_SIZE_WEIGHTS), list(_SIZE_WEIGHTS.values()))[0]
            (caption,) = scene.captions
            metadata = {"caption": caption, "original_width": width, "original_height": height}
            files = {
                "jpg": scene.image or b"",
                "json": json.dumps(metadata).encode(),
                "txt": caption.encode(),
            }
            add_sample(str(scene.id), files)


def _generate_alt_text(rng: random.Random, objects: list[str], color: str) -> tuple[str, ...]:
    """Return one alt-text from a random template. 5% name a wrong object."""
    if rng.random() < 0.05:
        objects = [objects[0], rng.choice(demo.CONCEPTS)]
    sentence = demo.generate_caption(rng, objects, color, rng.choice(demo.CAPTION_TEMPLATES))
    name = f"{rng.choice(_FIRST_NAMES)} {rng.choice(_SURNAMES)}"
    template = rng.choices(list(_TEMPLATE_WEIGHTS), list(_TEMPLATE_WEIGHTS.values()))[0]
    phrase = sentence.lower().rstrip(".")
    title = phrase.title()
    return (template.format(*objects, sentence=sentence, phrase=phrase, title=title, name=name),)
