"""The `cc12m reproduce` command."""

from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import Annotated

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
    ScaleName,
    SeedsOption,
    load_scale,
    parse_named_paths,
)
from cc12m.cli.worker_options import RayOption, WorkersOption
from cc12m.data.datasets.layout import EvaluationSplit
from cc12m.errors import UserError


class TableName(StrEnum):
    """The keys of `TABLES`, and "all". Listed here so that `--help` does not import torch."""

    NOCAPS = "nocaps"
    COCO = "coco"
    LOCNAR = "locnar"
    CC3M = "cc3m"
    FLICKR30K = "flickr30k"
    ALL = "all"


def reproduce(
    table: Annotated[TableName, Argument(case_sensitive=False, help="The paper's table to run.")],
    scale: Annotated[
        ScaleName,
        Option(case_sensitive=False, help="Synthetic scenes, Flickr8k, or the paper's datasets."),
    ] = "demo",
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="Data directory, for the flickr8k and paper scales."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Output directory.", show_default="out/SCALE")
    ] = None,
    seeds: SeedsOption = 1,
    corpus: Annotated[
        list[str] | None,
        Option(metavar="NAME=PATH", help="Add rows for a corpus of your own. Repeatable."),
    ] = None,
    id_column: IdColumnOption = None,
    image_column: ImageColumnOption = None,
    caption_column: CaptionColumnOption = None,
    config: ConfigOption = None,
    split: Annotated[
        EvaluationSplit,
        Option(case_sensitive=False, help="Evaluation split: tune on dev, and report test."),
    ] = "test",
    cache: CacheOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    accumulate: Annotated[
        int,
        Option(
            min=1,
            metavar="N",
            help="Split a captioner's batch into N micro-batches to save memory.",
        ),
    ] = 1,
    checkpoint_every: Annotated[
        int, Option(min=0, metavar="SECONDS", help="Interval between training checkpoints.")
    ] = 300,
    tensorboard: Annotated[
        Path | None, Option(metavar="DIR", help="Write TensorBoard logs to this directory.")
    ] = None,
    dist_url: Annotated[
        str,
        Option(
            metavar="URL", help="torch.distributed init method, such as file:///shared/new-file."
        ),
    ] = "env://",
) -> None:
    """Train and score every row of a table, and test the paper's claims."""
    corpora = parse_named_paths("--corpus", corpus)
    if not corpora and (id_column or image_column or caption_column):
        raise UserError("The column options apply to a table that is passed with --corpus.")
    columns = parse_column_options(list(corpora), id_column, image_column, caption_column)

    from cc12m.experiments.run import reproduce_each
    from cc12m.experiments.tables import TABLES
    from cc12m.models.ranks import launched
    from cc12m.progress import print_notice
    from cc12m.results.render import print_blocks
    from cc12m.results.report import build_summary
    from cc12m.training.execution import Execution
    from cc12m.workers import Workers

    output_directory = out or Path("out", scale if split == "test" else f"{scale}-{split}")
    execution = Execution(
        accumulate=accumulate,
        checkpoint_every=checkpoint_every,
        tensorboard=tensorboard,
    )
    with launched(dist_url) as ranks:
        records = reproduce_each(
            [factory for name, factory in TABLES.items() if table in (name, TableName.ALL)],
            load_scale(scale, config),
            out=output_directory,
            data=data,
            split=split,
            seeds=seeds,
            cache=open_cache(cache),
            corpora=corpora,
            columns=columns,
            workers=Workers(workers, ray),
            ranks=ranks,
            execution=execution,
        )
        with closing(records):
            for record in records:
                if ranks.is_main_process:
                    print_blocks(build_summary(record))
                    table_directory = output_directory / record.table
                    print_notice(
                        f"\nWrote {table_directory}.md and {record.table}.json, with all metrics. "
                        f"Models and predictions are in {table_directory}"
                    )
