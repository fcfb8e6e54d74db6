"""Per-image output of `cc12m score`: the file of `--per-image`, and the examples of `--worst`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from cc12m.data.dataset import ImageId
from cc12m.errors import DataError
from cc12m.evaluation.caption_scoring.loading import System
from cc12m.files import read_json, write_json
from cc12m.metrics import METRICS, Scores
from cc12m.results.scoring.result import ImageExample

# A metric of an image encoder other than CLIP has the encoder's name in brackets.
_METRIC_PATTERN = re.compile("|".join([*METRICS, "SPICE", r"(Ref)?(CLIPScore|ImageScore\[.*\])"]))


def check_per_image_path(path: Path, input_paths: Sequence[Path]) -> None:
    """Raise `DataError` unless `path` is a new .json file, or one of per-image scores."""
    if path.resolve() in [input_path.resolve() for input_path in input_paths]:
        raise DataError(path, "this is an input file", "Choose another path for --per-image")
    if path.is_dir() or path.suffix.lower() != ".json":
        raise DataError(path, "per-image scores are JSON", "Use a file name that ends in .json")
    if path.exists() and not _is_per_image_file(path):
        problem = "this file exists and does not contain per-image scores, so it is not replaced"
        raise DataError(path, problem, "Choose another path for --per-image")


def write_per_image_scores(
    path: Path, systems: Mapping[str, System], scores: Mapping[str, Mapping[str, Scores]]
) -> None:
    """Write a row for each image of each of `systems`. It names the system if there are several."""
    rows = []
    for name, system in systems.items():
        system_field = {"system": name} if len(systems) > 1 else {}
        values = {metric: score.per_image.tolist() for metric, score in scores[name].items()}
        rows += [
            {
                "image_id": image_id,
                "caption": system.predictions[index],
                **system_field,
                **{metric: values[metric][index] for metric in values},
            }
            for index, image_id in enumerate(system.ids)
        ]
    write_json(path, rows, indent=1)


def select_worst_images(
    systems: Mapping[str, System],
    scores: Mapping[str, Mapping[str, Scores]],
    file_names: Mapping[ImageId, str],
    count: int,
) -> list[ImageExample]:
    """Return `count` images, ranked by CIDEr or else by the first metric. Ties keep their order.

    For one system they have the lowest scores. For several, they have the largest difference
    between the best and the worst system.
    """
    first_name, first_system = next(iter(systems.items()))
    metric = "CIDEr" if "CIDEr" in scores[first_name] else next(iter(scores[first_name]))
    values = np.stack([scores[name][metric].per_image for name in systems])
    sort_keys = values[0] if len(systems) == 1 else -np.ptp(values, axis=0)
    return [
        ImageExample(
            image_id=first_system.ids[index],
            file_name=file_names.get(first_system.ids[index]),
            metric=metric,
            references=list(first_system.references[index]),
            captions={name: system.predictions[index] for name, system in systems.items()},
            scores=dict(zip(systems, values[:, index].tolist(), strict=True)),
        )
        for index in np.argsort(sort_keys, kind="stable")[:count].tolist()
    ]


def _is_per_image_file(path: Path) -> bool:
    """Return whether `path` has the layout that `write_per_image_scores` writes."""
    with suppress(DataError):
        if rows := read_json(path, list[dict[str, object]], ""):
            field_names = [name for name in rows[0] if name != "system"]
            identity_fields, metrics = field_names[:2], field_names[2:]
            has_only_metrics = bool(metrics) and all(map(_METRIC_PATTERN.fullmatch, metrics))
            return identity_fields == ["image_id", "caption"] and has_only_metrics
    return False
