"""The file for the nocaps test server."""

import json
from dataclasses import replace

import pytest

from cc12m.experiments.nocaps import nocaps
from cc12m.experiments.table import RowSpec

pytestmark = pytest.mark.filterwarnings("ignore:CIDEr weighs")


def test_skipped_image_has_an_empty_caption_and_is_counted(
    run_table, full_data_directory, output_directory
):
    def build_single_row_table(catalog):
        return replace(nocaps(catalog), rows=[RowSpec([catalog.cc3m])], claims=[])

    (full_data_directory / "nocaps/test/91.jpg").unlink()
    record = run_table(build_single_row_table)
    submission = json.loads((output_directory / record.rows[0].submission).read_text())
    assert [entry["image_id"] for entry in submission] == [4500, 4501, 4502, 4503]
    assert submission[1]["caption"] == ""
    assert "Empty captions in each submission file: 1." in record.caveat
