"""Opens the corpora and evaluation sets that a user passes by name."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from cc12m.curation.execution.staging import FUNNEL_FILE
from cc12m.curation.funnel import Funnel
from cc12m.data.column_names import NO_COLUMNS, ColumnNames
from cc12m.data.corpus import open_corpus
from cc12m.data.dataset import Sample, serialize_for_hash
from cc12m.data.retrieval_sets import open_retrieval_set
from cc12m.experiments.datasets.catalog import DataSource
from cc12m.experiments.datasets.subsets import CorpusSubset
from cc12m.files import read_json
from cc12m.results.record import CurationSummary


def open_corpora(
    paths: Mapping[str, Path | str], columns: Mapping[str, ColumnNames]
) -> list[CorpusSubset]:
    """Open each corpus in `paths`, as a subset that selects all of its images.

    Args:
        paths: The corpora by name, in any format that `open_corpus` accepts.
        columns: The columns to read, by name. The others are detected.

    Raises:
        DataError: A corpus is missing or malformed.
    """
    subsets = []
    for name, path in paths.items():
        corpus = DataSource(name, "a corpus.", open_corpus(path, columns.get(name, NO_COLUMNS)))
        curation = _load_curation_summary(Path(path))
        subsets.append(CorpusSubset.create(corpus, name, corpus.description, curation=curation))
    return subsets


def open_evaluation_sets(
    paths: Mapping[str, Path | str], columns: Mapping[str, ColumnNames]
) -> list[DataSource]:
    """Open each evaluation set in `paths`. A dataset that has splits gives its test split.

    Args:
        paths: The datasets by name, in any format that `open_retrieval_set` accepts.
        columns: The columns to read, by name. The others are detected.

    Raises:
        DataError: A dataset is missing or malformed.
    """
    return [
        _open_evaluation_set(name, Path(path), columns.get(name, NO_COLUMNS))
        for name, path in paths.items()
    ]


@dataclass
class _SampleStream:
    """A `Dataset` that gets its samples from the function `iter_samples`."""

    path: Path
    fingerprint: str
    sample_count: int
    columns: ColumnNames
    iter_samples: Callable[[], Iterator[Sample]]

    def __iter__(self) -> Iterator[Sample]:
        return self.iter_samples()


def _open_evaluation_set(name: str, path: Path, columns: ColumnNames) -> DataSource:
    opened = open_retrieval_set(path, columns=columns)
    hasher, sample_count = hashlib.sha256(), 0
    for sample in opened.samples():
        hasher.update(serialize_for_hash(sample.image or b"", [repr(sample.id), *sample.captions]))
        sample_count += 1
    dataset = _SampleStream(
        opened.path, hasher.hexdigest(), sample_count, opened.columns, opened.samples
    )
    image_metadata = {
        image_id: {"file_name": file_name} for image_id, file_name in opened.file_names.items()
    }
    description = f"an evaluation set: {opened.name} ({opened.split})."
    return DataSource(name, description, dataset, image_metadata)


def _load_curation_summary(path: Path) -> CurationSummary | None:
    """Summarise the funnel in the directory `path`, if `cc12m curate` wrote that directory."""
    if not (path / FUNNEL_FILE).is_file():
        return None
    funnel = read_json(path / FUNNEL_FILE, Funnel, "Run cc12m curate again, or delete this file")
    dropped = {"unreadable": funnel.unreadable}
    dropped |= {counts.rule: counts.rejected for counts in funnel.stages}
    return CurationSummary(
        preset=f"{funnel.preset} (modified)" if funnel.overridden else funnel.preset,
        input_pairs=funnel.pairs,
        kept_pairs=funnel.kept,
        dropped={rule: count for rule, count in dropped.items() if count},
    )
