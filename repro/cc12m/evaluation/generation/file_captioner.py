"""The interface between a captioning model and the code that prints or stores its captions."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FileCaption:
    """The caption of an image file. It is truncated if it reached the limit on tokens."""

    path: Path
    text: str
    is_truncated: bool


@dataclass(frozen=True)
class UnreadableFile:
    """A file that cannot be read or decoded. `problem` gives the reason."""

    path: Path
    problem: str


@dataclass(frozen=True)
class FileCaptioner:
    """A model with its settings. `open_captioner` returns one.

    Attributes:
        settings: Everything that affects the captions, other than the batch, as JSON values.
        generate_captions: Yields one result per file. Captions are in input order.
    """

    settings: Mapping[str, object]
    generate_captions: Callable[[Iterable[Path]], Iterator[FileCaption | UnreadableFile]]
