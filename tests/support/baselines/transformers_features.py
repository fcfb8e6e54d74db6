"""Image features from transformers' own processor and model, at our image size and pooling.

As a script:
    transformers_features.py MODEL SIZE GRID DEVICE DTYPE ATTENTION BATCH_SIZE OUTPUT IMAGE...
"""

import os
import sys

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel


class TransformersFeatureExtractor:
    """The reference implementation and benchmark baseline for `Backbone`."""

    def __init__(
        self, model, image_size, grid_size, device="cpu", dtype="float32", attention="sdpa"
    ):
        self.image_size, self.grid_size = int(image_size), int(grid_size)
        size = {"height": self.image_size, "width": self.image_size}
        self.processor = AutoImageProcessor.from_pretrained(model, size=size, do_center_crop=False)
        self.model = AutoModel.from_pretrained(model, dtype=dtype, attn_implementation=attention)
        self.model.to(device)

    def preprocess(self, paths):
        """Return the normalised pixel values of the image files."""
        return self.processor(list(map(Image.open, paths)), return_tensors="pt").pixel_values

    @torch.inference_mode()
    def encode(self, pixel_values):
        """Return the class token and the pooled patch tokens of each image."""
        output = self.model(pixel_values.to(self.model.device, self.model.dtype))
        tokens = output.last_hidden_state.float()
        patches_per_side = self.image_size // self.model.config.patch_size
        patches = tokens[:, -(patches_per_side**2) :]
        patches = patches.reshape(len(tokens), patches_per_side, patches_per_side, -1)
        grid = torch.nn.AdaptiveAvgPool2d(self.grid_size)(patches.permute(0, 3, 1, 2))
        return torch.cat([tokens[:, :1], grid.flatten(2).transpose(1, 2)], 1).half().cpu().numpy()

    def __call__(self, paths, batch_size=8):
        """Return the features of the image files. With a GPU, all CPU cores decode images."""
        worker_count = 0
        if self.model.device.type == "cuda":
            worker_count = min(os.cpu_count(), len(paths) // batch_size)
        loader = torch.utils.data.DataLoader(
            paths, batch_size, collate_fn=self.preprocess, num_workers=worker_count
        )
        return np.concatenate(list(map(self.encode, loader)))


def compute_token_cosines(actual, expected):
    """Return the cosine similarity of each pair of corresponding tokens."""
    actual, expected = torch.tensor(actual).float(), torch.tensor(expected).float()
    return torch.cosine_similarity(actual, expected, dim=-1)


if __name__ == "__main__":
    extractor = TransformersFeatureExtractor(*sys.argv[1:7])
    batch_size, output_path, *image_paths = sys.argv[7:]
    np.save(output_path, extractor(image_paths, int(batch_size)))
