"""Novel-object captioning: does a larger, noisier corpus help on unseen concepts?

    nox -s reproduce_table_nocaps [-- --scale flickr8k --data DIR]

docs/tables.md gives the method and the verdicts, and docs/performance.md the run time.
"""

from cc12m.experiments.datasets.catalog import DataCatalog
from cc12m.experiments.table import Claim, ColumnSpec, RowSpec, TableSpec, build_controls
from cc12m.metrics import METRICS

_OVERALL_COLUMN = "CIDEr"
_OUT_OF_DOMAIN_COLUMN = "CIDEr out-of-domain"


def nocaps(catalog: DataCatalog) -> TableSpec:
    """Define the nocaps table on the datasets of `catalog`."""
    columns = {
        "CIDEr in-domain": ColumnSpec("CIDEr", catalog.get_domain_image_ids("in-domain")),
        "CIDEr near-domain": ColumnSpec("CIDEr", catalog.get_domain_image_ids("near-domain")),
        _OUT_OF_DOMAIN_COLUMN: ColumnSpec("CIDEr", catalog.get_domain_image_ids("out-domain")),
        **{metric: ColumnSpec(metric) for metric in (_OVERALL_COLUMN, *METRICS)},
    }
    from_scratch = RowSpec(finetune=catalog.coco)
    pretrained_only_rows = [RowSpec(pretrain=[catalog.cc3m]), RowSpec(pretrain=[catalog.cc12m])]
    cc3m_row = RowSpec(pretrain=[catalog.cc3m], finetune=catalog.coco)
    cc12m_row = RowSpec(pretrain=[catalog.cc12m], finetune=catalog.coco)
    union_row = RowSpec(pretrain=[catalog.cc3m, catalog.cc12m], finetune=catalog.coco)
    cc3m_name, cc12m_name = catalog.cc3m.name, catalog.cc12m.name
    claims = [
        Claim(f"Pre-training on {cc3m_name} helps", cc3m_row, from_scratch, _OVERALL_COLUMN),
        Claim(f"Pre-training on {cc12m_name} helps", cc12m_row, from_scratch, _OVERALL_COLUMN),
        Claim(
            f"Pre-training on {cc12m_name} beats {cc3m_name}", cc12m_row, cc3m_row, _OVERALL_COLUMN
        ),
        Claim(
            f"Pre-training on {cc12m_name} beats {cc3m_name} on novel concepts",
            cc12m_row,
            cc3m_row,
            _OUT_OF_DOMAIN_COLUMN,
        ),
        Claim(f"Pre-training on both beats {cc12m_name}", union_row, cc12m_row, _OVERALL_COLUMN),
    ]
    controls = build_controls(cc12m_row, from_scratch, _OUT_OF_DOMAIN_COLUMN)
    return TableSpec(
        name="nocaps",
        title="Novel-object captioning (nocaps)",
        rows=[from_scratch, *pretrained_only_rows, cc3m_row, cc12m_row, union_row],
        primary_evaluation_set=catalog.nocaps,
        columns=columns,
        claims=claims,
        controls=controls if catalog.is_synthetic else [],
        concept_recall_set=catalog.nocaps,
        submission_set=catalog.nocaps_test,
    )
