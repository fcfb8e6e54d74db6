"""The style and file handling shared by all plots."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cc12m.files import write_bytes
from cc12m.results.record import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Paul Tol's colour-blind-safe "bright" palette, with darker greys.
_COLORS = ["#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#777777", "#222222"]
_MARKERS = "osD^v"  # matplotlib's circle, square, diamond, and up and down triangles.


@contextmanager
def open_figure(path: Path, width: float = 7, height: float = 4) -> Iterator["Figure"]:
    """Yield a matplotlib figure, and write it atomically to `path` when the block ends.

    Args:
        path: A `.svg`, `.png` or `.pdf` file. An SVG stores its labels as text, not as outlines.
        width: The figure's width in inches.
        height: The figure's height in inches.
    """
    import matplotlib  # Slow to import, and most reports have no plot.
    from matplotlib.figure import Figure
    from matplotlib.rcsetup import cycler

    with matplotlib.rc_context(
        {
            "axes.edgecolor": "#888888",
            "axes.prop_cycle": cycler(color=_COLORS),
            "axes.spines.right": False,
            "axes.spines.top": False,
            "font.size": 9,
            "legend.frameon": False,
            "pdf.fonttype": 42,  # TrueType. Conferences reject the default, Type 3.
            "svg.fonttype": "none",
            "svg.hashsalt": "cc12m",  # A fixed salt and no date make the file deterministic.
            "text.parse_math": False,
        }
    ):
        figure = Figure((width, height), dpi=150, layout="constrained")
        yield figure
        buffer = io.BytesIO()
        date_key = "CreationDate" if path.suffix == ".pdf" else "Date"
        figure.savefig(buffer, format=path.suffix.removeprefix("."), metadata={date_key: None})
    write_bytes(path, buffer.getvalue())


def plot_series(
    axes: "Axes", x: Sequence[float], estimates: Sequence[Estimate], name: str, series_index: int
) -> None:
    """Draw `estimates` as a line with error bars. `series_index` selects the marker."""
    values = [estimate.value for estimate in estimates]
    lower_errors = [max(0, estimate.value - estimate.low) for estimate in estimates]
    upper_errors = [max(0, estimate.high - estimate.value) for estimate in estimates]
    axes.errorbar(
        x,
        values,
        yerr=[lower_errors, upper_errors],
        marker=_MARKERS[series_index % len(_MARKERS)],
        markersize=4,
        label=f" {name}",  # Without the space, matplotlib hides a label that starts with "_".
    )


def plot_recall_by_band(
    path: Path,
    recalls: Mapping[str, Mapping[int, Estimate]],
    band_labels: Mapping[int, str],
    x_label: str,
    title: str,
) -> None:
    """Write a plot of concept recall against frequency, with one line per system.

    Args:
        path: See `open_figure`.
        recalls: For each system, its recall by the lowest frequency of each band.
        band_labels: The label of each band, by its lowest frequency, in increasing order.
        x_label: What the frequencies count.
        title: The figure's title.
    """
    band_indices = {lower_bound: index for index, lower_bound in enumerate(band_labels)}
    # The legend has one entry per system, so the height grows with their number.
    with open_figure(path, width=8.5, height=3.6 + 0.07 * len(recalls)) as figure:
        axes = figure.subplots()
        for system_index, (name, recall) in enumerate(recalls.items()):
            # Spread the systems over 0.3 of a band's width, so that the error bars do not overlap.
            x_offset = 0.3 * (system_index / len(recalls) - 0.5)
            x = [band_indices[lower_bound] + x_offset for lower_bound in recall]
            plot_series(axes, x, list(recall.values()), name, system_index)
        axes.set_xticks(range(len(band_labels)), list(band_labels.values()))
        axes.set(xlabel=x_label, ylabel="concept recall, %")
        figure.legend(loc="outside lower center", ncols=3)
        figure.suptitle(title)
