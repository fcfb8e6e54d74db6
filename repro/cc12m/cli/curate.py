"""The commands `cc12m curate` and `cc12m demo-pool`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from cc12m.cli.worker_options import RayOption, WorkersOption
from cc12m.data.column_names import ColumnNames

SkipOption = Annotated[
    list[str] | None,
    Option(metavar="RULE,...", help="Rules to disable. The report lists them as not applied."),
]


def parse_rule_names(skip: list[str] | None) -> list[str]:
    """Split the values of `--skip` at commas and spaces."""
    return " ".join(skip or ()).replace(",", " ").split()


def curate(
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT", help="A table, shards, or a directory of images or pages."),
    ],
    out: Annotated[
        Path,
        Option(metavar="DIR", help="A new or empty directory, or an interrupted run's, to resume."),
    ],
    preset: Annotated[
        Literal["cc12m", "cc3m"],
        Option(case_sensitive=False, help="CC12M's relaxed rules, or CC3M's strict ones."),
    ] = "cc12m",
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Thresholds and models to override.")
    ] = None,
    skip: SkipOption = None,
    before_download: Annotated[
        bool,
        Option(
            "--before-download",
            help="Only filter a list of URLs. Names are not masked until you curate the download.",
        ),
    ] = False,
    carry: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="An extra input column to copy. Names in it are not masked."),
    ] = None,
    rejects: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Write the rejects' unmasked text here, outside --out."),
    ] = None,
    rewrites: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Log each rewrite's before and after here, outside --out."),
    ] = None,
    id_column: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of image ids.")
    ] = None,
    image_column: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The column of image paths, URLs or encoded images."),
    ] = None,
    caption_column: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of captions.")
    ] = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
) -> None:
    """Filter and rewrite images and their alt-text with the rules of CC12M or CC3M."""
    from cc12m.curation import pipeline
    from cc12m.curation.preset import Preset
    from cc12m.progress import print_notice
    from cc12m.results.render import print_blocks
    from cc12m.workers import Workers

    funnel = pipeline.curate(
        inputs,
        out,
        Preset.load(preset, config).without(parse_rule_names(skip)),
        before_download=before_download,
        carry=carry or (),
        rejects=rejects,
        rewrites=rewrites,
        columns=ColumnNames(id_column, image_column, caption_column),
        workers=Workers(workers, ray),
    )
    print_blocks(funnel.iter_report_blocks())
    if before_download:
        print_notice(
            "\n--before-download disabled the final rewrite rules. Curate the download too."
        )
    print_notice(f"\nWrote {out}.")
    if not funnel.kept:
        raise Exit(1)


def demo_pool(
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty directory.")],
    pairs: Annotated[int, Option(min=1, metavar="N", help="The number of pairs.")] = 3000,
) -> None:
    """Generate synthetic images with noisy alt-text, as example input for `cc12m curate`."""
    from cc12m.curation.execution.staging import stage_output
    from cc12m.data.proxies.pool import build_pool
    from cc12m.progress import print_notice

    with stage_output(out) as staging:
        build_pool(staging.directory, pairs)
    print_notice(f"Wrote {pairs:,} synthetic pairs to {out}, drawn with OpenMoji (CC BY-SA 4.0).")
