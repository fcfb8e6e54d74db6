"""`cc12m score`."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from cc12m.cli.column_options import (
    CaptionColumnOption,
    IdColumnOption,
    ImageColumnOption,
    parse_column_options,
)
from cc12m.errors import UserError

if TYPE_CHECKING:
    from cc12m.results.scoring.result import ScoreResult
    from cc12m.results.scoring.tables import TableOptions

OutputFormat = Literal["markdown", "latex", "csv"]

_DEFAULT_PLOT_PATH = Path("out/concept_recall.svg")


def score(
    references: Annotated[
        Path, Argument(help="COCO, nocaps, Karpathy or Flickr captions, or any caption table.")
    ],
    predictions: Annotated[
        list[Path] | None,
        Argument(
            help="One file per system, with one caption per image. Each is tested against the "
            "first. Omit it if REFERENCES also holds the predictions."
        ),
    ] = None,
    against: Annotated[
        list[Path] | None,
        Option(metavar="OTHER", help="The baseline's predictions, for the paired tests."),
    ] = None,
    names: Annotated[
        list[str] | None,
        Option(
            "--name",
            help="A system's name. Repeat it for each file of PREDICTIONS.",
            show_default="from the file's path",
        ),
    ] = None,
    output_format: Annotated[
        OutputFormat | None,
        Option("--format", case_sensitive=False, help="Print a table for a paper or a script."),
    ] = None,
    intervals: Annotated[
        bool, Option("--intervals", help="Add 95% intervals to a table of systems.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    metrics: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Compute only these metrics.", show_default="all but SPICE"),
    ] = None,
    spice: Annotated[bool, Option("--spice", help="Add SPICE, which needs Java.")] = False,
    images: Annotated[
        Path | None, Option(metavar="DIR", help="The images, to add CLIPScore and RefCLIPScore.")
    ] = None,
    clip_model: Annotated[
        str | None,
        Option(metavar="NAME", help="The encoder for --images.", show_default="CLIP ViT-B/32"),
    ] = None,
    corpus: Annotated[
        Path | None,
        Option(metavar="PATH", help="Add concept recall by frequency in this corpus's captions."),
    ] = None,
    plot: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The plot of --corpus: .svg, .png or .pdf.",
            show_default=str(_DEFAULT_PLOT_PATH),
        ),
    ] = None,
    worst: Annotated[
        int,
        Option(
            min=0,
            metavar="N",
            help="Show the N worst images, or those on which several systems differ most.",
        ),
    ] = 0,
    subset: Annotated[
        bool, Option("--subset", help="Allow predictions for a subset of the images.")
    ] = False,
    per_image: Annotated[
        Path | None, Option(metavar="FILE", help="Write each image's scores, as JSON.")
    ] = None,
    frequencies: Annotated[
        Path | None, Option(metavar="FILE", help="Stored document frequencies for CIDEr.")
    ] = None,
    domain_frequencies: Annotated[
        Literal["whole", "own"],
        Option(
            case_sensitive=False,
            help="Score a nocaps domain with the whole split's document frequencies, or its own.",
        ),
    ] = "whole",
    tokenizer: Annotated[
        Literal["ptb", "char"] | None,
        Option(
            case_sensitive=False,
            help="Use char for Chinese, Japanese, Thai and other scripts without spaces.",
            show_default="ptb",
        ),
    ] = None,
    allow_artifacts: Annotated[
        bool,
        Option("--allow-artifacts", help="Score captions that have special tokens or a wrapper."),
    ] = False,
    id_column: IdColumnOption = None,
    image_column: ImageColumnOption = None,
    caption_column: CaptionColumnOption = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write a leaderboard record to DIR.")
    ] = None,
) -> None:
    """Score and compare captions with BLEU, METEOR, ROUGE-L and CIDEr."""
    from cc12m.evaluation.caption_scoring.leaderboard_entry import LeaderboardEntry
    from cc12m.evaluation.caption_scoring.system_names import list_prediction_inputs
    from cc12m.evaluation.scoring import ScoreOptions, score_files
    from cc12m.metrics import METRICS, DocumentFrequencies
    from cc12m.metrics.scorer import expand_metric_names
    from cc12m.results.commands import format_command
    from cc12m.results.external import build_column_arguments
    from cc12m.results.scoring.tables import TableOptions

    if against and len(against) > 1:
        raise UserError("--against takes one system. Pass the others as PREDICTIONS.")
    if as_json and output_format:
        raise UserError("--json and --format both select the output. Omit one.")
    if worst and output_format in ("latex", "csv"):
        raise UserError(f"--format {output_format} has no examples. Omit --worst or --format.")
    if plot and not corpus:
        raise UserError("--plot shows concept recall. Add --corpus PATH.")

    added_metrics = ("SPICE", "CLIPScore", "RefCLIPScore") if images else ("SPICE",)
    metric_names = expand_metric_names(metrics or (), (*METRICS, *added_metrics)) or METRICS
    if not images and any("clip" in metric.lower() for metric in metric_names):
        raise UserError("CLIPScore needs the images. Add --images DIR.")
    model = _resolve_model(clip_model) if clip_model else None
    options = ScoreOptions(
        metrics=[metric for metric in metric_names if metric not in added_metrics],
        spice=spice or "SPICE" in metric_names,
        subset=subset,
        frequencies=DocumentFrequencies.load(frequencies) if frequencies else None,
        domain_frequencies=domain_frequencies,
        tokenizer=tokenizer,
        allow_artifacts=allow_artifacts,
        images=images,
        clip_model=str(model) if model else None,
        corpus=corpus,
        worst=worst,
    )
    input_names = ["references", *list_prediction_inputs(len(predictions or ()))]
    if against:
        input_names.append("against")
    if corpus:
        input_names.append("corpus")
    columns = parse_column_options(input_names, id_column, image_column, caption_column)
    entry = None
    if out:
        name = names[0] if names else None
        command = format_command(
            "score",
            references,
            *predictions or (),
            *build_column_arguments(id=id_column, image=image_column, caption=caption_column),
            metrics=",".join(metrics or ()),
            spice=spice,
            images=images,
            clip_model=model,
            subset=subset,
            frequencies=frequencies,
            domain_frequencies="own" if domain_frequencies == "own" else None,
            tokenizer=tokenizer,
            allow_artifacts=allow_artifacts,
            name=name,
            out="DIR",
        )
        predictions_path = predictions[0] if predictions else references
        default_name = f"{predictions_path.absolute().parent.name}/{predictions_path.stem}"
        entry = LeaderboardEntry(out, name or default_name, command)
    concept_plot = None
    if corpus:
        from cc12m.results.scoring.concept_plot import ConceptPlot

        concept_plot = ConceptPlot(plot or _DEFAULT_PLOT_PATH)

    result = score_files(
        references,
        predictions,
        options,
        names=names or (),
        against=against[0] if against else None,
        per_image=per_image,
        entry=entry,
        columns=columns,
    )
    if concept_plot and result.concepts:
        concept_plot.write(result.concepts)
        result.concepts.plot = str(concept_plot.path)
    for note in result.notes:
        print(f"note: {note}", file=sys.stderr)
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        table_options = TableOptions(show_intervals=intervals, show_all_by_domain=bool(metrics))
        _print_tables(result, output_format, table_options)
    if concept_plot:
        print(f"Wrote {concept_plot.path}", file=sys.stderr)
    if result.record:
        print(f"Wrote {result.record}", file=sys.stderr)


def _resolve_model(name: str) -> Path | str:
    """Return the directory that `name` refers to, or else `name`, a Hugging Face name."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - `Path.expanduser` can raise.
    return path if path.is_dir() else name


def _print_tables(
    result: "ScoreResult", output_format: OutputFormat | None, options: "TableOptions"
) -> None:
    from cc12m.results.render import print_blocks
    from cc12m.results.scoring.report import build_score_report

    if output_format is None:
        print_blocks(build_score_report(result, options))
        return
    from cc12m.results.scoring.exports import export_csv, export_latex, export_markdown

    match output_format:
        case "markdown":
            print(export_markdown(result, options), end="")
        case "latex":
            print(export_latex(result, options), end="")
        case "csv":
            print(export_csv(result), end="")
