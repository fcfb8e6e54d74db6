"""Writes a model's captions as COCO results, and resumes an interrupted run.

Each caption is appended to a journal as soon as it is generated. A journal is named by a digest of
the model's settings, and its entries are keyed on the image's content. A run therefore never reuses
the caption of another model, other settings or an image that has changed.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cc12m.data.dataset import ImageId, read_sample_file
from cc12m.evaluation.generation.file_captioner import FileCaptioner, UnreadableFile
from cc12m.files import compute_digest, remove_path, write_json
from cc12m.output_directory import Output
from cc12m.progress import print_notice, track_progress

_RESULTS_FILE = "captions.json"
_SUMMARY_FILE = "captions.info.json"
_JOURNAL_VERSION = 1  # Increment it with any change that can affect a caption.


@dataclass(frozen=True)
class CaptioningSummary:
    """The content of `captions.info.json`.

    Attributes:
        settings: The model, its revision and its settings.
        image_count: The number of images requested.
        caption_count: The number of captions in `captions.json`.
        truncated_count: The number of those captions that reached the limit on tokens.
        unreadable: The reason why each unreadable file has no caption, by path.
    """

    settings: Mapping[str, object]
    image_count: int
    caption_count: int
    truncated_count: int
    unreadable: Mapping[str, str]


class _JournalEntry(NamedTuple):
    caption: str
    is_truncated: bool


class _ResultsOutput(Output):
    def should_archive(self, staging_directory: Path) -> bool:
        """Keep the previous results unless the new ones have the same settings and contain them."""
        try:
            previous_settings, previous_results = _read_output(self.directory)
        except FileNotFoundError:
            return True
        settings, results = _read_output(staging_directory)
        return settings != previous_settings or not previous_results <= results


def write_coco_results(
    captioner: FileCaptioner, image_ids: Mapping[Path, ImageId], output_directory: Path
) -> CaptioningSummary:
    """Write `captions.json` and `captions.info.json`. Captions of an earlier run are reused.

    If captioning is interrupted or fails, the captions so far are written before the exception
    propagates.

    Args:
        captioner: The result of `open_captioner`.
        image_ids: The `image_id` of each image file, in the order of the results.
        output_directory: Receives both files and the journal.

    Raises:
        UserError: The directory is not writable, is locked, or has a user's file at one of those
            paths, or the model fails.
    """
    output = _ResultsOutput(
        output_directory, "captions", marker=_RESULTS_FILE, patterns=[_SUMMARY_FILE]
    )
    output.check()
    with output.lock(blocking=False) as work_directory:
        work_directory.mkdir(exist_ok=True)
        run = _CaptioningRun(captioner, image_ids, work_directory)
        try:
            run.caption_pending_images()
        finally:
            summary = run.commit(output)
    return summary


class _CaptioningRun:
    """Holds the journal's entries for one set of images. It requires the output's lock."""

    def __init__(
        self, captioner: FileCaptioner, image_ids: Mapping[Path, ImageId], work_directory: Path
    ) -> None:
        self._captioner = captioner
        self._image_ids = image_ids
        self._staging_directory = work_directory / "staging"
        journal_key = compute_digest([_JOURNAL_VERSION, captioner.settings])
        self._journal_path = work_directory / f"{journal_key}.jsonl"
        self._entries = _read_journal(self._journal_path)
        self._unreadable: dict[str, str] = {}
        self._digests: dict[Path, str] = {}
        for path in image_ids:
            try:
                self._digests[path] = hashlib.sha256(read_sample_file(path)).hexdigest()
            except OSError as error:
                self._unreadable[str(path)] = str(error.strerror).lower()

    def caption_pending_images(self) -> None:
        """Caption the images that are not in the journal, and append them to it."""
        pending = [path for path, digest in self._digests.items() if digest not in self._entries]
        total = len(self._image_ids)
        with (
            track_progress("Captioning", total, completed=total - len(pending)) as advance,
            self._journal_path.open("a") as journal,
        ):
            for result in self._captioner.generate_captions(pending):
                if isinstance(result, UnreadableFile):
                    self._unreadable[str(result.path)] = result.problem
                else:
                    digest = self._digests[result.path]
                    self._entries[digest] = _JournalEntry(result.text, result.is_truncated)
                    # The leading line feed ends a line that a killed process left incomplete.
                    journal.write("\n" + json.dumps([digest, *self._entries[digest]]))
                    journal.flush()
                advance(1)

    def commit(self, output: Output) -> CaptioningSummary:
        """Write the captions so far. Without any caption, the previous output is unchanged."""
        entries = {
            self._image_ids[path]: self._entries[digest]
            for path, digest in self._digests.items()
            if digest in self._entries
        }
        summary = CaptioningSummary(
            settings=self._captioner.settings,
            image_count=len(self._image_ids),
            caption_count=len(entries),
            truncated_count=sum(entry.is_truncated for entry in entries.values()),
            unreadable=self._unreadable,
        )
        if entries:
            results = [
                {"image_id": image_id, "caption": entry.caption}
                for image_id, entry in entries.items()
            ]
            remove_path(self._staging_directory)
            write_json(self._staging_directory / _RESULTS_FILE, results, indent=1)
            write_json(self._staging_directory / _SUMMARY_FILE, asdict(summary), indent=1)
            output.commit(self._staging_directory)
            print_notice(
                f"Wrote captions for {summary.caption_count:,} of {summary.image_count:,} images "
                f"to {output.directory / _RESULTS_FILE}"
            )
        return summary


def _read_journal(path: Path) -> dict[str, _JournalEntry]:
    """Return the entries by image digest. An incomplete line's image is captioned again."""
    entries = {}
    if path.exists():
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):
                digest, caption, is_truncated = json.loads(line)
                entries[digest] = _JournalEntry(caption, is_truncated)
    return entries


def _read_output(directory: Path) -> tuple[Any, set[tuple[ImageId, str]]]:
    """Return the settings and the `(image_id, caption)` pairs in `directory`."""
    settings = json.loads((directory / _SUMMARY_FILE).read_bytes())["settings"]
    results = json.loads((directory / _RESULTS_FILE).read_bytes())
    return settings, {(result["image_id"], result["caption"]) for result in results}
