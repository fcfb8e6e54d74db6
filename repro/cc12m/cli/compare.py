"""The `cc12m compare` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cc12m.cli.cache import CacheOption, open_cache
from cc12m.cli.column_options import (
    CaptionColumnOption,
    IdColumnOption,
    ImageColumnOption,
    parse_column_options,
)
from cc12m.cli.experiment_options import (
    ConfigOption,
    EvalOption,
    ModelScaleOption,
    SeedsOption,
    TaskOption,
    load_scale,
    parse_named_paths,
    parse_named_values,
)
from cc12m.cli.worker_options import RayOption, WorkersOption
from cc12m.errors import UserError

if TYPE_CHECKING:
    from cc12m.results.record import Record

_MIX_USAGE = "NAME=CORPUS:WEIGHT,..., such as both=raw:0.3,clean:0.7"


def compare(
    corpora: Annotated[
        list[str], Argument(metavar="NAME=CORPUS...", help="The corpora to train on.")
    ],
    evaluation_sets: EvalOption = None,
    task: TaskOption = "retrieval",
    match_size: Annotated[
        bool, Option("--match-size", help="Cut every corpus to the size of the smallest.")
    ] = False,
    sizes: Annotated[
        str,
        Option(metavar="FRACTION,...", help="Train on nested subsets, such as 0.25,0.5,1."),
    ] = "1",
    mix: Annotated[
        list[str] | None,
        Option(metavar="NAME=A:0.5,B:0.5", help="Add a weighted mixture of corpora. Repeatable."),
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Output directory.")] = Path("out"),
    seeds: SeedsOption = 1,
    id_column: IdColumnOption = None,
    image_column: ImageColumnOption = None,
    caption_column: CaptionColumnOption = None,
    scale: ModelScaleOption = "flickr8k",
    config: ConfigOption = None,
    cache: CacheOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
) -> None:
    """Train a model on each of your corpora, and compare them on your evaluation sets."""
    corpus_paths = parse_named_paths("cc12m compare", corpora)
    evaluation_paths = parse_named_paths("--eval", evaluation_sets)
    input_names = [*corpus_paths, *evaluation_paths]
    columns = parse_column_options(input_names, id_column, image_column, caption_column)
    fractions = _parse_sizes(sizes)
    mixtures = {
        name: _parse_weights(text)
        for name, text in parse_named_values("--mix", mix, _MIX_USAGE).items()
    }

    from cc12m.experiments.compare import compare
    from cc12m.models.ranks import launched
    from cc12m.workers import Workers

    with launched("env://") as ranks:
        record = compare(
            corpus_paths,
            evaluation_paths,
            out=out,
            task=task,
            match_size=match_size,
            sizes=fractions,
            mixtures=mixtures,
            columns=columns,
            scale=load_scale(scale, config),
            seeds=seeds,
            cache=open_cache(cache),
            workers=Workers(workers, ray),
            ranks=ranks,
        )
        if ranks.is_main_process:
            print_comparison(record, out)


def print_comparison(record: "Record", out: Path) -> None:
    """Print the summary of `record`, and the paths of its files in `out`."""
    from cc12m.progress import print_notice
    from cc12m.results.comparison_report import build_comparison_summary
    from cc12m.results.render import print_blocks

    print_blocks(build_comparison_summary(record))
    stem = out / record.table
    print_notice(f"\nWrote {stem}.md and {stem}.json. Models and plots are in {stem}")


def _parse_sizes(text: str) -> list[float]:
    try:
        return [float(size) for size in text.split(",")]
    except ValueError:
        raise UserError(f"--sizes takes fractions, such as 0.25,0.5,1, got {text!r}.") from None


def _parse_weights(text: str) -> dict[str, float]:
    """Parse `A:0.5,B:0.5` into weights by corpus name."""
    components = [component.rpartition(":") for component in text.split(",")]
    try:
        weights = {name.strip(): float(weight) for name, _, weight in components}
    except ValueError:
        raise UserError(f"--mix takes {_MIX_USAGE}, got {text!r}.") from None
    if len(weights) < len(components):
        raise UserError(f"--mix names a corpus twice in {text!r}.")
    return weights
