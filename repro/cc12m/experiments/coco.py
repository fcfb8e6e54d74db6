"""COCO and nocaps: does longer fine-tuning on COCO hurt generalisation to novel objects?

    nox -s reproduce_table_coco [-- --scale flickr8k --data DIR]

docs/tables.md gives the method and the verdicts, and docs/performance.md the run time.
"""

from cc12m.experiments.datasets.catalog import DataCatalog
from cc12m.experiments.table import Claim, ColumnSpec, RowSpec, TableSpec

# Multiples of the nocaps table's fine-tuning steps. These values are not from the paper.
_STEP_MULTIPLIERS = (1, 4, 16)


def coco(catalog: DataCatalog) -> TableSpec:
    """Define the coco table on the datasets of `catalog`."""
    step_counts = [multiplier * catalog.scale.finetune.steps for multiplier in _STEP_MULTIPLIERS]
    finetuned_rows = [
        RowSpec(
            pretrain=[catalog.cc12m],
            finetune=catalog.coco,
            finetune_steps=steps,
            name_template=f"{{}}, {steps:,} steps",
        )
        for steps in step_counts
    ]
    shortest, longest = finetuned_rows[0], finetuned_rows[-1]
    out_of_domain_ids = catalog.get_domain_image_ids("out-domain")
    nocaps_column = f"CIDEr {catalog.nocaps.name}"
    out_of_domain_column = f"{nocaps_column} out-of-domain"
    return TableSpec(
        name="coco",
        title="Captioning as fine-tuning goes on (COCO and nocaps)",
        rows=[RowSpec(pretrain=[catalog.cc12m]), *finetuned_rows],
        primary_evaluation_set=catalog.coco_val,
        columns={
            "CIDEr": ColumnSpec("CIDEr"),
            nocaps_column: ColumnSpec("CIDEr", evaluation_set=catalog.nocaps),
            out_of_domain_column: ColumnSpec("CIDEr", out_of_domain_ids, catalog.nocaps),
            **{metric: ColumnSpec(metric) for metric in ("Bleu_4", "METEOR", "ROUGE_L")},
        },
        claims=[
            Claim(
                "Short fine-tuning generalises better than long", shortest, longest, nocaps_column
            ),
            Claim(
                "Short fine-tuning keeps more novel concepts than long",
                shortest,
                longest,
                out_of_domain_column,
            ),
        ],
        concept_recall_set=catalog.nocaps,
    )
