"""The gallery: a few evaluation images with every row's predicted caption."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from cc12m.data.dataset import ImageId
from cc12m.data.images import load_image
from cc12m.evaluation.concept_recall import ConceptRecallScorer
from cc12m.experiments.reporting.table_results import TableResults
from cc12m.files import write_bytes
from cc12m.results.record import GalleryExample

_EXAMPLE_COUNT = 8
_THUMBNAIL_SIZE = 320


def write_gallery(results: TableResults, output_directory: Path) -> list[GalleryExample]:
    """Select example images, and write their thumbnails to `output_directory/TABLE/gallery`.

    The selection depends on the references only, never on the predictions.

    Returns:
        The examples, or `[]` if the table has no `concept_recall_set` or no fine-tuned row.
    """
    table = results.plan.table
    data_stages = results.plan.data
    source = table.concept_recall_set
    finetuning_set = next((row.finetune for row in table.rows if row.finetune), None)
    if not (source and finetuning_set):
        return []
    scorer = results.concept_scorer
    store = data_stages.features.get_store(source)
    finetuning_counts = data_stages.count_concepts(scorer, finetuning_set)
    references = dict(store.iter_samples())
    selected_ids = _select_images(references, scorer, finetuning_counts)
    # The gallery shows the predictions of the first seed.
    predictions = {row.name: results.get_predictions(row, source)[0] for row in table.rows}

    examples: list[GalleryExample] = []
    images = zip(references, store.iter_image_bytes(source.dataset), strict=True)
    for index, (image_id, image_bytes) in enumerate(images):
        if image_id not in selected_ids:
            continue
        captions = {row_name: predictions[row_name][index] for row_name in predictions}
        mention_counts = scorer.count_concepts([*references[image_id], *captions.values()])
        example = GalleryExample(
            image=f"{table.name}/gallery/{len(examples)}.jpg",
            references=references[image_id],
            captions=captions,
            novel=[
                word
                for word, concept in scorer.nouns.items()
                if mention_counts[concept] > 0 and finetuning_counts[concept] == 0
            ],
        )
        write_bytes(output_directory / example.image, _encode_thumbnail(image_bytes))
        examples.append(example)
    return examples


def _select_images(
    references: Mapping[ImageId, Sequence[str]],
    scorer: ConceptRecallScorer,
    finetuning_counts: Counter[str],
) -> set[ImageId]:
    """Select evenly spaced images with a novel concept. If there are none, use all images."""

    def has_novel_concept(captions: Sequence[str]) -> bool:
        """Return whether most `captions` mention a concept that is absent from fine-tuning."""
        return any(
            count > len(captions) / 2 and finetuning_counts[concept] == 0
            for concept, count in scorer.count_concepts(captions).items()
        )

    novel_ids = [image_id for image_id in references if has_novel_concept(references[image_id])]
    candidates = novel_ids if novel_ids else list(references)
    return {
        candidates[index * len(candidates) // _EXAMPLE_COUNT] for index in range(_EXAMPLE_COUNT)
    }


def _encode_thumbnail(image_bytes: bytes) -> bytes:
    image = load_image(image_bytes, min_size=_THUMBNAIL_SIZE)
    image.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
