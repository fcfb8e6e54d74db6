"""The rows and comparisons that `--corpus` adds to a table."""

from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from cc12m.cache import Cache
from cc12m.data.column_names import ColumnNames
from cc12m.errors import UserError
from cc12m.experiments.nocaps import nocaps
from cc12m.experiments.run import reproduce
from fixtures.paper_datasets import count_stages, get_dataset_usage, write_nocaps_table_datasets
from fixtures.sample_files import make_shard_members, write_photos, write_tar

pytestmark = pytest.mark.filterwarnings("ignore:CIDEr weighs")

# Contains metacharacters of Markdown, HTML, Matplotlib's mathtext and str.format.
MARKUP_NAME = "_<b>$x$|{0}"


@pytest.fixture(scope="module")
def experiment(scale, tmp_path_factory):
    """The nocaps table, run first without and then with two user corpora, on one cache."""
    root = tmp_path_factory.mktemp("user_corpora")
    data_directory = write_nocaps_table_datasets(root / "data")
    # Image 3 is a nocaps image. Image 110 has a caption but no file.
    write_photos(root / "mine", {f"{seed}.jpg": seed for seed in [*range(100, 110), 3]})
    csv_rows = "".join(f"{seed}.jpg;Thing {seed % 7}\n" for seed in [*range(100, 111), 3])
    (root / "mine/captions.csv").write_text("File;Caption\n" + csv_rows)
    write_tar(root / "other.tar", make_shard_members(range(120, 130)))

    def run_nocaps(corpora):
        cache = Cache(root / "cache")
        record = reproduce(
            nocaps, scale, data=data_directory, out=root / "out", cache=cache, corpora=corpora
        )
        return record, count_stages(cache.root)

    base_record, base_stage_counts = run_nocaps({})
    record, stage_counts = run_nocaps({MARKUP_NAME: root / "mine", "other": root / "other.tar"})
    return SimpleNamespace(
        base_record=base_record,
        base_stage_counts=base_stage_counts,
        record=record,
        stage_counts=stage_counts,
        output_directory=root / "out",
    )


def test_existing_rows_and_claims_are_unchanged(experiment):
    assert experiment.record.rows[:6] == experiment.base_record.rows
    assert experiment.record.claims == experiment.base_record.claims


def test_only_the_new_rows_are_trained(experiment):
    assert experiment.stage_counts["models"] == experiment.base_stage_counts["models"] + 4
    assert experiment.stage_counts["vocabulary"] == 1


def test_duplicate_and_missing_images_are_counted(experiment):
    usage = get_dataset_usage(experiment.record, MARKUP_NAME)
    assert (usage.images, usage.near_duplicates, usage.skipped) == (11, 1, {"missing image": 1})


def test_new_row_is_compared_with_every_previous_row_with_the_same_finetuning(experiment):
    record = experiment.record
    compared_names = {
        comparison.worse
        for comparison in record.comparisons
        if comparison.better == "other, fine-tuned"
    }
    assert compared_names == {row.name for row in record.rows[:8] if "not fine" not in row.name}


def test_comparison_with_no_pretraining_comes_first(experiment):
    assert experiment.record.comparisons[0].worse == "no pre-training"


def test_comparison_is_the_difference_of_its_rows_scores(experiment):
    metrics = {row.name: row.metrics for row in experiment.record.rows}
    assert experiment.record.comparisons
    for comparison in experiment.record.comparisons:
        better_score = metrics[comparison.better][comparison.column].value
        worse_score = metrics[comparison.worse][comparison.column].value
        assert comparison.difference.value == pytest.approx(better_score - worse_score)


def test_corpus_name_is_escaped_in_the_markdown_report(experiment):
    report = (experiment.output_directory / "nocaps.md").read_text()
    assert r"\_\<b\>\$x\$\|{0}, fine-tuned" in report


def test_corpus_name_is_literal_text_in_plots(experiment):
    svg = ElementTree.parse(experiment.output_directory / experiment.record.plots["concepts"])
    assert f"{MARKUP_NAME}, fine-tuned" in [text.strip() for text in svg.getroot().itertext()]


def test_corpus_adds_rows_and_comparisons_to_every_table(run_all_tables, tmp_path):
    corpus_path = write_tar(tmp_path / "mine.tar", make_shard_members(range(120, 130)))
    records = run_all_tables(corpora={"mine": corpus_path})
    expected_row_counts = {"nocaps": 2, "coco": 4, "locnar": 1, "cc3m": 1, "flickr30k": 3}
    assert list(records) == list(expected_row_counts)
    for table, record in records.items():
        new_row_names = [row.name for row in record.rows if "mine" in row.name]
        assert len(new_row_names) == expected_row_counts[table]
        assert {comparison.better for comparison in record.comparisons} == set(new_row_names)
    assert list(records["coco"].curves) == ["CC12M", "mine"]


@pytest.mark.parametrize("name", ["cc3m", "CC3M + CC12M", "", "?", "x" * 61, "a\nb"])
def test_conflicting_or_invalid_name_is_rejected_before_any_stage(
    run_table, data_directory, cache_directory, name
):
    with pytest.raises(UserError, match=r"[Nn]ame"):
        run_table(corpora={name: data_directory / "cc12m"})
    assert count_stages(cache_directory) == {}


def test_real_cc12m_shard_is_accepted_as_a_corpus(run_table, real_data):
    record = run_table(corpora={"real": real_data / "cc12m"})
    assert get_dataset_usage(record, "real").images == 32


def test_two_caption_columns_of_one_table_are_two_corpora(scale, tmp_path):
    write_photos(tmp_path / "mine", {f"{seed}.jpg": seed for seed in range(100, 110)})
    rows = "".join(f"{seed}.jpg,Thing,{'A long recaption. ' * 20}\n" for seed in range(100, 110))
    (tmp_path / "mine/captions.csv").write_text("image,alt_text,vlm_caption\n" + rows)
    record = reproduce(
        nocaps,
        scale,
        data=write_nocaps_table_datasets(tmp_path / "data"),
        out=tmp_path / "out",
        cache=Cache(tmp_path / "cache"),
        corpora={"raw": tmp_path / "mine", "new": tmp_path / "mine"},
        columns={
            "raw": ColumnNames(caption_column="alt_text"),
            "new": ColumnNames(caption_column="vlm_caption"),
        },
    )
    usages = [get_dataset_usage(record, name) for name in ("raw", "new")]
    assert [usage.columns["caption"] for usage in usages] == ["alt_text", "vlm_caption"]
    assert [usage.truncated_captions for usage in usages] == [0, 10]
    assert "--caption-column new=vlm_caption" in record.provenance.command
    assert "Columns of new" in (tmp_path / "out/nocaps.md").read_text()
