"""Image retrieval: does each larger pre-training corpus improve a dual encoder?

    nox -s reproduce_table_flickr30k [-- --scale flickr8k --data DIR]

docs/tables.md gives the method and the verdicts, and docs/performance.md the run time.
"""

from collections.abc import Sequence
from itertools import pairwise

from cc12m.experiments.datasets.catalog import DataCatalog
from cc12m.experiments.table import Claim, ColumnSpec, RowSpec, TableSpec, build_controls
from cc12m.metrics.recall import RECALL_METRICS


def flickr30k(catalog: DataCatalog) -> TableSpec:
    """Define the flickr30k table on the datasets of `catalog`."""
    # In increasing order of size, which the claims depend on. `[]` means no pre-training.
    corpus_lists = [[], [catalog.cc3m], [catalog.cc12m], [catalog.cc3m, catalog.cc12m]]
    zero_shot_rows = [
        RowSpec(corpora, name_template="{}, zero-shot") for corpora in corpus_lists if corpora
    ]
    caption_rows = [RowSpec(corpora, catalog.flickr30k_train) for corpora in corpus_lists]
    narrative_rows = [
        RowSpec(corpora, catalog.locnar_flickr30k_train, name_template="{}, on narratives")
        for corpora in corpus_lists
    ]
    caption_columns = {metric: ColumnSpec(metric) for metric in RECALL_METRICS}
    narrative_columns = {
        f"Narratives {metric}": ColumnSpec(metric, evaluation_set=catalog.locnar_flickr30k_test)
        for metric in RECALL_METRICS
    }
    from_scratch, _cc3m_row, cc12m_row, _union_row = caption_rows
    return TableSpec(
        name="flickr30k",
        title="Image retrieval (Flickr30K)",
        rows=[*zero_shot_rows, *caption_rows, *narrative_rows],
        primary_evaluation_set=catalog.flickr30k_test,
        columns=caption_columns | narrative_columns,
        claims=[
            *_build_ordering_claims(caption_rows, "R@1"),
            *_build_ordering_claims(narrative_rows, "Narratives R@1", ", on narratives"),
        ],
        controls=build_controls(cc12m_row, from_scratch, "R@1") if catalog.is_synthetic else [],
        objective="matching",
        paper_split="test",
    )


def _build_ordering_claims(rows: Sequence[RowSpec], column: str, suffix: str = "") -> list[Claim]:
    """Claim that each of `rows` beats the previous one in `column`."""
    return [
        Claim(
            f"Pre-training on {better.pretraining_name} beats {worse.pretraining_name}{suffix}",
            better,
            worse,
            column,
        )
        for worse, better in pairwise(rows)
    ]
