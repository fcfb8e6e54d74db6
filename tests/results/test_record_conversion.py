"""A record in a notebook, against the JSON of a file that a released version wrote."""

import json
from pathlib import Path

from cc12m import Record

PATH = Path(__file__).parents[1] / "released/synthetic-v1/record.json"
STORED = json.loads(PATH.read_text())


def test_to_dict_has_the_stored_scores_and_loads_again():
    record = Record.load(PATH)
    content = json.loads(json.dumps(record.to_dict()))
    assert [row["metrics"] for row in content["rows"]] == [row["metrics"] for row in STORED["rows"]]
    assert Record.model_validate(content) == record


def test_to_pandas_has_each_measured_score_with_its_scale():
    expected = [
        {"scale": STORED["scale"], "row": row["name"], "column": column["name"]}
        | row["metrics"][column["name"]]
        for row in STORED["rows"]
        for column in STORED["columns"]
    ]
    assert Record.load(PATH).to_pandas().to_dict("records") == expected


def test_an_estimate_converts_to_its_value():
    estimate = Record.load(PATH).rows[0].metrics["CIDEr"]
    assert float(estimate) == STORED["rows"][0]["metrics"]["CIDEr"]["value"]


def test_repr_and_str_are_short_and_name_the_scale():
    record = Record.load(PATH)
    for text in (repr(record), str(record)):
        assert len(text) < 80
        assert f"{STORED['table']} at scale {STORED['scale']}" in text
