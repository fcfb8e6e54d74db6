"""What happens to previous results in the output directory."""

import pytest

from cc12m.errors import DataError
from cc12m.files import write_text
from cc12m.models.beam_search import Decoding
from cc12m.results import Record
from cc12m_leaderboard.discovery import discover_results
from fixtures.paper_datasets import count_stages
from fixtures.sample_files import make_shard_members, write_tar

pytestmark = pytest.mark.filterwarnings("ignore:CIDEr weighs")


def test_previous_results_are_archived_unless_the_new_run_includes_them(
    run_table, scale, output_directory, tmp_path
):
    archive_root = output_directory / ".earlier"
    corpus_path = write_tar(tmp_path / "mine.tar", make_shard_members(range(60, 70)))
    run_table()
    record_with_corpus = run_table(corpora={"mine": corpus_path})
    assert not archive_root.exists()

    default_record = run_table()
    assert Record.load(archive_root / "nocaps-1/nocaps.json") == record_with_corpus
    for row in record_with_corpus.rows:
        assert (archive_root / "nocaps-1" / row.predictions).exists()
    assert not list((output_directory / "nocaps").glob("mine*"))

    greedy_decoding = Decoding(beams=1, length_penalty=1.0, max_tokens=8)
    run_table(scale=scale.model_copy(update={"decoding": greedy_decoding}))
    assert Record.load(archive_root / "nocaps-2/nocaps.json") == default_record
    record_files = discover_results([output_directory]).records
    assert [record_file.path for record_file in record_files] == [output_directory / "nocaps.json"]


@pytest.mark.parametrize(
    "user_path",
    [
        "nocaps.md",
        "nocaps.json",
        "nocaps/references.json",
        "nocaps/no-pre-training/seed-0/config.json",
    ],
)
def test_user_file_is_refused_before_any_stage_is_built(
    run_table, output_directory, cache_directory, user_path
):
    write_text(output_directory / user_path, "user")
    with pytest.raises(DataError, match=f"{user_path}: cc12m did not write this"):
        run_table()
    assert (output_directory / user_path).read_text() == "user"
    assert count_stages(cache_directory) == {}
