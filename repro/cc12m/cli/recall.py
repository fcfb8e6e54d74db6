"""`cc12m recall`."""

import json
import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from cc12m.cli.cache import CacheOption, open_cache
from cc12m.cli.column_options import (
    CaptionColumnOption,
    IdColumnOption,
    ImageColumnOption,
    parse_column_options,
)
from cc12m.errors import UserError


def recall(
    model: Annotated[
        str,
        Argument(
            help="The name or directory of a CLIP or SigLIP model, a model directory from "
            "`cc12m reproduce`, or saved embeddings: .npy, .npz or .safetensors."
        ),
    ],
    dataset: Annotated[
        Path | None,
        Argument(help="A Flickr directory, a caption file, shards, or a directory of your own."),
    ] = None,
    images: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The image directory of a caption file.",
            show_default="the caption file's directory",
        ),
    ] = None,
    split: Annotated[
        Literal["train", "dev", "val", "test"] | None,
        Option(case_sensitive=False, help="The dataset's split to score.", show_default="test"),
    ] = None,
    texts: Annotated[
        Path | None, Option(metavar="FILE", help="The text embeddings, if in a separate file.")
    ] = None,
    image_of: Annotated[
        Path | None, Option(metavar="FILE", help="An array with the image index of each text.")
    ] = None,
    texts_per_image: Annotated[
        int | None, Option(min=1, metavar="K", help="Each image has K consecutive text rows.")
    ] = None,
    text_order: Annotated[
        Literal["file", "grouped"] | None,
        Option(
            case_sensitive=False,
            help="Text rows are in the order of the dataset's file, or grouped by image row.",
        ),
    ] = None,
    image_order: Annotated[
        Literal["listed", "first-caption", "id"] | None,
        Option(
            case_sensitive=False,
            help="Image rows follow COCO's `images` list, each image's first caption, or the ids.",
        ),
    ] = None,
    id_column: IdColumnOption = None,
    image_column: ImageColumnOption = None,
    caption_column: CaptionColumnOption = None,
    name: Annotated[str | None, Option(help="The model's name in the record.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="The record's output directory.")] = Path(
        "out/recall"
    ),
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    cache_directory: CacheOption = None,
) -> None:
    """Score retrieval: recall at 1, 5 and 10, in both directions."""
    from cc12m.evaluation.recall import write_record
    from cc12m.evaluation.saved_embeddings import load_embeddings
    from cc12m.features.array_files import is_array_file
    from cc12m.files import check_writable
    from cc12m.progress import print_notice
    from cc12m.results.commands import format_command
    from cc12m.results.external import build_column_arguments
    from cc12m.results.recall_report import build_recall_report
    from cc12m.results.render import print_blocks

    # `model` may be a Hugging Face name, so it is a `str`, which `expand_user_paths` ignores.
    model = os.path.expanduser(model)  # noqa: PTH111
    model_path = Path(model)
    has_saved_embeddings = model_path.is_file() or is_array_file(model_path)
    pairing_options = [texts, image_of, texts_per_image, text_order, image_order]
    if not has_saved_embeddings and any(pairing_options):
        raise UserError(
            f"{model} is not an embeddings file, so --texts, --image-of, --texts-per-image, "
            "--text-order and --image-order do not apply."
        )
    columns = parse_column_options(["dataset"], id_column, image_column, caption_column)["dataset"]
    if not dataset and (images or split or columns.to_dict()):
        raise UserError(
            "--images, --split and the column options require a dataset. "
            "Pass it as the second argument."
        )
    if dataset and is_array_file(dataset):
        raise UserError(f"{dataset} is not a dataset. Pass the text embeddings with --texts.")
    retrieval_set = None
    if dataset:
        from cc12m.data.retrieval_sets import open_retrieval_set

        retrieval_set = open_retrieval_set(
            dataset,
            images=images,
            split="dev" if split == "val" else split,
            require_images=not has_saved_embeddings,
            columns=columns,
        )
    check_writable(out, "--out")
    if has_saved_embeddings:
        embedded = load_embeddings(
            model_path,
            retrieval_set,
            texts=texts,
            image_of=image_of,
            texts_per_image=texts_per_image,
            text_order=text_order,
            image_order=image_order,
        )
    elif retrieval_set:
        from cc12m.evaluation.embedding import embed
        from cc12m.evaluation.encoders import open_encoder

        cache = open_cache(cache_directory)
        check_writable(cache.root, "--cache")
        embedded = embed(open_encoder(model), retrieval_set, cache)
    else:
        raise UserError(f"A model needs a dataset: cc12m recall {model} DATASET.")
    command = format_command(
        "recall",
        model_path if model_path.exists() else model,
        dataset,
        *build_column_arguments(id=id_column, image=image_column, caption=caption_column),
        images=images,
        split=split,
        texts=texts,
        image_of=image_of,
        texts_per_image=texts_per_image,
        text_order=text_order,
        image_order=image_order,
        name=name,
        out="DIR",
    )
    record, record_path = write_record(embedded, out, name, command)
    if as_json:
        (row,) = record.rows
        summary = {
            **row.model_dump(include={"name", "metrics"}),
            "data": embedded.data.model_dump(),
            "columns": embedded.columns.to_dict(),
            "caveat": record.caveat,
            "record": str(record_path),
        }
        print(json.dumps(summary, indent=2))
    else:
        print_blocks(build_recall_report(record))
    print_notice(f"\nWrote {record_path}")
