"""Run the `nocaps` table at the `demo` scale, with nothing that has to be downloaded.

python -m gpu_report.jobs.table WORK_DIRECTORY
"""

import sys
from dataclasses import replace
from pathlib import Path

from baselines.kernel_timing import USE_INTERPRETER
from cc12m.experiments.datasets.catalog import DataCatalog
from cc12m.experiments.nocaps import nocaps
from cc12m.experiments.run import reproduce
from cc12m.experiments.scales import DEMO, configured
from cc12m.experiments.table import TableSpec
from cc12m.workers import Workers
from fixtures.random_backbone import save_random_backbone
from gpu_report.events import dump_stack_on_timeout, emit_event

_TINY_SETTINGS_PATH = Path(__file__).with_name("tiny_table.toml")


def main(work_directory: Path) -> None:
    """Emit the "table" event, with each row's CIDEr."""
    backbone_directory = work_directory / "backbone"
    # As wide as dinov2-small, or tiny without a GPU.
    width, layer_count = (64, 2) if USE_INTERPRETER else (384, 4)
    save_random_backbone(backbone_directory, width, layer_count)
    scale = configured(DEMO, _TINY_SETTINGS_PATH) if USE_INTERPRETER else DEMO
    image_input = replace(scale.image_input, backbone=str(backbone_directory))
    record = reproduce(
        _define_table,
        scale.model_copy(update={"image_input": image_input}),
        out=work_directory / "out",
        workers=Workers(1),  # Other parts run at the same time.
    )
    payload = {
        "title": record.title,
        "device": record.provenance.device,
        "precision": record.provenance.precision,
        "backend": record.provenance.attention_backend,
        "cider": {row.name: row.metrics["CIDEr"].value for row in record.rows},
    }
    emit_event("table", payload)


def _define_table(data: DataCatalog) -> TableSpec:
    """Return the `nocaps` table without METEOR, whose data files may not be installed."""
    table = nocaps(data)
    columns = {name: column for name, column in table.columns.items() if column.metric != "METEOR"}
    return replace(table, columns=columns)


if __name__ == "__main__":
    dump_stack_on_timeout()
    main(Path(sys.argv[1]))
