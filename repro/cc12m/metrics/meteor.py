"""METEOR 1.5 with pycocoevalcap's options, without Java. See docs/meteor.md."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cc12m.errors import UserError
from cc12m.metrics import _scorer
from cc12m.metrics._scorer import meteor as native
from cc12m.metrics.captions import count_available_cores
from cc12m.metrics.meteor_index import load_index

SIGNATURE_SETTINGS = "METEOR-1.5|lang:en|norm:yes|beam:40"


class Meteor:
    """Preprocesses `references` once, to score many sets of predictions. It is thread-safe.

    Raises:
        UserError: If Meteor's data files are missing or corrupt, or a reference is too long.
    """

    def __init__(self, references: _scorer.TokenizedReferences) -> None:
        with _wrap_length_errors():
            self._native = native.NativeMeteor(references, load_index(), count_available_cores())

    def statistics(
        self, predictions: _scorer.TokenizedCaptions, threads: int
    ) -> NDArray[np.float64]:
        """Compute the statistics of each prediction against its best reference.

        Args:
            predictions: One caption per image, in the order of the references.
            threads: The number of threads to use.

        Returns:
            `[images, 6]`. Summing rows gives the statistics of that set of images.

        Raises:
            UserError: If a prediction is too long or has too many candidate matches.
        """
        with _wrap_length_errors():
            return self._native.compute_statistics(predictions, threads)


def score(statistics: ArrayLike) -> NDArray[np.float64]:
    """Map per-image or summed `statistics`, `[..., 6]`, to scores `[...]` between 0 and 1."""
    rows = np.asarray(statistics, dtype=np.float64)
    return native.score(rows.reshape(-1, rows.shape[-1])).reshape(rows.shape[:-1])


@contextmanager
def _wrap_length_errors() -> Iterator[None]:
    try:
        yield
    except native.CaptionTooLongError as error:
        raise UserError(f"{error}. Shorten the text, or omit METEOR from the metrics.") from None
