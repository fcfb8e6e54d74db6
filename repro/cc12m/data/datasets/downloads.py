"""Builds the shell commands that download the paper's datasets. They are printed, never run.

A `part` is one download: a key of `DEFAULT_PATHS`, or `locnar/STEM` for a Localized Narratives
file such as `locnar/coco_val`.
"""

import shlex
from pathlib import Path

from cc12m.data.datasets.layout import DataLayout
from cc12m.data.datasets.narratives import find_narrative_files

SHARDED_KEYS = ("cc3m", "cc3m_dev", "cc12m")

_COCO_URL = "http://images.cocodataset.org"
_COCO_CAPTIONS_URL = f"{_COCO_URL}/annotations/annotations_trainval2017.zip"
_NOCAPS_VAL_URL = "https://nocaps.s3.amazonaws.com/nocaps_val_4500_captions.json"
_NOCAPS_TEST_URL = "https://s3.amazonaws.com/nocaps/nocaps_test_image_info.json"
_KARPATHY_URL = "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip"
_FLICKR30K_URL = "http://shannon.cs.illinois.edu/DenotationGraph/"
_NARRATIVES_URL = "https://storage.googleapis.com/localized-narratives/annotations"
_OPEN_IMAGES_URL = "s3://open-images-dataset/validation"
_SHARD_PATTERNS = ("*.tar*", "*.tgz", "*/*.tar", "[0-9]*/", "*.parquet")


def build_download_command(layout: DataLayout, part: str) -> str:
    """Return the shell command that downloads `part` to its path in `layout`."""
    target = get_part_path(layout, part)
    if part.startswith("locnar/"):
        name = f"{target.name}_captions.jsonl"
        return _build_curl_command(f"{_NARRATIVES_URL}/{name}", target.with_name(name))
    commands = {
        "cc3m": _build_hub_command("cc3m", target, "*-train-*.tar"),
        "cc3m_dev": _build_hub_command("cc3m", target, "*-validation-*.tar"),
        "cc12m": _build_hub_command("cc12m", target, "*.tar"),
        "coco_train_captions": _build_coco_captions_command("train", target),
        "coco_train_images": _build_unzip_command(f"{_COCO_URL}/zips/train2017.zip", target),
        "coco_val_captions": _build_coco_captions_command("val", target),
        "coco_val_images": _build_unzip_command(f"{_COCO_URL}/zips/val2017.zip", target),
        "nocaps_val_captions": _build_curl_command(_NOCAPS_VAL_URL, target),
        "nocaps_val_images": _build_image_list_command(layout["nocaps_val_captions"], target),
        "nocaps_test_info": _build_curl_command(_NOCAPS_TEST_URL, target),
        "nocaps_test_images": _build_image_list_command(layout["nocaps_test_info"], target),
        "open_images": f"aws s3 --no-sign-request sync {_OPEN_IMAGES_URL} {_quote_path(target)}",
        "flickr30k": (
            f"{_build_unzip_command(_KARPATHY_URL, target, 'dataset_flickr30k.json')}\n"
            f"# Ask for the photos at {_FLICKR30K_URL} and unpack them in {_quote_path(target)}"
        ),
    }
    return commands[part]


def get_part_path(layout: DataLayout, part: str) -> Path:
    """Return the path of `part` in `layout`. For Localized Narratives it is a file name prefix."""
    key, _, stem = part.partition("/")
    return layout[key] / stem


def is_downloaded(layout: DataLayout, part: str) -> bool:
    """Return whether any file of `part` exists. The contents are not validated."""
    path = get_part_path(layout, part)
    if part.startswith("locnar/"):
        return bool(find_narrative_files(path))
    if not path.is_dir():
        return path.exists()
    if part in SHARDED_KEYS:
        return any(any(path.glob(pattern)) for pattern in _SHARD_PATTERNS)
    return any(path.iterdir())


def _quote_path(path: Path) -> str:
    return shlex.quote(str(path.absolute()))


def _build_curl_command(url: str, output_path: Path) -> str:
    return f"curl -fL --create-dirs -o {_quote_path(output_path)} {url}"


def _build_unzip_command(url: str, output_directory: Path, member: str | None = None) -> str:
    """Return a command that downloads a ZIP archive and extracts `member`, or else all files."""
    unzip = f"unzip -qjn {url.rpartition('/')[2]}"
    if member:
        unzip += f" {member}"
    directory = _quote_path(output_directory)
    return f"wget -c {url} && mkdir -p {directory} && {unzip} -d {directory}"


def _build_coco_captions_command(split: str, output_path: Path) -> str:
    archive = _COCO_CAPTIONS_URL.rpartition("/")[2]
    unzip = f"unzip -p {archive} annotations/captions_{split}2017.json > {_quote_path(output_path)}"
    return f"wget -c {_COCO_CAPTIONS_URL} && mkdir -p {_quote_path(output_path.parent)} && {unzip}"


def _build_image_list_command(annotations_path: Path, output_directory: Path) -> str:
    """Return a command that downloads the `coco_url` of each image in an annotation file."""
    list_urls = f"jq -r '.images[].coco_url' {_quote_path(annotations_path)}"
    return f"{list_urls} | wget -nc -nv -i - -P {_quote_path(output_directory)}"


def _build_hub_command(name: str, output_directory: Path, pattern: str) -> str:
    options = f"--repo-type dataset --include '{pattern}'"
    return f"hf download pixparse/{name}-wds {options} --local-dir {_quote_path(output_directory)}"
