"""Detects caption files that parse correctly, but whose contents would distort the score."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

from cc12m.data.dataset import ImageId
from cc12m.errors import DataError
from cc12m.evaluation.caption_scoring.wrappers import WrapperFinder
from cc12m.metrics.messages import emit_scoring_warning

# <unk> is not listed, because it represents a word that the model meant to generate.
_SPECIAL_TOKEN_NAMES = "/?s|pad|[bse]os|start|end|cls|sep"
# Maps the description of an artifact to its pattern and to the hint for the user.
_ARTIFACTS = {
    "special tokens": (
        re.compile(rf"<(?:{_SPECIAL_TOKEN_NAMES}|\|\w+\|)>|\[(?:PAD|CLS|SEP)\]", re.IGNORECASE),
        "Remove them, for example by decoding with skip_special_tokens=True",
    ),
    "the Python repr of a dict or of bytes": (
        re.compile(r"""\A(?:\[?\{['"]\w+['"]:|b(['"]).*\1\Z)"""),
        "Save only the caption string",
    ),
}
_GENERATED_TEXT_HINT = "Save only the model's answer"
# Only predictions are checked for these, because references from the web may contain markup.
_GENERATION_ARTIFACTS = {
    "reasoning or answer tags": (
        re.compile(
            r"</(?:think|thinking|reasoning|answer|caption|response|output)>", re.IGNORECASE
        ),
        _GENERATED_TEXT_HINT,
    ),
    "a chat template": (
        re.compile(
            r"\b(?:USER|ASSISTANT|User|Assistant|Human):|^assistant$|\[/?INST\]|^### \w+:"
            r"|<(?:image|(?:start|end)_of_\w+|\uff5c[^>]{1,40}\uff5c)>",
            re.MULTILINE,
        ),
        "Decode only the tokens after the prompt, with skip_special_tokens=True",
    ),
    "an assistant's preamble": (
        re.compile(r"\A\W*(?:\w+[!,.] )?here(?: is|['’]s) [^:\n]{1,80}:", re.IGNORECASE),
        _GENERATED_TEXT_HINT,
    ),
    "a Markdown code block": (re.compile("```"), _GENERATED_TEXT_HINT),
    "sequence markers": (re.compile(r"\b(?:startseq|endseq)\b"), "Remove them"),
    "subword markers": (
        re.compile(r"[\u0120\u2581]\w|@@ | ##[a-z]|</w>"),
        "Convert the tokens to text with the tokenizer's decode method",
    ),
}
# Datasets with several references per image have at least three, so joined references are longer
# than this multiple of the median prediction.
_MIN_JOINED_LENGTH_RATIO = 2.5
_MAX_QUOTED_CHARACTERS = 80


class ArtifactChecker:
    """Checks captions for text that serialization or generation added to them.

    An artifact in most captions raises a `DataError`. One in a minority may be real model output,
    so it emits a `ScoringWarning`.

    Args:
        references: All reference captions.
        allow_artifacts: Emit a `ScoringWarning` instead of raising an error.
    """

    def __init__(self, references: Sequence[str], *, allow_artifacts: bool) -> None:
        self._references = references
        self._wrapper_finder = WrapperFinder(references)
        self._allow_artifacts = allow_artifacts

    def check_references(self, path: Path) -> None:
        """Check the references, which are from `path`, for special tokens and Python reprs."""
        self._check_patterns(path, self._references, _ARTIFACTS)

    def check_predictions(self, path: Path, predictions: Sequence[str]) -> None:
        """Check the `predictions` from `path` for known artifacts, and for any other wrapper."""
        if self._check_patterns(path, predictions, _ARTIFACTS | _GENERATION_ARTIFACTS):
            return
        for wrapper in self._wrapper_finder.find_wrappers(predictions):
            problem = (
                f"nearly all captions start or end with {wrapper[:_MAX_QUOTED_CHARACTERS]!r}, "
                "which no reference contains"
            )
            # One plain word may just be a word that the model overuses.
            self._report(path, problem, _GENERATED_TEXT_HINT, is_error=not wrapper.isalpha())

    def _check_patterns(
        self,
        path: Path,
        captions: Sequence[str],
        artifacts: Mapping[str, tuple[re.Pattern[str], str]],
    ) -> bool:
        """Report each of `artifacts` that occurs, and return whether one is in most captions."""
        has_common_artifact = False
        for description, (pattern, hint) in artifacts.items():
            matches = list(filter(pattern.search, captions))
            if not matches:
                continue
            example = matches[0][:_MAX_QUOTED_CHARACTERS]
            problem = f"{len(matches):,} captions contain {description}, such as {example!r}"
            is_common = 2 * len(matches) > len(captions)
            self._report(path, problem, hint, is_error=is_common)
            has_common_artifact |= is_common
        return has_common_artifact

    def _report(self, path: Path, problem: str, hint: str, *, is_error: bool) -> None:
        if is_error and not self._allow_artifacts:
            raise DataError(
                path, problem, f"{hint}. To score them unchanged, add --allow-artifacts"
            )
        emit_scoring_warning(f"In {path.name}, {problem}. They are scored unchanged.")


def check_single_references(
    path: Path,
    references: Mapping[ImageId, Sequence[str]],
    predictions: Sequence[tuple[ImageId, str]],
) -> None:
    """If every image in `path` has exactly one reference, check for two common causes.

    Raises:
        DataError: The reference and prediction files appear to be swapped, or each image's
            references appear to be joined with ` | `.
    """
    if any(len(captions) != 1 for captions in references.values()):
        return
    texts = [text for (text,) in references.values()]
    predicted_ids = {image_id for image_id, _ in predictions}
    if len(predictions) > 2 * len(predicted_ids):
        raise DataError(
            path,
            "this file has one caption per image, and the predictions have several",
            "Pass the references first, or keep one prediction per image",
        )
    min_length = _MIN_JOINED_LENGTH_RATIO * median(len(caption) for _, caption in predictions)

    def is_joined_with(separator: str) -> bool:
        joined_count = sum(text.count(separator) > 1 and len(text) > min_length for text in texts)
        return 2 * joined_count > len(texts)

    if is_joined_with(" | "):
        raise DataError(
            path,
            "each image's references appear to be joined with ' | '",
            "Put each reference in its own row, or remove the separators",
        )
    if is_joined_with("\n"):  # Only a warning, because one long description can have several lines.
        emit_scoring_warning(
            f"Each image has one long reference of several lines in {path.name}. "
            "If the lines are separate references, put each in its own row."
        )
