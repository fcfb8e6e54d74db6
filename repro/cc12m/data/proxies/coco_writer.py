"""Writes samples as a dataset in the format of COCO or nocaps."""

from collections.abc import Sequence
from pathlib import Path

from cc12m.data.dataset import Domain, Sample
from cc12m.data.datasets.coco import write_coco_captions


def write_coco_dataset(
    annotations_path: Path,
    image_directory: Path,
    samples: Sequence[Sample],
    domains: Sequence[Domain] = (),
) -> None:
    """Write an annotation file and a directory of JPEG images.

    Args:
        image_directory: Must not exist yet.
        samples: Each is stored as `ID.jpg`, and its index becomes its id in the annotation file.
        domains: The nocaps domain of each sample. Omit it to write COCO's format.
    """
    image_directory.mkdir(parents=True)
    entries = []
    for index, sample in enumerate(samples):
        file_name = f"{sample.id}.jpg"
        if sample.image is not None:
            (image_directory / file_name).write_bytes(sample.image)
        entry = {"id": index, "file_name": file_name}
        if domains:
            entry["domain"] = domains[index]
        entries.append(entry)
    write_coco_captions(annotations_path, entries, [sample.captions for sample in samples])
