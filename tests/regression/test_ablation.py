"""Tests the regression checks on the committed ablation, with one injected error each."""

import pytest

from cc12m.results import Record
from cc12m_leaderboard.discovery import RecordFile
from fixtures.synthetic_records import COMMITTED_RESULTS
from regression import ablation
from regression.check_log import CheckLog
from regression.consistency import check_consistency

RECORD_PATH = COMMITTED_RESULTS / ablation.DIRECTORY_NAME / ablation.RECORD_NAME


@pytest.fixture
def record_file():
    return RecordFile.load(RECORD_PATH)


def test_an_edited_effect_verdict_and_pair_count_are_each_reported(record_file):
    record, log = record_file.record, CheckLog()
    record.comparisons[0].difference = record.comparisons[1].difference
    next(c for c in record.comparisons[1:] if c.verdict == "unresolved").verdict = "supported"
    record.rule_effects[0].pairs += 1
    check_consistency(record_file, log)
    for problem in ("difference from", "does not make it supported", "'pairs': training set"):
        assert any(problem in failure for failure in log.failures)


@pytest.mark.parametrize(("factor", "failure_count"), [(1.005, 0), (1.02, 1), (0.98, 1)])
def test_a_pair_count_is_reported_if_it_changes_by_over_one_percent(
    record_file, factor, failure_count
):
    retrained, log = Record.load(RECORD_PATH), CheckLog()
    effect = next(e for e in retrained.rule_effects if e.row == "cc12m without noun")
    effect.pairs = round(factor * effect.pairs)
    ablation.compare_pair_counts(record_file.record, retrained, log)
    assert len(log.failures) == failure_count
    assert all("cc12m without noun" in failure for failure in log.failures)


def test_a_small_filter_that_no_longer_rejects_is_reported(record_file):
    retrained, log = Record.load(RECORD_PATH), CheckLog()
    effect = next(e for e in retrained.rule_effects if e.row == "cc12m without length")
    effect.pairs, effect.changed_pairs = effect.baseline_pairs, 0
    ablation.compare_pair_counts(record_file.record, retrained, log)
    (failure,) = log.failures
    assert "'cc12m without length', metric 'changed_pairs'" in failure


def test_a_model_free_rule_that_rejects_one_more_pair_is_reported(record_file):
    retrained, log = Record.load(RECORD_PATH), CheckLog()
    funnel = next(d.curation for d in retrained.provenance.data if d.name == "cc12m")
    funnel.dropped["determiner"] += 1
    funnel.dropped["agreement"] += 1
    ablation.compare_model_free_rejections(record_file.record, retrained, log)
    (failure,) = log.failures
    assert "determiner" in failure
