"""One pass over a pool gives each preset the result that `curate` gives it."""

import json
import random
from collections import Counter

import numpy as np
import pytest

from cc12m.cache import Cache
from cc12m.curation.ablation.pool import Pool
from cc12m.curation.ablation.pool_images import PoolImageDataset, compute_image_id, group_captions
from cc12m.curation.ablation.variants import iter_variants
from cc12m.curation.pipeline import curate
from cc12m.curation.preset import Preset
from cc12m.data.pairs import open_pairs
from cc12m.models.pretrained.clip import PretrainedDualEncoder
from cc12m.workers import Workers
from fixtures import tiny_clip
from fixtures.alt_text import read_outcomes
from fixtures.sample_files import make_jpeg, write_tar

NAME_RULES = ["person_names", "hypernyms"]
IMAGE_MODEL_RULES = ["unsafe_image", "agreement"]
CAPTIONS = [
    "A dog on a beach",
    "A dog on a beach in 2003",
    "a dog on a beach",
    "The dog runs",
    "A <b>cat</b> on a beach",
    "A dog on a beach stock photo",
    "A zxqvy on a beach",
    "dogs on beaches",
    "",
]


def write_pool(directory, pairs):
    """Write `(image, caption)` pairs as two shards."""
    for shard_index, shard in enumerate((pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :])):
        members = {}
        for index, (image, caption) in enumerate(shard):
            size = json.dumps({"original_width": 640, "original_height": 480})
            files = {"jpg": image, "json": size, "txt": caption}
            members |= {f"{index:03d}.{suffix}": content for suffix, content in files.items()}
        write_tar(directory / f"{shard_index}.tar", members)
    return directory


def load_presets(config_path, skip):
    strict, relaxed = (Preset.load(name, config_path).without(skip) for name in ("cc3m", "cc12m"))
    return {"cc3m": strict, "cc12m": relaxed} | {
        variant.name: variant.preset for variant in iter_variants(strict, relaxed)
    }


def open_pool(directory, presets):
    cache = Cache(directory.parent / "cache")
    return Pool(open_pairs(directory), list(presets.values()), cache, Workers(1))


def test_each_variant_differs_from_its_preset_in_the_rule_that_it_names():
    for name, variant in load_presets(None, skip=["image_size"]).items():
        base_rules = Preset.load(variant.name).without(["image_size"]).rules
        changed = [rule for rule, settings in variant.rules.items() if settings != base_rules[rule]]
        if name.endswith("rewriting"):
            assert variant.person_names.enabled
            assert not variant.hypernyms.enabled
        else:
            assert changed == name.split()[1:][-1:]


def test_a_selection_of_rows_is_curated_as_if_it_were_the_whole_input(tmp_path):
    rng = random.Random(0)
    pairs = [(make_jpeg(index), rng.choice(CAPTIONS)) for index in range(40)]
    pairs[3] = (b"not an image", CAPTIONS[0])
    row_mask = np.array([index != 3 and rng.random() < 0.6 for index in range(len(pairs))])
    # This concept is frequent in the pool, but not in the selection.
    pairs[10:15] = [(make_jpeg(index), "A walrus on a beach") for index in range(10, 15)]
    row_mask[10:15] = [True, False, False, False, False]
    (tmp_path / "rules.toml").write_text("concept_count = { over = 2, min_pairs = 0 }")
    presets = load_presets(tmp_path / "rules.toml", NAME_RULES + IMAGE_MODEL_RULES)
    pool = open_pool(write_pool(tmp_path / "pool", pairs), presets)
    assert pool.is_usable.tolist() == [i != 3 and bool(pairs[i][1]) for i in range(len(pairs))]

    selection = write_pool(tmp_path / "selection", [pairs[i] for i in np.flatnonzero(row_mask)])
    for name in ("cc3m", "cc12m without determiner"):
        curate(selection, tmp_path / name, presets[name], workers=Workers(1))
        outcomes = [outcome for _, outcome in read_outcomes(tmp_path / name)]
        actual = pool.curate(presets[name], row_mask)
        expected_captions = [text for status, text in outcomes if status == "kept"]
        assert actual.captions.drop_null().to_pylist() == expected_captions
        assert actual.rejected == Counter(rule for status, rule in outcomes if status != "kept")
    assert pool.curate(presets["cc3m"], row_mask).rejected["concept_count"] > 0


@pytest.fixture
def tiny_clip_presets(tmp_path):
    """The presets and their variants, with the image rules on a tiny CLIP."""
    tiny_clip.save_model("clip", tmp_path / "clip")
    config = f"[models]\nimage_text = '{tmp_path / 'clip'}'\nlabels = 20\n"
    (tmp_path / "rules.toml").write_text(config)
    return load_presets(tmp_path / "rules.toml", NAME_RULES)


def test_label_embeddings_are_stored_in_the_given_cache(tiny_clip_presets, tmp_path, monkeypatch):
    monkeypatch.setenv("CC12M_CACHE", str(tmp_path / "default-cache"))
    open_pool(write_pool(tmp_path / "pool", [(make_jpeg(0), CAPTIONS[0])] * 2), tiny_clip_presets)
    assert list(tmp_path.glob("cache/labels/*/labels.npy"))
    assert not (tmp_path / "default-cache").exists()


def test_each_image_is_embedded_once_for_all_presets_and_runs(
    tiny_clip_presets, tmp_path, monkeypatch
):
    batch_sizes, embed_images = [], PretrainedDualEncoder.embed_images

    def count_and_embed(encoder, images):
        batch_sizes.append(len(images))
        return embed_images(encoder, images)

    monkeypatch.setattr(PretrainedDualEncoder, "embed_images", count_and_embed)
    pairs = [(make_jpeg(index), caption) for index, caption in enumerate(CAPTIONS)]
    directory = write_pool(tmp_path / "pool", pairs)
    for _ in range(2):
        open_pool(directory, tiny_clip_presets)
    assert sum(batch_sizes) == len(CAPTIONS) - 1  # Every preset rejects the empty caption.

    (tmp_path / "clip/model.safetensors").touch()  # As if the model had been retrained.
    open_pool(directory, tiny_clip_presets)
    assert sum(batch_sizes) == 2 * (len(CAPTIONS) - 1)


def test_added_and_replaced_images_of_an_unchanged_table_are_read_again(tmp_path):
    table = tmp_path / "pairs.csv"
    table.write_text("image,caption\n0.jpg,A dog\n1.jpg,A cat\n2.jpg,A cow\n")
    presets = {"cc12m": Preset.load("cc12m").without(NAME_RULES + IMAGE_MODEL_RULES)}
    expected_ids = [None] * 3
    for seed, index in enumerate([0, 1, 2, 0]):
        (tmp_path / f"{index}.jpg").write_bytes(make_jpeg(seed))
        expected_ids[index] = compute_image_id(make_jpeg(seed))
        assert open_pool(table, presets).image_ids.to_pylist() == expected_ids


@pytest.mark.parametrize(
    ("row_mask", "expected"),
    [([True, True, True], [(0, ("a", "c")), (1, ("b",))]), ([False, False, True], [(0, ("c",))])],
)
def test_pairs_with_the_same_image_become_one_sample(tmp_path, row_mask, expected):
    pairs = [(make_jpeg(0), "a"), (make_jpeg(1), "b"), (make_jpeg(0), "c")]
    directory = write_pool(tmp_path / "pool", pairs)
    preset = Preset.load("cc12m").without(NAME_RULES + IMAGE_MODEL_RULES)
    pool = open_pool(directory, {"cc12m": preset})
    captions = group_captions(pool.image_ids, pool.select(np.array(row_mask)).captions)
    dataset = PoolImageDataset(directory, open_pairs(directory), captions)
    actual = [(sample.image, sample.captions) for sample in dataset]
    assert actual == [(make_jpeg(seed), texts) for seed, texts in expected]
