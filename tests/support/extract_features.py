"""Computes image features as `cc12m reproduce` does, from a dataset's files to a feature store.

    python extract_features.py CAPTIONS IMAGE_DIRECTORY OUTPUT.npy

As a script, it uses the settings of the `flickr8k` scale.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from cc12m.data.datasets.coco import CocoDataset
from cc12m.experiments.scales import FLICKR8K
from cc12m.models.backbone import Backbone
from cc12m.models.runtime import Runtime
from fixtures.feature_stores import build_test_store


def extract_features(backbone, captions_path, image_directory, output_directory):
    """Build a store from a COCO-format dataset, and return its features."""
    dataset = CocoDataset(captions_path, image_directory)
    store = build_test_store(
        output_directory,
        dataset,
        backbone,
        side=backbone.image_size,
        batch_size=backbone.batch_size,
    )
    return store.features


def main():
    captions_path, image_directory, output_path = map(Path, sys.argv[1:])
    backbone = Backbone(FLICKR8K.image_input, Runtime.detect())
    store_directory = Path(tempfile.mkdtemp(dir=output_path.parent))
    np.save(
        output_path, extract_features(backbone, captions_path, image_directory, store_directory)
    )


if __name__ == "__main__":
    main()
