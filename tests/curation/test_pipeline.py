"""End-to-end runs of `curate` without models: input formats, output files and the funnel."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cc12m.curation.pipeline import curate
from cc12m.curation.preset import Preset
from cc12m.curation.rules.text import NounFilter
from cc12m.data.column_names import ColumnNames
from cc12m.data.corpus import open_corpus
from cc12m.data.proxies.pool import build_pool
from cc12m.errors import DataError, UserError
from fixtures.alt_text import read_kept, read_outcomes, read_rejected
from fixtures.sample_files import encode_image, make_image, make_jpeg, write_tar

MODEL_RULES = ["unsafe_image", "agreement", "person_names", "hypernyms"]
CC12M_PRESET = Preset.load("cc12m").without(MODEL_RULES)
CC3M_PRESET = Preset.load("cc3m").without(MODEL_RULES)
CAPTIONS = ["A dog on a beach", '"Fetch" says the man, twice', "", "dogs on beaches"]
EXPECTED_OUTCOMES = [
    ("kept", CAPTIONS[0]),
    ("kept", CAPTIONS[1]),
    ("rejected", "length"),
    ("rejected", "determiner"),
]
PAIRS = [(f"http://example.com/{row}.jpg", caption) for row, caption in enumerate(CAPTIONS)]


def format_lines(template, header=""):
    return header + "".join(template.format(*pair) + "\n" for pair in PAIRS)


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def get_rule_counts(funnel, rule):
    return next(counts for counts in funnel.stages if counts.rule == rule)


@pytest.fixture
def csv_path(tmp_path):
    return write_csv(tmp_path / "in.csv", [("url", "caption"), *PAIRS])


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cc12m.tsv", format_lines("{0}\t{1}")),
        ("cc3m.tsv", format_lines("{1}\t{0}")),
        ("header.tsv", format_lines("{1}\t{0}", "Caption\tURL\n")),
        (
            "pairs.jsonl",
            "".join(json.dumps({"URL": url, "TEXT": text}) + "\n" for url, text in PAIRS),
        ),
    ],
)
def test_every_input_format_gives_the_same_result(name, text, tmp_path, output_directory):
    (tmp_path / name).write_text(text)
    curate(tmp_path / name, output_directory, CC12M_PRESET)
    assert read_outcomes(output_directory) == list(enumerate(EXPECTED_OUTCOMES))
    assert [pair["url"] for pair in read_kept(output_directory)] == [url for url, _ in PAIRS[:2]]
    assert (tmp_path / name).read_text() == text


def test_tabs_and_line_breaks_in_a_caption_become_spaces(tmp_path, output_directory):
    rows = [("url", "caption"), (PAIRS[0][0], "A dog\ton a\r\nbeach"), PAIRS[1]]
    curate(write_csv(tmp_path / "in.csv", rows), output_directory, CC12M_PRESET)
    assert read_outcomes(output_directory) == list(enumerate(EXPECTED_OUTCOMES[:2]))


def test_unreadable_row_is_counted_and_reported_with_its_line(tmp_path, output_directory, capsys):
    (tmp_path / "in.tsv").write_text(
        format_lines("{0}\t{1}") + "A cat on a mat\thttp://example.com/9.jpg"
    )
    funnel = curate(tmp_path / "in.tsv", output_directory, CC12M_PRESET, rejects=tmp_path / "a.csv")
    assert (funnel.pairs, funnel.kept, funnel.rejected, funnel.unreadable) == (5, 2, 2, 1)
    last = read_rejected(output_directory)[-1]
    assert (last["place"], last["reason"]) == ("line 5", "unreadable")
    assert "swapped" in read_rejected(tmp_path, "a.csv")[-1]["problem"]
    assert "in.tsv, line 5: the URL and the caption are swapped" in capsys.readouterr().err


def test_rule_is_not_applied_if_the_input_lacks_its_data(csv_path, output_directory):
    funnel = curate(csv_path, output_directory, Preset.load("cc12m").without(["person_names"]))
    for rule in ("image_size", "aspect_ratio", "unsafe_image", "agreement", "person_names"):
        assert (
            get_rule_counts(funnel, rule).not_applied == get_rule_counts(funnel, rule).reached > 0
        )
    assert get_rule_counts(funnel, "image_format").not_applied == 0
    assert (output_directory / "funnel.md").read_text().count("not applied") == 5
    assert json.loads((output_directory / "funnel.json").read_text())["overridden"] == {
        "person_names.enabled": False
    }


def test_funnel_chart_bars_are_proportional_to_the_counts(csv_path, output_directory):
    curate(csv_path, output_directory, CC12M_PRESET)
    chart = ElementTree.parse(output_directory / "funnel.svg").getroot()
    label_index = [element.text for element in chart].index("determiner")
    *bars, count_label = chart[label_index + 1 : label_index + 5]
    passed, not_applied, rejected = (float(bar.get("width")) for bar in bars)
    assert (passed / rejected, not_applied, count_label.text) == (2, 0, "2 left")


def test_spreadsheet_formulas_are_escaped_in_the_rejects_file(tmp_path, output_directory):
    captions = ["=1+1", "+1 dog", "-2", "@home", "dog=cat"]
    rows = [("url", "caption"), *((PAIRS[0][0], caption) for caption in captions)]
    table = write_csv(tmp_path / "in.csv", rows)
    funnel = curate(table, output_directory, CC12M_PRESET, rejects=tmp_path / "rejects.csv")
    assert [row["caption"] for row in read_rejected(tmp_path, "rejects.csv")] == [
        "'=1+1",
        "'+1 dog",
        "'-2",
        "'@home",
        "dog=cat",
    ]
    assert (funnel.kept, read_kept(output_directory)) == (0, [])


def test_the_output_has_no_text_of_rejected_pairs(tmp_path, output_directory):
    members = {"Ada_Lovelace.jpg": make_jpeg(0), "Ada_Lovelace.txt": "Lovelace"}
    members |= {"007.jpg": make_jpeg(0), "007.txt": "Lovelace"}
    members["007.json"] = json.dumps({"url": "https://example.com/Lovelace.jpg"})
    curate(write_tar(tmp_path / "in/0.tar", members), output_directory, CC12M_PRESET)
    assert [row["place"] for row in read_rejected(output_directory)] == ["sample 007", ""]
    for path in filter(Path.is_file, output_directory.rglob("*")):
        assert b"Lovelace" not in path.read_bytes(), path


@pytest.mark.parametrize("option", ["rejects", "rewrites"])
@pytest.mark.parametrize(
    ("name", "message"), [("out/log.csv", "outside --out"), ("in.csv", "this file exists")]
)
def test_an_unsafe_log_path_is_an_error(csv_path, output_directory, option, name, message):
    with pytest.raises(DataError, match=f"{message}.*--{option}"):
        curate(csv_path, output_directory, CC12M_PRESET, **{option: csv_path.parent / name})
    assert not output_directory.exists()


def test_the_two_logs_need_different_paths(csv_path, tmp_path, output_directory):
    log_path = tmp_path / "log.csv"
    with pytest.raises(DataError, match="--rejects names this file too"):
        curate(csv_path, output_directory, CC12M_PRESET, rejects=log_path, rewrites=log_path)


def test_the_logs_have_each_rewrite_and_name_the_rejected_word(tmp_path, output_directory):
    first_captions = ["A zxqvy and a qzwxk on a beach", "A <b>dog</b> on a beach"]
    second_captions = ["dogs", "The shitty dog on a mat", "=A cat on a mat", "A cat on a Vvqzx"]
    inputs = [
        write_csv(tmp_path / name, [("url", "caption"), *((PAIRS[0][0], c) for c in captions)])
        for name, captions in (("a.csv", first_captions), ("b.csv", second_captions))
    ]
    logs = {name: tmp_path / f"{name}.csv" for name in ("rejects", "rewrites")}
    curate(inputs, output_directory, CC3M_PRESET, **logs)
    rewrites = read_rejected(tmp_path, "rewrites.csv")
    assert [[row[key] for key in ("row", "rule", "before", "after")] for row in rewrites] == [
        ["1", "markup", "A <b>dog</b> on a beach", "A dog on a beach"],
        ["1", "lower_case", "A dog on a beach", "a dog on a beach"],
        ["4", "lower_case", "'=A cat on a mat", "'=a cat on a mat"],
    ]
    assert [(row["reason"], row["problem"]) for row in read_rejected(tmp_path, "rejects.csv")] == [
        ("rare_word", "zxqvy"),
        ("length", ""),
        ("profanity", "shitty"),
        ("rare_word", "vvqzx"),
    ]
    assert "zxqvy" not in (output_directory / "rejected.csv").read_text()


def test_a_hidden_directory_of_the_user_is_not_deleted(csv_path, output_directory):
    notes_path = output_directory / ".unfinished/notes.txt"
    notes_path.parent.mkdir(parents=True)
    notes_path.write_text("notes")
    with pytest.raises(DataError, match="not empty"):
        curate(csv_path, output_directory, CC12M_PRESET)
    assert notes_path.read_text() == "notes"


def test_the_named_caption_column_is_curated_and_recorded(tmp_path, output_directory):
    rows = [("url", "alt_text", "vlm_caption"), (PAIRS[0][0], "dog", CAPTIONS[0])]
    table = write_csv(tmp_path / "in.csv", rows)
    funnel = curate(
        table, output_directory, CC12M_PRESET, columns=ColumnNames(caption_column="vlm_caption")
    )
    assert read_outcomes(output_directory) == [(0, EXPECTED_OUTCOMES[0])]
    assert [source["caption"] for source in funnel.sources] == ["vlm_caption"]
    assert "vlm_caption" in (output_directory / "funnel.md").read_text().replace("\\", "")


def test_only_carried_extra_columns_are_copied(tmp_path):
    pq.write_table(
        pa.table({"caption": CAPTIONS, "raw": CAPTIONS, "score": [1, 2, 3, 4]}),
        tmp_path / "in.parquet",
    )
    curate(tmp_path / "in.parquet", tmp_path / "a", CC12M_PRESET, carry=["score"])
    assert read_kept(tmp_path / "a")[1] == {"caption": CAPTIONS[1], "row": 1, "score": 2}


def test_unknown_carried_column_error_lists_the_available_columns(tmp_path, output_directory):
    pq.write_table(
        pa.table({"caption": ["x"], "raw": ["x"], "score": [1]}), tmp_path / "in.parquet"
    )
    with pytest.raises(DataError, match="raw, score"):
        curate(tmp_path / "in.parquet", output_directory, CC12M_PRESET, carry=["scor"])


def test_images_are_filtered_by_original_size_and_copied_unchanged(tmp_path, output_directory):
    large = encode_image(make_image(0, (401, 401)))
    images = [
        make_jpeg(0),
        large,
        make_jpeg(0),
        encode_image(make_image(0, (500, 500)), "PNG"),
        large[:-900],
        None,
    ]
    members = {f"{index}.txt": CAPTIONS[0] for index in range(6)}
    members |= {f"{index}.jpg": image for index, image in enumerate(images) if image}
    members["0.json"] = json.dumps({"width": 48, "original_width": 800, "original_height": 600})
    curate(
        write_tar(tmp_path / "in/0.tar", dict(sorted(members.items()))),
        output_directory,
        CC12M_PRESET,
    )
    reasons = ["image_size", "image_format", "unreadable", "unreadable"]
    assert [outcome for _, outcome in read_outcomes(output_directory)] == [
        EXPECTED_OUTCOMES[0]
    ] * 2 + [("rejected", reason) for reason in reasons]
    assert [sample.image for sample in open_corpus(output_directory)] == images[:2]
    second_run = curate(output_directory / "kept", tmp_path / "second_run", CC12M_PRESET)
    assert (second_run.pairs, second_run.kept) == (2, 2)


def test_jpeg_above_pillows_pixel_limit_is_read(tmp_path, output_directory, monkeypatch):
    members = {"0.jpg": encode_image(make_image(0, (401, 401))), "0.txt": CAPTIONS[0]}
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 10_000)
    curate(write_tar(tmp_path / "in/0.tar", members), output_directory, CC12M_PRESET)
    assert read_kept(output_directory)[0]["original_width"] == 401


def test_unexpected_error_while_reading_an_image_names_the_sample(
    tmp_path, output_directory, monkeypatch
):
    def raise_type_error(*_):
        raise TypeError("decoder failure")

    monkeypatch.setattr("cc12m.curation.execution.sharding.open_image", raise_type_error)
    shard = write_tar(tmp_path / "in/0.tar", {"7.jpg": make_jpeg(0), "7.txt": CAPTIONS[0]})
    with pytest.raises(UserError, match=r"0\.tar, sample 7.*decoder failure"):
        curate(shard, output_directory, CC12M_PRESET)


def test_corrupt_shard_stops_the_run_and_leaves_no_output(tmp_path, output_directory):
    shard = write_tar(tmp_path / "in/0.tar", {"0.jpg": make_jpeg(0), "0.txt": CAPTIONS[0]})
    shard.write_bytes(shard.read_bytes()[:900])
    with pytest.raises(DataError, match=r"0\.tar, byte"):
        curate(shard.parent, output_directory, CC12M_PRESET)
    assert not output_directory.exists()


def test_mixing_inputs_with_and_without_images_is_an_error(csv_path, tmp_path, output_directory):
    shard = write_tar(tmp_path / "0.tar", {"0.jpg": make_jpeg(0), "0.txt": CAPTIONS[0]})
    with pytest.raises(DataError, match="separate runs"):
        curate([csv_path, shard], output_directory, CC12M_PRESET)


def test_output_never_overwrites_or_modifies_existing_paths(csv_path, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/0.jpg").write_bytes(make_jpeg(0))
    (tmp_path / "photos/0.txt").write_text(CAPTIONS[0])
    write_tar(tmp_path / "crawl/0.tar", {"0.jpg": make_jpeg(0), "0.txt": CAPTIONS[0]})
    original_paths = sorted(tmp_path.rglob("*"))
    for source, target, message in [
        (tmp_path / "crawl", tmp_path / "crawl/corpus", "inside the input"),
        (csv_path, csv_path, "is a file"),
        (csv_path, tmp_path, "not empty"),
        (tmp_path / "photos", tmp_path / "photos/out", "inside the input"),
    ]:
        with pytest.raises(DataError, match=message):
            curate(source, target, CC12M_PRESET)
    assert sorted(tmp_path.rglob("*")) == original_paths


def test_interrupted_run_leaves_the_output_directory_empty(csv_path, output_directory, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    output_directory.mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(NounFilter, "apply", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            curate(csv_path, output_directory, CC12M_PRESET)
    assert list(output_directory.iterdir()) == []
    assert curate(csv_path, output_directory, CC12M_PRESET).kept == 2


def test_concepts_are_counted_over_all_files_from_min_pairs(tmp_path):
    captions = ["A dog on a beach", "A cat on a beach"], ["Some dogs near the beach"]
    files = [
        write_csv(tmp_path / f"{index}.csv", [[cell] for cell in ["caption", *cells]])
        for index, cells in enumerate(captions)
    ]
    funnel = curate(files, tmp_path / "a", CC3M_PRESET)
    assert (funnel.kept, get_rule_counts(funnel, "concept_count").not_applied) == (3, 3)
    rule = CC3M_PRESET.concept_count.model_copy(update={"over": 1, "min_pairs": 3})
    curate(files, tmp_path / "b", CC3M_PRESET.model_copy(update={"concept_count": rule}))
    assert [pair["row"] for pair in read_kept(tmp_path / "b")] == [0, 2]
    assert read_rejected(tmp_path / "b")[0]["row"] == "1"
    file_names = sorted(file.name for file in (tmp_path / "b").glob("[!.]*"))
    assert file_names == ["funnel.json", "funnel.md", "funnel.svg", "kept.parquet", "rejected.csv"]


def test_strict_preset_keeps_a_smaller_cleaner_part_of_the_demo_pool(tmp_path):
    build_pool(tmp_path / "pool", 300)
    corpora = []
    for preset in (CC3M_PRESET, CC12M_PRESET):
        funnel = curate(tmp_path / "pool", tmp_path / preset.name, preset)
        assert funnel.kept + funnel.rejected == len(read_outcomes(tmp_path / preset.name)) == 300
        corpora.append([sample.captions[0] for sample in open_corpus(tmp_path / preset.name)])
        assert len(corpora[-1]) == funnel.kept
    strict, relaxed = corpora
    assert len(relaxed) > 2 * len(strict) > 60
    assert "stock photo" in " ".join(relaxed).lower()
    assert "stock photo" not in " ".join(strict)


def test_real_cc12m_rows_pass_the_cc12m_preset(real_data, tmp_path):
    names = ("cc12m-train-0000.tar", "c12m_10samples.tsv")
    funnels = [curate(real_data / "cc12m" / name, tmp_path / name, CC12M_PRESET) for name in names]
    assert sum(funnel.pairs for funnel in funnels) == 41
    assert sum(funnel.kept for funnel in funnels) >= 38
