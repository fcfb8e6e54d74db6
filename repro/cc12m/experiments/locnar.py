"""Localized Narratives: does the larger corpus also improve long captions of novel objects?

    nox -s reproduce_table_locnar [-- --scale flickr8k --data DIR]

docs/tables.md gives the method and the verdicts, and docs/performance.md the run time.
"""

from cc12m.experiments.datasets.catalog import DataCatalog
from cc12m.experiments.table import Claim, ColumnSpec, RowSpec, TableSpec

_SECONDARY_METRICS = ("Bleu_4", "METEOR", "ROUGE_L")


def locnar(catalog: DataCatalog) -> TableSpec:
    """Define the locnar table on the datasets of `catalog`."""
    narratives = catalog.locnar_coco_train
    open_images = catalog.locnar_open_images
    from_scratch = RowSpec(finetune=narratives)
    cc3m_row = RowSpec(pretrain=[catalog.cc3m], finetune=narratives)
    cc12m_row = RowSpec(pretrain=[catalog.cc12m], finetune=narratives)
    column_suffix = open_images.name.removeprefix("LocNar ")
    claim_text = f"Pre-training on {catalog.cc12m.name} beats {catalog.cc3m.name} on novel objects"
    return TableSpec(
        name="locnar",
        title="Long captions (Localized Narratives)",
        rows=[from_scratch, cc3m_row, cc12m_row],
        primary_evaluation_set=catalog.locnar_coco_val,
        columns={
            "CIDEr": ColumnSpec("CIDEr"),
            f"CIDEr {column_suffix}": ColumnSpec("CIDEr", evaluation_set=open_images),
            **{metric: ColumnSpec(metric) for metric in _SECONDARY_METRICS},
            **{
                f"{metric} {column_suffix}": ColumnSpec(metric, evaluation_set=open_images)
                for metric in _SECONDARY_METRICS
            },
        },
        claims=[Claim(claim_text, cc12m_row, cc3m_row, f"CIDEr {column_suffix}")],
        finetune=catalog.scale.adapt,
        decoding=catalog.scale.narratives,
        concept_recall_set=open_images,
    )
