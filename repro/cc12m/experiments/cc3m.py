"""The CC3M benchmark: does pre-training on CC12M help, although the caption styles differ?

    nox -s reproduce_table_cc3m [-- --scale flickr8k --data DIR]

docs/tables.md gives the method and the verdicts, and docs/performance.md the run time.
"""

from cc12m.experiments.datasets.catalog import DataCatalog
from cc12m.experiments.table import Claim, ColumnSpec, RowSpec, TableSpec


def cc3m(catalog: DataCatalog) -> TableSpec:
    """Define the cc3m table on the datasets of `catalog`."""
    cc3m_name, cc12m_name = catalog.cc3m.name, catalog.cc12m.name
    from_scratch = RowSpec(finetune=catalog.cc3m, name_template=f"{cc3m_name} alone")
    pretrained = RowSpec(
        pretrain=[catalog.cc12m], finetune=catalog.cc3m, name_template=f"{{}}, then {cc3m_name}"
    )
    claim_text = f"Pre-training on {cc12m_name} helps on {cc3m_name}"
    return TableSpec(
        name="cc3m",
        title="Captioning with one reference (CC3M dev)",
        rows=[from_scratch, pretrained],
        primary_evaluation_set=catalog.cc3m_dev,
        columns={metric: ColumnSpec(metric) for metric in ("CIDEr", "Bleu_4", "METEOR", "ROUGE_L")},
        claims=[Claim(claim_text, pretrained, from_scratch, "CIDEr")],
        finetune=catalog.scale.adapt,
        concept_recall_set=catalog.cc3m_dev,
    )
