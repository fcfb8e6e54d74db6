"""Text-to-image search over a directory of photos."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from cc12m.cache import Cache
from cc12m.cache.fingerprints import iter_fingerprints
from cc12m.data.image_paths import iter_image_files
from cc12m.errors import DataError, UserError
from cc12m.evaluation.matching import MatchingModel
from cc12m.files import compute_digest, write_bytes
from cc12m.progress import track_progress


@dataclass(frozen=True)
class SearchResult:
    """A photo, and its cosine similarity with the query."""

    path: Path
    cosine: float


class PhotoIndex:
    """The embeddings of all photos under a directory. Only new and changed photos are embedded.

    Args:
        model: Embeds the photos and the queries.
        directory: Searched recursively for image files.
        cache: Stores the embeddings. The default is the user's cache.

    Attributes:
        paths: The indexed photos.
        errors: An error message for each file that could not be read.

    Raises:
        DataError: `directory` does not exist, or contains no readable photo.
    """

    def __init__(
        self, model: MatchingModel, directory: Path | str, cache: Cache | None = None
    ) -> None:
        directory = Path(directory)
        if not directory.is_dir():
            raise DataError(directory, "no such directory", "Pass a directory of photos")
        self._model = model
        self.errors: dict[Path, str] = {}
        keys_by_path = self._compute_file_keys(directory)
        index_name = compute_digest(
            [str(directory.resolve()), model.fingerprint, model.runtime.precision]
        )
        index_path = (cache or Cache()).root / "search" / f"{index_name}.safetensors"
        embeddings = _load_cached_embeddings(index_path)
        cached_count = len(embeddings)
        new_paths = [path for path, key in keys_by_path.items() if key not in embeddings]
        try:
            for path, embedding in self._embed_files(new_paths):
                embeddings[keys_by_path[path]] = embedding
        finally:  # Save partial progress too, so that an interrupted run resumes.
            self.paths = [path for path, key in keys_by_path.items() if key in embeddings]
            keys = [keys_by_path[path] for path in self.paths]
            self._embeddings = np.array([embeddings[key] for key in keys], np.float32)
            if len(embeddings) > cached_count:
                stored_keys = np.array(keys, np.uint64)
                content = safetensors.numpy.save({"keys": stored_keys, "rows": self._embeddings})
                write_bytes(index_path, content)
        if not self.paths:
            problem = f"none of the {len(self.errors):,} image files here can be read"
            raise DataError(directory, problem, "Pass a directory of JPEG, PNG or WebP photos")

    def search(self, text: str, top: int = 10) -> list[SearchResult]:
        """Return the `top` photos that are most similar to `text`, in descending order.

        Raises:
            UserError: `text` is blank.
        """
        if not text.strip():
            raise UserError("The text is empty. Describe the photo to find.")
        cosines = self._embeddings @ self._model.embed_texts([text])[0]
        top_indices = np.argsort(-cosines, kind="stable")[:top].tolist()
        return [SearchResult(self.paths[index], float(cosines[index])) for index in top_indices]

    def _compute_file_keys(self, directory: Path) -> dict[Path, int]:
        """Hash each image file's relative path and fingerprint to 64 bits."""
        paths = []
        for path in iter_image_files(directory):
            try:
                path.stat()
            except OSError as error:
                self.errors[path] = str(error.strerror).lower()
            else:
                paths.append(path)
        return {
            path: int(compute_digest([str(path.relative_to(directory)), fingerprint]), 16)
            for path, fingerprint in zip(paths, iter_fingerprints(paths), strict=True)
        }

    def _embed_files(self, paths: list[Path]) -> Iterator[tuple[Path, NDArray[np.float32]]]:
        if not paths:
            return
        with track_progress(f"Embedding {len(paths):,} photos", len(paths)) as advance:
            for batch in self._model.feature_extractor.extract_features(paths):
                self.errors |= batch.errors
                embeddings = self._model.embed_features(batch.features, batch.regions_and_tags)
                yield from zip(batch.paths, embeddings, strict=True)
                advance(len(batch.paths) + len(batch.errors))


def _load_cached_embeddings(path: Path) -> dict[int, NDArray[np.float32]]:
    """Return embeddings by file key. A missing or corrupt cache file counts as empty."""
    try:
        arrays = safetensors.numpy.load_file(path)
    except (FileNotFoundError, safetensors.SafetensorError):
        return {}
    return dict(zip(arrays["keys"].tolist(), arrays["rows"], strict=True))
