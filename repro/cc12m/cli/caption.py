"""`cc12m caption`."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from cc12m.errors import UserError

if TYPE_CHECKING:
    from cc12m.evaluation.generation.file_captioner import FileCaptioner


def caption(
    model: Annotated[
        str,
        Argument(
            help="The name or directory of a Hugging Face captioner or vision-language model, or a "
            "model directory from `cc12m reproduce`."
        ),
    ],
    images: Annotated[
        list[Path], Argument(metavar="IMAGE", help="Image files, or directories of images.")
    ],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write COCO results to DIR/captions.json. A rerun resumes."),
    ] = None,
    annotations: Annotated[
        Path | None,
        Option(metavar="FILE", help="Caption only this COCO file's images, and write its ids."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON Lines instead of text.")] = False,
    prompt: Annotated[
        str | None,
        Option(help="The instruction for a chat model.", show_default="asks for one sentence"),
    ] = None,
    max_tokens: Annotated[
        int | None, Option(min=1, metavar="N", help="The token limit.", show_default="64")
    ] = None,
    beam_size: Annotated[
        int | None,
        Option(min=1, metavar="N", help="The number of beams.", show_default="1, greedy"),
    ] = None,
    split_images: Annotated[
        bool, Option("--split-images", help="Let SmolVLM split an image into up to 17 tiles.")
    ] = False,
    batch_size: Annotated[
        int | None, Option(min=1, metavar="N", help="Images per batch.", show_default="by device")
    ] = None,
) -> None:
    """Caption photos with a Hugging Face model, or a model from `cc12m reproduce`."""
    if out and as_json:
        raise UserError("--out writes the captions to a file instead of stdout. Omit --json.")
    if annotations and not out:
        raise UserError("--annotations applies only to COCO results. Add --out DIR to write them.")

    from cc12m.evaluation.generation.captioners import open_captioner
    from cc12m.evaluation.generation.coco_results import write_coco_results
    from cc12m.evaluation.generation.image_ids import derive_image_ids, read_image_ids
    from cc12m.models.pretrained.image_to_text import GenerationSettings
    from cc12m.progress import print_notice

    # `model` may be a Hugging Face name, so it is a `str`, which `expand_user_paths` ignores.
    model = os.path.expanduser(model)  # noqa: PTH111
    settings = None
    if prompt or max_tokens or beam_size or split_images:
        defaults = GenerationSettings()
        settings = GenerationSettings(
            prompt, max_tokens or defaults.max_tokens, beam_size or defaults.beam_size, split_images
        )
    captioner = open_captioner(model, settings, batch_size)
    paths = _expand_directories(images)
    if out:
        image_ids = read_image_ids(annotations, paths) if annotations else derive_image_ids(paths)
        summary = write_coco_results(captioner, image_ids, out)
        for path, problem in summary.unreadable.items():
            _print_error(Path(path), problem)
        unreadable_count, truncated_count = len(summary.unreadable), summary.truncated_count
    else:
        unreadable_count, truncated_count = _print_captions(captioner, paths, as_json)
    if truncated_count:
        print_notice(f"note: {truncated_count:,} captions were truncated at the token limit.")
    if unreadable_count:
        raise Exit(code=1)


def _expand_directories(paths: Sequence[Path]) -> list[Path]:
    from cc12m.data.image_paths import iter_image_files

    files = []
    for path in paths:
        contained_paths = list(iter_image_files(path)) if path.is_dir() else []
        # A directory without images stays in the list, so that it gets an error message.
        files += contained_paths or [path]
    return files


def _print_captions(
    captioner: "FileCaptioner", paths: Sequence[Path], as_json: bool
) -> tuple[int, int]:
    """Print each file's result. Return the numbers of unreadable files and truncated captions."""
    from cc12m.evaluation.generation.file_captioner import UnreadableFile

    unreadable_count = truncated_count = 0
    for result in captioner.generate_captions(paths):
        if isinstance(result, UnreadableFile):
            _print_error(result.path, result.problem)
            unreadable_count += 1
            continue
        if as_json:
            print(json.dumps({"image": str(result.path), "caption": result.text}), flush=True)
        else:
            print(f"{result.path}\t{result.text}", flush=True)
        truncated_count += result.is_truncated
    return unreadable_count, truncated_count


def _print_error(path: Path, problem: str) -> None:
    from cc12m.progress import print_notice

    message = "this directory contains no images" if path.is_dir() else problem
    print_notice(f"error: {path}: {message}.")
