"""Plots concept recall by corpus frequency."""

from pathlib import Path

from cc12m.errors import DataError
from cc12m.output_directory import Output
from cc12m.results.plotting import plot_recall_by_band
from cc12m.results.scoring.result import CorpusRecall

_PLOT_SUFFIXES = (".svg", ".png", ".pdf")


class ConceptPlot:
    """The file of a plot. It replaces only a plot that `cc12m` wrote.

    Raises:
        DataError: `path` has an unsupported suffix, is not writable, or holds another file.
    """

    def __init__(self, path: Path) -> None:
        if path.suffix not in _PLOT_SUFFIXES:
            hint = f"Use a file name that ends in one of {', '.join(_PLOT_SUFFIXES)}"
            raise DataError(path, "this is not a supported plot format", hint)
        self.path = path
        self._output = Output(path.parent, path.name, marker=path.name, option="--plot")
        self._output.check()

    def write(self, concepts: CorpusRecall) -> None:
        """Draw one line for each system, with 95% intervals."""
        systems = concepts.bands[0].recall
        with self._output.stage() as staging_directory:
            plot_recall_by_band(
                staging_directory / self.path.name,
                {
                    system: {band.least: band.recall[system] for band in concepts.bands}
                    for system in systems
                },
                band_labels={band.least: band.label for band in concepts.bands},
                x_label=f"captions of {concepts.corpus} that mention the concept",
                title="Concept recall by corpus frequency (95% intervals)",
            )
