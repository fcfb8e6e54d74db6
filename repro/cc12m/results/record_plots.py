"""Draws a record's plots. Titles name the data, because a plot may be shared without its report."""

from pathlib import Path

from cc12m.results.comparison_report import get_main_columns
from cc12m.results.plotting import open_figure, plot_recall_by_band, plot_series
from cc12m.results.record import Record
from cc12m.results.report import get_band_labels, get_leading_columns

_DATA_DESCRIPTIONS = {"demo": "synthetic data", "flickr8k": "proxy datasets from Flickr8k"}


def build_plot_paths(record: Record, directory: str) -> dict[str, str]:
    """Return a path in `directory` for each kind of plot that `record` has data for."""
    paths = {}
    if record.curves:
        paths["curve"] = f"{directory}/curve.svg"
    if record.size_curves:
        paths["sizes"] = f"{directory}/sizes.svg"
    if any(row.concepts for row in record.rows):
        paths["concepts"] = f"{directory}/concepts.svg"
    return paths


def write_plots(record: Record, output_directory: Path) -> None:
    """Write the plots in `record.plots`, whose paths are relative to `output_directory`."""
    plot_functions = {
        "curve": _plot_fine_tuning_curves,
        "concepts": _plot_concept_recall,
        "sizes": _plot_size_curves,
    }
    for kind, path in record.plots.items():
        plot_functions[kind](record, output_directory / path)


def _format_title(record: Record, subject: str) -> str:
    data_description = _DATA_DESCRIPTIONS.get(record.scale, f"{record.scale} scale")
    return f"{subject} ({data_description}; 95% intervals)"


def _plot_fine_tuning_curves(record: Record, path: Path) -> None:
    rows_by_name = {row.name: row for row in record.rows}
    columns = get_leading_columns(record)
    with open_figure(path, width=3 * len(columns), height=3.4) as figure:
        subplots = figure.subplots(1, len(columns), squeeze=False)[0]
        for axes, column in zip(subplots, columns, strict=True):
            for series_index, (corpus_name, curve) in enumerate(record.curves.items()):
                step_counts = sorted(curve)
                estimates = [
                    rows_by_name[curve[steps]].metrics[column.name] for steps in step_counts
                ]
                plot_series(axes, range(len(step_counts)), estimates, corpus_name, series_index)
            axes.set_xticks(range(len(step_counts)), [f"{steps:,}" for steps in step_counts])
            axes.set(xlabel="fine-tuning steps", title=column.name)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.suptitle(_format_title(record, "Scores by fine-tuning steps"))


def _plot_size_curves(record: Record, path: Path) -> None:
    rows_by_name = {row.name: row for row in record.rows}
    columns = get_main_columns(record)
    with open_figure(path, width=2 + 3.5 * len(columns), height=3.8) as figure:
        subplots = figure.subplots(1, len(columns), squeeze=False)[0]
        for axes, column in zip(subplots, columns, strict=True):
            for series_index, (corpus_name, row_names) in enumerate(record.size_curves.items()):
                rows = [rows_by_name[name] for name in row_names]
                image_counts = [row.training_images or 0 for row in rows]
                estimates = [row.metrics[column.name] for row in rows]
                plot_series(axes, image_counts, estimates, corpus_name, series_index)
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:,.0f}")
            axes.set(xlabel="training images", ylabel=column.name)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
        set_names = [column.other_set or record.provenance.data[0].name for column in columns]
        figure.suptitle(f"Scores by corpus size (on {', '.join(set_names)}; 95% intervals)")


def _plot_concept_recall(record: Record, path: Path) -> None:
    plot_recall_by_band(
        path,
        {row.name: {band.least: band.recall for band in row.concepts} for row in record.rows},
        get_band_labels(record),
        x_label="pre-training captions that mention the concept",
        title=_format_title(record, "The long tail"),
    )
