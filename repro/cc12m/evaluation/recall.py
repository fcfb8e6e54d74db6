"""Scores embeddings for retrieval, and writes the result record. This does not import torch."""

from pathlib import Path

import numpy as np
from pydantic import JsonValue

from cc12m.evaluation.similarity.embedded_dataset import Array, EmbeddedDataset, ModelOrigin
from cc12m.metrics.bootstrap import resample
from cc12m.metrics.recall import RECALL_METRICS, recall
from cc12m.metrics.scores import POINTS_SCALE
from cc12m.results import external, provenance
from cc12m.results.record import Estimate, Provenance, Record, ResultColumn, RowResult


def write_record(
    embedded: EmbeddedDataset, out: Path, name: str | None = None, command: str | None = None
) -> tuple[Record, Path]:
    """Compute recall with bootstrap intervals, and save it as a record with one row.

    A previous record of other weights under the same name is moved to `.earlier`.

    Args:
        embedded: The result of `embed` or `load_embeddings`.
        out: The output directory.
        name: The name of the row. The default is the model's name.
        command: The command line to store in the record's provenance.

    Returns:
        The record and the path of its file.

    Raises:
        UserError: An embedding is zero or not finite, or the record's path holds another system's
            record or a file that `cc12m` did not write.
    """
    model_name = _get_public_name(embedded.origin)
    if not name:
        name = model_name
    data = embedded.data
    image_count = len(embedded.ids)
    scores = recall(embedded.images, embedded.texts, embedded.image_of)
    estimates = {metric: samples.estimate for metric, samples in resample(scores).items()}
    settings: dict[str, JsonValue] = {"model": model_name}
    if columns := embedded.columns.to_dict():
        settings["columns"] = dict(columns)
    record = Record(
        table="recall",
        title=f"Retrieval on {data.name}",
        scale=external.EXTERNAL_SCALE,
        split=embedded.split,
        caveat=" ".join(_list_caveats(embedded, estimates["R@1"])),
        columns=[
            ResultColumn(name=metric, metric=metric, images=image_count)
            for metric in RECALL_METRICS
        ],
        rows=[RowResult(name=name, metrics=estimates)],
        per_image_scores=external.build_scores_path(
            name, f"{data.name} {embedded.split} {data.fingerprint[:8]}"
        ),
        provenance=Provenance(
            **vars(provenance.get_software_versions()),
            command=command,
            settings=settings,
            seeds=[],
            data=[data],
            backbone_revision=embedded.origin.revision,
            metric_signatures={metric: score.signature for metric, score in scores.items()},
            device=embedded.origin.device,
            precision=embedded.origin.precision,
        ),
    )
    per_image_scores = {
        "image_ids": list(embedded.ids),
        "texts": np.bincount(embedded.image_of).tolist(),
        "columns": {metric: list(range(image_count)) for metric in RECALL_METRICS},
        "rows": {name: {metric: [score.per_image.tolist()] for metric, score in scores.items()}},
    }
    return record, external.save_record(record, per_image_scores, out)


def _get_public_name(origin: ModelOrigin) -> str:
    """Shorten an absolute path, because records are published. The revision keeps it unique."""
    path = Path(origin.name)
    if path.is_absolute():
        return f"{path.parent.name}/{path.name} {origin.revision[:8]}"
    return origin.name


def _list_caveats(embedded: EmbeddedDataset, recall_at_1: Estimate) -> list[str]:
    image_count, text_count = len(embedded.images), len(embedded.texts)
    caveats = [f"Ranked {image_count:,} images and {text_count:,} texts."]
    if embedded.pairing:
        caveats.append(embedded.pairing)
        if recall_at_1.low <= POINTS_SCALE / image_count:
            caveats.append("R@1 is no better than chance, so check the pairing.")
    if skipped := embedded.data.skipped:
        counts = ", ".join(f"{reason}: {count:,}" for reason, count in skipped.items())
        caveats.append(f"Not comparable with scores on the whole set ({counts}).")
    if truncated_count := embedded.data.truncated_captions:
        caveats.append(f"Texts truncated to the model's context length: {truncated_count:,}.")
    if duplicate_count := _count_duplicate_rows(embedded.images):
        caveats.append(
            f"Images that duplicate an earlier one and tie with it: {duplicate_count:,}."
        )
    return caveats


def _count_duplicate_rows(embeddings: Array) -> int:
    return len(embeddings) - len({row.tobytes() for row in embeddings})
