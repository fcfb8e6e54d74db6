"""Repeats the committed ablation, on the Wikipedia pairs that docs/development.md lists."""

import math
from pathlib import Path

from cc12m.curation.preset import Preset
from cc12m.results import Record
from regression.check_log import CheckLog, format_location
from regression.training import run_command

DIRECTORY_NAME, RECORD_NAME = "wikipedia", "ablate.json"

_SKIPPED_RULE = "image_size"  # Few of the thumbnails pass it.
_NOTE = (
    "The pool is alt-text from Wikipedia for Schools, with thumbnails. Editors wrote these "
    "captions, so they are cleaner than a crawl's."
)
# Our choices, as fractions of a count. Rounding moves a few pairs across a model's threshold.
_RELATIVE_TOLERANCES = {"pairs": 0.01, "changed_pairs": 0.1}
_MIN_TOLERANCE_PAIRS = 2


def run_ablation(working_directory: Path, data_directory: Path, seed_count: int = 1) -> Path:
    """Run `cc12m ablate` in the empty `working_directory`, and return the record's path.

    Raises:
        UserError: `working_directory` is not empty, or the command failed.
    """
    run_command(working_directory, build_arguments(data_directory.resolve(), seed_count))
    return working_directory / "out" / RECORD_NAME


def build_arguments(data_directory: Path, seed_count: int) -> list[str]:
    """Return the arguments of the `cc12m` command that wrote the committed record."""
    return [
        *("ablate", str(data_directory / "wikipedia/pairs")),
        *("--group-column", "article", "--eval", f"Flickr8k={data_directory / 'flickr8k'}"),
        *("--skip", _SKIPPED_RULE, "--note", _NOTE, "--seeds", str(seed_count)),
    ]


def compare_pair_counts(committed: Record, retrained: Record, log: CheckLog) -> None:
    """Expect each change of the rules to keep and to change as many pairs as in `committed`."""
    actual_effects = {effect.row: effect for effect in retrained.rule_effects}
    for effect in committed.rule_effects:
        for field, fraction in _RELATIVE_TOLERANCES.items():
            expected = getattr(effect, field)
            actual = getattr(actual_effects.get(effect.row), field, math.nan)
            tolerance = max(_MIN_TOLERANCE_PAIRS, fraction * expected)
            location = format_location(committed, effect.row, field)
            log.expect_close(location, "retrained", actual, expected, tolerance)


def compare_model_free_rejections(committed: Record, retrained: Record, log: CheckLog) -> None:
    """Expect each rule of `cc12m` that uses no model to reject exactly as many pairs.

    These rules run before its models, so rounding cannot change their counts.
    """
    expected_counts, actual_counts = map(_get_rejection_counts, (committed, retrained))
    for name, rule in Preset.load("cc12m").rules.items():
        if rule.enabled and not rule.uses_model:
            actual, expected = actual_counts.get(name, 0), expected_counts.get(name, 0)
            location = format_location(committed, "cc12m", name)
            log.expect(actual == expected, location, f"it rejects {actual}, not {expected}")


def _get_rejection_counts(record: Record) -> dict[str, int]:
    (funnel,) = (d.curation for d in record.provenance.data if d.name == "cc12m" and d.curation)
    return funnel.dropped
