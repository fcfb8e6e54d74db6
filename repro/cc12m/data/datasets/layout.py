"""The path of each dataset within a data directory. All scales use this layout."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

EvaluationSplit = Literal["dev", "test"]
"""Settings are tuned on `dev`, and scores are reported on `test`."""
EVALUATION_SPLITS: tuple[EvaluationSplit, ...] = get_args(EvaluationSplit)

DEFAULT_PATHS = {
    "cc3m": "cc3m",
    "cc3m_dev": "cc3m_dev",
    "cc12m": "cc12m",
    "coco_train_captions": "coco/annotations/captions_train2017.json",
    "coco_train_images": "coco/train2017",
    "coco_val_captions": "coco/annotations/captions_val2017.json",
    "coco_val_images": "coco/val2017",
    "nocaps_val_captions": "nocaps/nocaps_val_4500_captions.json",
    "nocaps_val_images": "nocaps/val",
    "nocaps_test_info": "nocaps/nocaps_test_image_info.json",
    "nocaps_test_images": "nocaps/test",
    "open_images": "open_images/validation",
    "flickr30k": "flickr30k",
    "locnar": "locnar",
}


@dataclass(frozen=True)
class DataLayout:
    """Resolves dataset paths. `layout[key]` returns the path for a key of `DEFAULT_PATHS`."""

    root: Path
    overrides: Mapping[str, str] = field(default_factory=dict)
    """Replacements for entries of `DEFAULT_PATHS`, either absolute or relative to `root`."""

    def __getitem__(self, key: str) -> Path:
        path = self.overrides.get(key, DEFAULT_PATHS[key])
        # Path.expanduser raises RuntimeError for an unknown user.
        return self.root / os.path.expanduser(path)  # noqa: PTH111

    @property
    def cc3m(self) -> Path:
        """The CC3M training shards."""
        return self["cc3m"]

    @property
    def cc3m_dev(self) -> Path:
        """The CC3M validation shards. The Hugging Face copy has them under `cc3m` instead."""
        return self["cc3m_dev"]

    @property
    def cc12m(self) -> Path:
        """The CC12M shards."""
        return self["cc12m"]

    @property
    def coco(self) -> tuple[Path, Path]:
        """The captions file and image directory of COCO train2017."""
        return self["coco_train_captions"], self["coco_train_images"]

    @property
    def coco_val(self) -> tuple[Path, Path]:
        """The captions file and image directory of COCO val2017."""
        return self["coco_val_captions"], self["coco_val_images"]

    @property
    def nocaps_test(self) -> tuple[Path, Path]:
        """The image information file and image directory of the official nocaps test set."""
        return self["nocaps_test_info"], self["nocaps_test_images"]

    @property
    def open_images(self) -> Path:
        """The image directory of the Open Images validation split."""
        return self["open_images"]

    @property
    def flickr30k(self) -> Path:
        """The directory of Flickr30K's images, captions and splits."""
        return self["flickr30k"]

    def get_nocaps_paths(self, split: EvaluationSplit = "test") -> tuple[Path, Path]:
        """Return the captions file and image directory of the nocaps evaluation set.

        Args:
            split: `test` is the reported set, which is nocaps' validation split. Only proxy
                datasets have a `dev` split.
        """
        if split == "dev":
            return self.root / "nocaps/dev_captions.json", self.root / "nocaps/dev"
        return self["nocaps_val_captions"], self["nocaps_val_images"]

    def get_narratives_stem(self, name: str) -> Path:
        """Return the path prefix of the Localized Narratives split `name`, such as `coco_val`."""
        return self["locnar"] / name
