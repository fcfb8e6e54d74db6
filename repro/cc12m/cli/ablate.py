"""The `cc12m ablate` command."""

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
from cc12m.cli.compare import print_comparison
from cc12m.cli.curate import SkipOption, parse_rule_names
from cc12m.cli.experiment_options import (
    ConfigOption,
    EvalOption,
    ScaleName,
    SeedsOption,
    TaskOption,
    parse_named_paths,
)
from cc12m.cli.worker_options import RayOption, WorkersOption


def ablate(
    pool: Annotated[
        Path, Argument(metavar="POOL", help="Unfiltered images and captions, as for curate.")
    ],
    evaluation_sets: EvalOption = None,
    holdout: Annotated[
        float, Option(metavar="FRACTION", help="Score on this fraction of the pool, unfiltered.")
    ] = 0.1,
    group_column: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="Hold out together the pairs that share this column's value."
        ),
    ] = None,
    skip: SkipOption = None,
    rules: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Override settings of both presets.")
    ] = None,
    note: Annotated[
        str, Option(metavar="TEXT", help="Describe the pool, beside the report's scores.")
    ] = "",
    task: TaskOption = "retrieval",
    out: Annotated[Path, Option(metavar="DIR", help="Output directory.")] = Path("out"),
    seeds: SeedsOption = 1,
    id_column: IdColumnOption = None,
    image_column: ImageColumnOption = None,
    caption_column: CaptionColumnOption = None,
    scale: Annotated[
        ScaleName | None,
        Option(case_sensitive=False, help="Use this scale's models instead of the small default."),
    ] = None,
    config: ConfigOption = None,
    cache: CacheOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
) -> None:
    """Measure the effect of each curation rule on the models that your pool trains."""
    evaluation_paths = parse_named_paths("--eval", evaluation_sets)
    input_names = ["pool", *evaluation_paths]
    columns = parse_column_options(input_names, id_column, image_column, caption_column)

    from cc12m.experiments.ablation.run import ABLATION_SCALE, ablate
    from cc12m.experiments.scales import SCALES, configured
    from cc12m.models.ranks import launched
    from cc12m.workers import Workers

    base_scale = SCALES[scale] if scale else ABLATION_SCALE
    with launched("env://") as ranks:
        record = ablate(
            pool,
            evaluation_paths,
            out=out,
            holdout=holdout,
            group_column=group_column,
            skip=parse_rule_names(skip),
            rules=rules,
            note=note,
            task=task,
            columns=columns,
            scale=configured(base_scale, config) if config else base_scale,
            seeds=seeds,
            cache=open_cache(cache),
            workers=Workers(workers, ray),
            ranks=ranks,
        )
        if ranks.is_main_process:
            print_comparison(record, out)
