"""`cc12m search`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from cc12m.cli.cache import CacheOption, open_cache


def search(
    model: Annotated[Path, Argument(help="A dual encoder, such as out/demo/flickr30k/ROW/seed-0.")],
    directory: Annotated[Path, Argument(help="A directory of photos, searched recursively.")],
    text: Annotated[list[str], Argument(metavar="TEXT", help="The search query.")],
    top: Annotated[int, Option(min=1, metavar="N", help="The number of results.")] = 10,
    as_json: Annotated[bool, Option("--json", help="Print JSON Lines instead of text.")] = False,
    cache: CacheOption = None,
) -> None:
    """Search photos by text, with a model from `cc12m reproduce`."""
    query = " ".join(text)
    if not query.strip():  # Fail before the photos are embedded.
        raise BadParameter("it is empty", param_hint="TEXT")

    from cc12m.evaluation.matching import MatchingModel
    from cc12m.evaluation.search import PhotoIndex
    from cc12m.progress import print_notice

    index = PhotoIndex(MatchingModel.load(model), directory, open_cache(cache))
    for path, problem in index.errors.items():
        print_notice(f"skipped {path}: {problem}.")
    for result in index.search(query, top):
        if as_json:
            print(json.dumps({"image": str(result.path), "cosine": result.cosine}))
        else:
            print(f"{result.cosine:.3f}\t{result.path}")
