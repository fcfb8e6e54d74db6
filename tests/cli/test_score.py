"""`cc12m score`."""

import json
import re
import subprocess
import sys
import warnings

import pytest
from typer.testing import CliRunner

from cc12m.cli import app
from cc12m.data.formats.caption_files import read_predictions
from cc12m.errors import UserError
from cc12m.evaluation.caption_scoring import loading
from cc12m.metrics import DocumentFrequencies
from cc12m.results import Record

ANIMALS = ["dog", "cat", "horse", "bird", "sheep", "cow", "fox"]
LOCATIONS = ["field", "beach", "road", "barn", "lake", "hill", "park", "yard", "bridge"]
SCENES = dict(enumerate((animal, location) for animal in ANIMALS for location in LOCATIONS))
REFERENCES = {
    image_id: [f"A {animal} stands on the {location}.", f"The {location} has a {animal}"]
    for image_id, (animal, location) in SCENES.items()
}
STRONG_PREDICTIONS = {
    image_id: f"a {animal} stands on a {location}"
    for image_id, (animal, location) in SCENES.items()
}
WEAK_PREDICTIONS = {image_id: f"a {animal} sleeps" for image_id, (animal, _) in SCENES.items()}


def run_score(*arguments):
    """Run `cc12m score --json`, and return the parsed output."""
    command = ["score", *map(str, arguments), "--json"]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def get_values(result):
    return {metric: estimate["value"] for metric, estimate in result["metrics"].items()}


def average_cider(results):
    """Return the mean CIDEr of `results`, weighted by image count."""
    total = sum(get_values(result)["CIDEr"] * result["images"] for result in results)
    return total / sum(result["images"] for result in results)


def select_images(captions, image_ids):
    return {image_id: captions[image_id] for image_id in image_ids}


@pytest.fixture
def save_json(tmp_path):
    """A function that writes a value to a new JSON file, and returns its path."""

    def save(content, name=None):
        path = tmp_path / (name or f"{len(list(tmp_path.iterdir()))}.json")
        path.write_text(json.dumps(content))
        return path

    return save


@pytest.fixture
def references(save_json):
    return save_json(REFERENCES, "references.json")


@pytest.fixture
def predictions(save_json):
    return save_json(STRONG_PREDICTIONS, "my captions.json")


@pytest.fixture
def nocaps_paths(real_data):
    """The nocaps validation references, and ViECap's predictions for them."""
    directory = real_data / "nocaps"
    return directory / "nocaps_val_4500_captions.json", directory / "viecap_predictions.json"


# From ViECap's README (Fei et al., 2023).
@pytest.mark.parametrize(
    ("references_name", "expected"),
    [
        ("coco/coco_karpathy_test_gt.json", {"Bleu_4": 27.2, "METEOR": 24.8, "CIDEr": 92.9}),
        ("flickr30k/test.token", {"Bleu_4": 21.4, "METEOR": 20.1, "CIDEr": 47.9}),
        ("nocaps/nocaps_val_4500_captions.json", {"CIDEr": 66.2}),
    ],
)
def test_published_scores_are_reproduced(real_data, references_name, expected):
    path = real_data / references_name
    actual = get_values(run_score(path, path.with_name("viecap_predictions.json"), "--subset"))
    assert {metric: actual[metric] for metric in expected} == pytest.approx(expected, abs=0.1)


def test_nocaps_domains_under_both_frequency_conventions(nocaps_paths):
    own = run_score(*nocaps_paths, "--domain-frequencies", "own")
    whole = run_score(*nocaps_paths)
    own_ciders = [get_values(domain)["CIDEr"] for domain in own["domains"].values()]
    assert own_ciders == pytest.approx([61.1, 64.3, 65.0], abs=0.1)
    assert sum(domain["images"] for domain in whole["domains"].values()) == 4500
    assert average_cider(whole["domains"].values()) == pytest.approx(get_values(whole)["CIDEr"])
    assert own["signature"] != whole["signature"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scoring_nocaps_takes_under_300_mb(nocaps_paths):
    run_score(*nocaps_paths)  # Builds METEOR's index.
    script = (
        "import atexit; atexit.register(lambda: print(open('/proc/self/status').read())); "
        "import cc12m.__main__"
    )
    command = [sys.executable, "-c", script, "score", *nocaps_paths]
    stdout = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    peak_megabytes = int(re.search(r"VmHWM:\s*(\d+) kB", stdout)[1]) * 1024 / 1e6
    print(f"peak memory: {peak_megabytes:.0f} MB")
    assert peak_megabytes < 300


def test_the_paired_test_separates_two_systems(references, predictions, save_json):
    weak_predictions = save_json(WEAK_PREDICTIONS)
    result = run_score(references, predictions, "--against", weak_predictions)
    weak_result = run_score(references, weak_predictions)
    assert result["against"] == weak_result["metrics"]
    for metric, difference in result["difference"].items():
        expected = get_values(result)[metric] - get_values(weak_result)[metric]
        assert difference["value"] == pytest.approx(expected)
        assert difference["low"] > 0
        assert difference["p"] < 0.01


def test_a_system_does_not_differ_from_itself(references, predictions):
    result = run_score(references, predictions, "--against", predictions)
    assert result["difference"]["CIDEr"] == {"value": 0, "low": 0, "high": 0, "p": 1}


def test_per_image_scores_match_their_ids_in_any_input_order(references, save_json, tmp_path):
    captions = {
        image_id: STRONG_PREDICTIONS[image_id] if image_id % 2 else WEAK_PREDICTIONS[image_id]
        for image_id in reversed(SCENES)
    }
    output_path = tmp_path / "per-image.json"
    result = run_score(references, save_json(captions), "--per-image", output_path)
    rows = json.loads(output_path.read_text())
    assert {int(row["image_id"]): row["caption"] for row in rows} == captions
    ciders = [row["CIDEr"] for row in rows]
    assert max(ciders[::2]) < min(ciders[1::2])
    assert sum(ciders) / len(ciders) == pytest.approx(get_values(result)["CIDEr"])


def test_with_stored_frequencies_subset_scores_average_to_the_full_score(
    references, predictions, save_json, tmp_path
):
    DocumentFrequencies.count(list(REFERENCES.values())).save(tmp_path / "frequencies")
    options = ["--subset", "--frequencies", tmp_path / "frequencies"]
    results = [
        run_score(references, save_json(select_images(STRONG_PREDICTIONS, image_ids)), *options)
        for image_ids in (range(1), range(1, len(SCENES)))
    ]
    assert [result["images"] for result in results] == [1, 62]
    expected = get_values(run_score(references, predictions))["CIDEr"]
    assert average_cider(results) == pytest.approx(expected)
    assert "Scored 1 of 63 reference images." in results[0]["notes"]


@pytest.mark.parametrize(
    "format_id",
    [lambda index: f"{index + 900}.jpg", lambda index: index + 900, lambda index: index],
    ids=["file name", "file stem", "imgid"],
)
def test_the_karpathy_split_that_matches_the_predictions_is_selected(save_json, format_id):
    val_indices = range(40)
    images = [
        {
            "filename": f"{index + 900}.jpg",
            "imgid": index,
            "split": "val" if index in val_indices else "test",
            "sentences": [{"raw": text} for text in texts],
        }
        for index, texts in REFERENCES.items()
    ]
    records = [
        {"image_id": format_id(index), "caption": STRONG_PREDICTIONS[index]}
        for index in val_indices
    ]
    actual = run_score(save_json({"images": images}), save_json(records))
    expected = run_score(
        save_json(select_images(REFERENCES, val_indices)),
        save_json(select_images(STRONG_PREDICTIONS, val_indices)),
    )
    assert get_values(actual) == get_values(expected)


def test_blank_captions_and_unavailable_spice_produce_notes(save_json, monkeypatch):
    monkeypatch.setenv("PATH", "")
    paths = save_json(REFERENCES | {5: ["a dog", ""]}), save_json(STRONG_PREDICTIONS | {3: " "})
    result = run_score(*paths, "--spice", "--metrics", "cider,rouge")
    assert list(result["metrics"]) == ["CIDEr", "ROUGE_L"]
    blank_prediction_note, blank_reference_note, spice_note = result["notes"]
    assert "1 blank" in blank_prediction_note
    assert "image '5'" in blank_reference_note
    assert "needs Java" in spice_note
    with pytest.raises(UserError, match="needs Java"):
        run_score(*paths, "--metrics", "spice")


def test_a_missing_prediction_error_names_the_file_and_the_id(references, save_json):
    incomplete = save_json(select_images(STRONG_PREDICTIONS, range(1, 63)), "incomplete.json")
    with pytest.raises(UserError, match=r"incomplete\.json: .* prediction for image '0'.*--subset"):
        run_score(references, incomplete)


def test_the_paired_test_rejects_different_image_sets(references, predictions, save_json):
    incomplete = save_json(select_images(STRONG_PREDICTIONS, range(1, 63)))
    with pytest.raises(UserError, match="needs the same images"):
        run_score(references, predictions, "--against", incomplete, "--subset")


def test_per_image_output_cannot_overwrite_an_input(references, predictions):
    with pytest.raises(UserError, match="this is an input file"):
        run_score(references, predictions, "--per-image", predictions)


@pytest.mark.parametrize("content", [{"notes": 1}, [], [{"image_id": 1, "caption": "a dog"}]])
def test_per_image_output_replaces_only_per_image_scores(
    references, predictions, save_json, content
):
    path = save_json(content)
    with pytest.raises(UserError, match="not replaced"):
        run_score(references, predictions, "--per-image", path)
    assert json.loads(path.read_text()) == content
    path.unlink()
    for metrics in ("cider", "rouge"):
        run_score(references, predictions, "--per-image", path, "--metrics", metrics)
    assert list(json.loads(path.read_text())[0]) == ["image_id", "caption", "ROUGE_L"]


def test_the_command_prints_a_table_without_importing_torch(references, predictions):
    command = [sys.executable, "-X", "importtime", "-m", "cc12m", "score", references, predictions]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    expected_cider = get_values(run_score(references, predictions))["CIDEr"]
    assert f"{expected_cider:.1f} [" in result.stdout
    assert "Signature: cc12m:" in result.stdout
    assert "torch" not in result.stderr


def test_predictions_copied_from_the_references_produce_a_note(references, save_json):
    copies = {image_id: texts[0] for image_id, texts in REFERENCES.items()}
    assert "63 captions" in run_score(references, save_json(copies))["notes"][0]


def test_a_record_has_the_printed_scores_and_no_absolute_paths(references, predictions, tmp_path):
    options = "--out", tmp_path / "results", "--name", "Mine", "--metrics", "cider"
    result = run_score(references, predictions, *options)
    record = Record.load(result["record"])
    (row,) = record.rows
    assert row.name == "Mine"
    assert row.metrics["CIDEr"].model_dump() == result["metrics"]["CIDEr"]
    assert record.provenance.command == (
        "cc12m score references.json 'my captions.json' --metrics cider --name Mine --out DIR"
    )
    assert str(tmp_path) not in record.model_dump_json()


def test_a_record_of_different_predictions_is_archived(references, save_json, tmp_path):
    out = tmp_path / "results"

    def write_record(captions):
        options = "--metrics", "cider", "--out", out, "--name", "Mine"
        return Record.load(run_score(references, save_json(captions), *options)["record"])

    write_record(STRONG_PREDICTIONS)
    first_record = write_record(STRONG_PREDICTIONS)
    assert not (out / ".earlier").exists()
    # These predictions differ only in case, so their scores are equal.
    write_record({image_id: text.upper() for image_id, text in STRONG_PREDICTIONS.items()})
    (archived_path,) = out.glob(".earlier/*/*.json")
    assert Record.load(archived_path) == first_record
    assert (archived_path.parent / first_record.per_image_scores).is_file()


def test_a_record_never_overwrites_a_user_file(references, predictions, tmp_path):
    arguments = references, predictions, "--metrics", "cider", "--out", tmp_path / "results"
    record = Record.load(run_score(*arguments)["record"])
    scores_path = tmp_path / "results" / record.per_image_scores
    scores_path.write_text("my notes")
    with pytest.raises(UserError, match="did not write this"):
        run_score(*arguments)
    assert scores_path.read_text() == "my notes"


def test_a_record_never_overwrites_the_record_of_another_system(references, predictions, tmp_path):
    def write_record(name):
        options = "--metrics", "cider", "--out", tmp_path / "results", "--name", name
        return run_score(references, predictions, *options)["record"]

    assert write_record("BLIP") == write_record("BLIP")
    with pytest.raises(UserError, match="record of 'BLIP'"):
        write_record("BLIP+")


@pytest.mark.parametrize(
    ("add_artifact", "description"),
    [
        ("<s> {}</s><pad>".format, "special tokens"),
        ("[CLS] {} [SEP]".format, "special tokens"),
        ("{}<|endoftext|>".format, "special tokens"),
        (lambda text: str([{"generated_text": text}]), "the Python repr"),
        (lambda text: str(text.encode()), "the Python repr"),
        (lambda text: f"<think>{len(text)} words?</think> {text}", "reasoning or answer tags"),
        ("USER: Describe it. ASSISTANT: {}".format, "a chat template"),
        ("user\nDescribe it.\nassistant\n{}".format, "a chat template"),
        ("[INST] Describe it. [/INST] {}".format, "a chat template"),
        ("{}<end_of_turn>".format, "a chat template"),
        ("```text\n{}\n```".format, "a Markdown code block"),
        ("startseq {} endseq".format, "sequence markers"),
        (lambda text: text.replace(" ", " \u0120"), "subword markers"),
    ],
)
def test_artifacts_are_an_error_in_most_captions_and_a_note_in_one(
    references, save_json, add_artifact, description
):
    all_affected = {image_id: add_artifact(text) for image_id, text in STRONG_PREDICTIONS.items()}
    with pytest.raises(UserError, match=f"63 captions contain {description}"):
        run_score(references, save_json(all_affected))
    one_affected = STRONG_PREDICTIONS | {0: add_artifact("a dog"), 1: "a <unk>"}
    (note,) = run_score(references, save_json(one_affected))["notes"]
    assert description in note


def wrap_predictions(template):
    return {image_id: template.format(text) for image_id, text in STRONG_PREDICTIONS.items()}


@pytest.mark.parametrize(
    ("template", "wrapper"),
    [
        ("Caption: {}", "Caption:"),
        ("caption en\n{}", "caption en"),
        ("What is in the picture? {}", "What is in the picture?"),
        ("a photo of {}", "a photo of"),
        ("Describe a dog. {}", "Describe a dog."),
        ("**{}**", "**"),
        ("{}[END]", "[END]"),
        ("{}. Let me know if you need more.", "Let me know if you need more."),
    ],
)
def test_a_wrapper_that_no_reference_has_is_rejected(references, save_json, template, wrapper):
    wrapped = wrap_predictions(template) | {0: "a dog"}
    with pytest.raises(UserError, match=re.escape(f"start or end with {wrapper!r}")):
        run_score(references, save_json(wrapped))


def test_varying_preambles_are_rejected(references, save_json):
    preambles = ["Sure! Here is a caption: ", "Here's a short description: "]
    captions = {key: preambles[key % 2] + text for key, text in STRONG_PREDICTIONS.items()}
    with pytest.raises(UserError, match="an assistant's preamble"):
        run_score(references, save_json(captions))


def test_allow_artifacts_scores_wrapped_captions_with_a_note(references, save_json):
    wrapped = save_json(wrap_predictions("Caption: {}"))
    (note,) = run_score(references, wrapped, "--allow-artifacts", "--metrics", "cider")["notes"]
    assert "'Caption:'" in note


@pytest.mark.parametrize(
    "captions",
    [
        wrap_predictions('"{}."\n'),
        wrap_predictions("a photo of {}"),
        dict.fromkeys(SCENES, "someone is riding a wave"),
    ],
    ids=["punctuation", "prefix in a reference", "constant caption"],
)
def test_ordinary_repetition_is_not_a_wrapper(save_json, captions):
    references = save_json(REFERENCES | {0: ["A photo of a dog."]})
    assert run_score(references, save_json(captions), "--metrics", "cider")["notes"] == []


def join_references(separator):
    return {image_id: separator.join(2 * texts) for image_id, texts in REFERENCES.items()}


def test_references_joined_with_pipes_are_rejected(predictions, save_json):
    with pytest.raises(UserError, match="references appear to be joined"):
        run_score(save_json(join_references(" | ")), predictions)


def test_references_joined_with_newlines_produce_a_note(predictions, save_json):
    assert "several lines" in run_score(save_json(join_references("\n")), predictions)["notes"][0]


def test_references_with_pipes_are_accepted_if_predictions_are_similarly_long(save_json):
    long_predictions = {image_id: 4 * text for image_id, text in STRONG_PREDICTIONS.items()}
    assert run_score(save_json(join_references(" | ")), save_json(long_predictions))["images"] == 63


def test_swapped_arguments_are_detected(predictions, save_json):
    reference_records = [
        {"image_id": image_id, "caption": text}
        for image_id, texts in REFERENCES.items()
        for text in 2 * texts
    ]
    with pytest.raises(UserError, match="Pass the references first"):
        run_score(predictions, save_json(reference_records))


def test_repeated_metrics_options_are_combined(references, predictions):
    result = run_score(references, predictions, "--metrics", "CIDEr-D", "--metrics", "rouge")
    assert set(result["metrics"]) == {"CIDEr", "ROUGE_L"}


def test_a_repeated_against_option_is_rejected(references, predictions, save_json):
    options = "--against", save_json(WEAK_PREDICTIONS), "--against", predictions
    with pytest.raises(UserError, match="takes one system"):
        run_score(references, predictions, *options)


def test_chinese_captions_need_the_character_tokenizer(save_json):
    paths = (
        save_json({"0": ["小狗在海边奔跑。"], "1": ["小猫在桥上休息。"]}),
        save_json({"0": "小狗正在海边奔跑。", "1": "小猫正在桥上休息。"}),
    )
    with pytest.raises(UserError, match="--tokenizer char"):
        run_score(*paths)
    result = run_score(*paths, "--tokenizer", "char", "--metrics", "bleu")
    assert get_values(result)["Bleu_1"] == pytest.approx(100 * 8 / 9)
    assert "|tok:char|" in result["signature"]


@pytest.fixture
def expected_values(references, predictions):
    return get_values(run_score(references, predictions))


@pytest.mark.parametrize("id_name", ["image_id", None])
@pytest.mark.parametrize(
    ("reference_name", "prediction_name"), [("references", "prediction"), ("refs", "hyp")]
)
def test_one_file_may_hold_references_and_predictions(
    save_json, expected_values, id_name, reference_name, prediction_name
):
    rows = []
    for image_id, texts in REFERENCES.items():
        row = {reference_name: texts, prediction_name: STRONG_PREDICTIONS[image_id]}
        if id_name:
            row[id_name] = image_id
        rows.append(row)
    path = save_json(rows)
    result = run_score(path)
    assert get_values(result) == expected_values
    assert result["columns"]["predictions"]["caption"] == prediction_name
    assert any("row numbers" in note for note in result["notes"]) == (id_name is None)
    assert run_score(path, path) == result


def test_one_file_may_repeat_each_prediction_for_its_references(tmp_path, expected_values):
    lines = [
        f"{image_id}\t{text}\t{STRONG_PREDICTIONS[image_id]}"
        for image_id, texts in REFERENCES.items()
        for text in texts
    ]
    path = tmp_path / "both.tsv"
    path.write_text("\n".join(["image_id\tground_truth\tprediction", *lines]))
    assert get_values(run_score(path)) == expected_values


def test_predictions_are_never_scored_against_themselves(predictions, save_json):
    rows = [{"image_id": key, "caption": text} for key, text in STRONG_PREDICTIONS.items()]
    for path in predictions, save_json(rows):
        with pytest.raises(UserError, match="would be the same captions"):
            run_score(path)


def test_named_columns_are_read_and_recorded(save_json, expected_values, tmp_path):
    rows = [
        {"clip": key, "truth": texts, "new": STRONG_PREDICTIONS[key], "old": WEAK_PREDICTIONS[key]}
        for key, texts in REFERENCES.items()
    ]
    path = save_json(rows, "all.json")
    options = "--id-column clip --caption-column references=truth --caption-column predictions=new"
    against_options = "--against", path, "--caption-column", "against=old"
    result = run_score(path, *options.split(), *against_options, "--out", tmp_path / "results")
    assert get_values(result) == expected_values
    assert result["difference"]["CIDEr"]["low"] > 0
    provenance = Record.load(result["record"]).provenance
    assert provenance.command == f"cc12m score all.json {options} --out DIR"
    assert provenance.settings["columns"] == {
        "references": {"id": "clip", "caption": "truth"},
        "predictions": {"id": "clip", "caption": "new"},
    }
    report = CliRunner().invoke(app, ["score", str(path), *options.split()]).stdout
    assert "Columns of predictions: id 'clip', caption 'new'." in report


def test_a_column_that_no_input_has_is_rejected(references, predictions):
    with pytest.raises(UserError, match="No input has the column 'typo'"):
        run_score(references, predictions, "--caption-column", "typo")


def test_the_id_column_that_matches_the_predictions_is_selected(save_json, expected_values):
    rows = [
        {"img_id": key, "filename": f"{key + 900}.jpg", "raw": texts}
        for key, texts in REFERENCES.items()
    ]
    by_file_name = {f"{key + 900}.jpg": text for key, text in STRONG_PREDICTIONS.items()}
    for captions in by_file_name, STRONG_PREDICTIONS:
        result = run_score(save_json(rows), save_json(captions))
        assert (get_values(result), result["notes"]) == (expected_values, [])


def test_predictions_are_matched_by_file_name_if_their_ids_match_nothing(
    references, save_json, expected_values
):
    rows = [
        {"img_id": key + 900, "filename": f"{key}.jpg", "caption": text}
        for key, text in STRONG_PREDICTIONS.items()
    ]
    result = run_score(references, save_json(rows))
    assert get_values(result) == expected_values
    assert result["columns"]["predictions"]["id"] == "filename"


def test_flagged_references_and_their_images_are_dropped_and_counted(save_json, expected_values):
    annotations = [
        {"image_id": image_id, "caption": text, "is_precanned": False, "is_rejected": False}
        for image_id, texts in REFERENCES.items()
        for text in texts
    ]
    annotations += [
        {"image_id": 0, "caption": "Too blurry.", "is_precanned": True, "is_rejected": False},
        {"image_id": 99, "caption": "spam", "is_precanned": False, "is_rejected": True},
    ]
    images = [{"id": key, "file_name": f"photo_{key}.jpg"} for key in [*REFERENCES, 99]]
    captions = {f"photo_{key}.jpg": text for key, text in STRONG_PREDICTIONS.items()}
    result = run_score(
        save_json({"images": images, "annotations": annotations}),
        save_json(captions | {"photo_99.jpg": "a dog"}),
    )
    assert get_values(result) == expected_values
    (note,) = result["notes"]
    assert re.search("Dropped 2 references .* 1 images", note)


def test_an_unrelated_warning_is_not_a_note(references, predictions, monkeypatch):
    def read_with_warning(*arguments, **options):
        warnings.warn("a library's warning", FutureWarning, stacklevel=1)
        return read_predictions(*arguments, **options)

    monkeypatch.setattr(loading, "read_predictions", read_with_warning)
    with pytest.warns(FutureWarning):
        assert run_score(references, predictions, "--metrics", "cider")["notes"] == []
