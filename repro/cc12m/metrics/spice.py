"""SPICE (Anderson et al., 2016) through pycocoevalcap, which needs Java and Stanford CoreNLP."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cc12m.errors import UserError
from cc12m.metrics.captions import prepare_predictions, prepare_references, tokenize
from cc12m.metrics.scores import POINTS_SCALE, Scores, build_signature

# One image's scores, by scene graph category ("All", "Color", ...) and measure ("f", "pr", ...).
SpiceBreakdown = dict[str, dict[str, float]]

_STDOUT_FD = 1
_STDERR_FD = 2


class SpiceUnavailableError(UserError):
    """SPICE cannot run on this machine. The other metrics are not affected."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"SPICE cannot run: {reason}.")


def spice(references: Sequence[Sequence[str]], predictions: Sequence[str]) -> Scores:
    """Compute SPICE in points. It never downloads anything.

    Args:
        references: For each image, its untokenised reference captions.
        predictions: One untokenised caption per image, in the same order.

    Raises:
        SpiceUnavailableError: If pycocoevalcap, Java or CoreNLP is missing or fails.
        UserError: If a caption is invalid, or the number of predictions is wrong.
    """
    image_count = len(prepare_references(references, tokenized=False))
    prediction_tokens = prepare_predictions(predictions, image_count, tokenized=False).tolist()
    reference_tokens = [tokenize(captions) for captions in references]
    breakdowns = compute_breakdowns(reference_tokens, prediction_tokens)
    per_image = np.array([breakdown["All"]["f"] for breakdown in breakdowns])
    signature = build_signature("SPICE-1.0", tokenized=False)
    return Scores.from_per_image(POINTS_SCALE * per_image, signature)


def compute_breakdowns(
    references: Sequence[Sequence[str]], predictions: Sequence[str]
) -> list[SpiceBreakdown]:
    """Run SPICE on tokenised captions, and return each image's scores on pycocoevalcap's scale.

    Raises:
        SpiceUnavailableError: If pycocoevalcap, Java or CoreNLP is missing or fails.
    """
    _check_dependencies()
    from pycocoevalcap.spice.spice import Spice  # type: ignore[import-untyped]

    # Indices are used as image ids, because pycocoevalcap returns its scores sorted by id.
    gts = dict(enumerate(map(list, references)))
    res = {index: [caption] for index, caption in enumerate(predictions)}
    try:
        with _redirect_stdout_to_stderr():
            breakdowns: list[SpiceBreakdown] = Spice().compute_score(gts, res)[1]
    except subprocess.CalledProcessError as error:
        raise SpiceUnavailableError(
            f"Java exited with status {error.returncode}. See its output above. "
            "SPICE was built for Java 8, and requests 8 GB of memory"
        ) from error
    except OSError as error:
        raise SpiceUnavailableError(
            f"{error}. pycocoevalcap writes to its package directory, so install it in a writable "
            "location"
        ) from error
    return breakdowns


def is_spice_installed() -> bool:
    """Return whether pycocoevalcap, Java and Stanford CoreNLP are all present."""
    try:
        _check_dependencies()
    except SpiceUnavailableError:
        return False
    return True


def _check_dependencies() -> None:
    """Call this before pycocoevalcap's `Spice()`, which downloads CoreNLP if it is missing."""
    try:
        import pycocoevalcap.spice.get_stanford_models as models  # type: ignore[import-untyped]
    except ImportError:
        raise SpiceUnavailableError("it needs pycocoevalcap. Install it with pip") from None
    if shutil.which("java") is None:
        raise SpiceUnavailableError("it needs Java. Put `java` on the PATH")
    jar_directory = Path(models.SPICEDIR, models.SPICELIB)
    jar_names = f"{models.JAR}.jar", f"{models.JAR}-models.jar"
    if not all((jar_directory / name).exists() for name in jar_names):
        raise SpiceUnavailableError(
            f"Stanford CoreNLP is not in {jar_directory}. "
            "Download it with `python -m pycocoevalcap.spice.get_stanford_models`"
        )


@contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect the file descriptor, which Java inherits, so that stdout carries only results."""
    sys.stdout.flush()
    original_stdout_fd = os.dup(_STDOUT_FD)
    os.dup2(_STDERR_FD, _STDOUT_FD)
    try:
        yield
    finally:
        os.dup2(original_stdout_fd, _STDOUT_FD)
        os.close(original_stdout_fd)
