"""Plots of corpus statistics: word clouds, and the distribution of caption lengths."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib import font_manager
from matplotlib.ticker import MaxNLocator, PercentFormatter
from wordcloud import WordCloud

from cc12m.curation.statistics import TOP_WORD_COUNT, CorpusStatistics
from cc12m.results.plotting import open_figure

_MAX_LENGTH_QUANTILE = 0.995
_MAX_WORD_CHARACTERS = 30


def draw_word_clouds(path: Path, corpora: Mapping[str, CorpusStatistics]) -> None:
    """Write an image to `path` with one word cloud per corpus, titled with the corpus name."""
    column_count = min(len(corpora), 2)
    row_count = math.ceil(len(corpora) / column_count)
    font_path = str(font_manager.findfont("DejaVu Sans"))
    # Each cloud takes 6 x 4 inches, and the title 0.3 inches.
    with open_figure(path, width=6 * column_count, height=4 * row_count + 0.3) as figure:
        figure.suptitle(f"The {TOP_WORD_COUNT} most frequent words, without stop words")
        for index, (name, corpus) in enumerate(corpora.items(), start=1):
            top_words = corpus.get_top_words().items()
            word_counts = {word[:_MAX_WORD_CHARACTERS]: count for word, count in top_words}
            axes = figure.add_subplot(row_count, column_count, index)
            axes.set_axis_off()
            axes.set_title(name)
            if word_counts:
                cloud = WordCloud(
                    font_path,
                    width=900,
                    height=560,
                    background_color="white",
                    colormap="Dark2",
                    max_font_size=120,
                    margin=10,
                    relative_scaling=0.4,
                    random_state=0,
                )
                axes.imshow(cloud.generate_from_frequencies(word_counts).to_array())


def draw_length_histograms(path: Path, corpora: Mapping[str, CorpusStatistics]) -> None:
    """Write an image to `path` with one histogram per corpus, up to the 99.5th percentile."""
    distributions = {name: corpus.lengths / corpus.pairs for name, corpus in corpora.items()}
    max_length = max(
        int(np.searchsorted(distribution.cumsum(), _MAX_LENGTH_QUANTILE))
        for distribution in distributions.values()
    )
    with open_figure(path) as figure:
        axes = figure.add_subplot()
        handles, labels = [], []
        for name, distribution in distributions.items():
            fractions = distribution[: max_length + 1]
            bin_edges = np.arange(len(fractions) + 1) - 0.5
            handles.append(axes.stairs(fractions, bin_edges, linewidth=1.5))
            length = corpora[name].length
            labels.append(f"{name}: {length.mean:.1f} ± {length.std:.1f}")
        axes.legend(handles, labels)
        x_label = "Tokens per caption"
        omitted_fraction = max(values[max_length + 1 :].sum() for values in distributions.values())
        if omitted_fraction:
            x_label += f" (at most {omitted_fraction:.2%} of a corpus is longer)"
        axes.set(xlabel=x_label, ylabel="Fraction of captions")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(xmax=1))
