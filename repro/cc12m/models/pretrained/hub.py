"""Locates a pretrained model's files in a local directory or on Hugging Face."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError

from cc12m.cache.fingerprints import compute_fingerprint
from cc12m.errors import DataError, UserError

# These exclude pickles, and the weights for other frameworks.
_FILE_PATTERNS = ["*.json", "*.txt", "*.model", "*.jinja", "model*.safetensors"]
_WEIGHT_SHARD_NAME = re.compile(r"model-\d+-of-(\d+)\.safetensors")
_MAX_TIMEOUT_SECONDS = 24 * 60 * 60
# The main branch has only pickled weights. Hugging Face's conversion of them is at this commit.
_SAFETENSORS_REVISIONS = {
    "openai/clip-vit-base-patch32": "c237dc49a33fc61debc9276459120b7eac67e7ef",
}


@dataclass(frozen=True)
class ModelSnapshot:
    """One revision of a model on the local disk.

    Attributes:
        directory: Contains the configuration and the weights.
        revision: The Hugging Face commit hash, or a fingerprint of a local model's files.
    """

    directory: Path
    revision: str


def resolve_snapshot(
    name: str, revision: str | None = None, required_files: Sequence[str] = ()
) -> ModelSnapshot:
    """Locate a model, and download it unless the cached copy is complete.

    Args:
        name: A Hugging Face model name or a local directory.
        revision: A Hugging Face commit hash. The default is the main branch. It is ignored for a
            local directory, which has only one revision.
        required_files: File names that a cached copy must have to be complete, in addition to
            the files in the repository's listing.

    Raises:
        UserError: `name` is invalid, the download fails, or the model's files are incomplete.
    """
    _cap_hub_timeouts()
    if Path(name).is_dir():
        return _resolve_local_snapshot(Path(name))
    revision = revision or _SAFETENSORS_REVISIONS.get(name)
    directory = _find_cached_snapshot(name, revision, required_files)
    if directory is None:
        directory = _download_snapshot(name, revision, required_files)
    return ModelSnapshot(directory, directory.name)


def _cap_hub_timeouts() -> None:
    """Cap huggingface_hub's timeouts for the whole process, including transformers' requests.

    httpx2 2.19 raises OverflowError for a timeout of years. Passing `etag_timeout` does not help,
    because the environment variable, which `constants` reads on import, takes precedence.
    """
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)


def _resolve_local_snapshot(directory: Path) -> ModelSnapshot:
    if not _has_config_and_weights(directory):
        hint = "Specify a directory that transformers' save_pretrained wrote"
        raise DataError(directory, "config.json or model.safetensors is missing", hint)
    files = sorted({path for pattern in _FILE_PATTERNS for path in directory.glob(pattern)})
    return ModelSnapshot(directory, compute_fingerprint(filter(Path.exists, files)))


def _has_config_and_weights(directory: Path) -> bool:
    """Check for `config.json` and the weights, including all shards of sharded weights."""
    file_names = [path.name for path in directory.glob("model*.safetensors") if path.is_file()]
    if not file_names or not (directory / "config.json").is_file():
        return False
    shards = [match for match in map(_WEIGHT_SHARD_NAME.fullmatch, file_names) if match]
    expected_shard_count = max((int(match[1]) for match in shards), default=0)
    return len(shards) >= expected_shard_count


def _fetch_snapshot(name: str, revision: str | None, local_files_only: bool) -> Path:
    directory = huggingface_hub.snapshot_download(
        name,
        revision=revision,
        allow_patterns=_FILE_PATTERNS,
        ignore_patterns="*/*",
        local_files_only=local_files_only,
    )
    return Path(directory)


def _find_cached_snapshot(
    name: str, revision: str | None, required_files: Sequence[str]
) -> Path | None:
    try:
        directory = _fetch_snapshot(name, revision, local_files_only=True)
    except OSError:  # Not cached, or a file in the cached repository listing is missing.
        return None
    except ValueError as error:
        raise UserError(f"{name} is neither a directory nor a Hugging Face model name.") from error
    has_required_files = all((directory / file_name).is_file() for file_name in required_files)
    return directory if has_required_files and _has_config_and_weights(directory) else None


def _download_snapshot(name: str, revision: str | None, required_files: Sequence[str]) -> Path:
    try:
        directory = _fetch_snapshot(name, revision, local_files_only=False)
    except Exception as error:  # huggingface_hub does not wrap its HTTP library's exceptions.
        raise UserError(_format_download_error(name, revision, error)) from error
    if not _has_config_and_weights(directory):
        raise UserError(f"{name} has no safetensors weights, and pickled weights are not loaded.")
    for file_name in required_files:
        # When offline, `snapshot_download` can return an incomplete cached snapshot.
        if not (directory / file_name).is_file():
            raise UserError(
                f"Could not download {file_name} of {name}. Check the connection and the model "
                "type."
            )
    return directory


def _format_download_error(name: str, revision: str | None, error: BaseException) -> str:
    if isinstance(error, LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__  # The outer exception only says that the cache has no copy.
    if isinstance(error, GatedRepoError):
        return (
            f"Could not download {name}: it is a gated model. Accept its terms at "
            f"https://huggingface.co/{name}, then log in with `hf auth login` or set HF_TOKEN."
        )
    cause = type(error).__name__
    if first_line := str(error).strip().partition("\n")[0]:
        cause += f": {first_line}"
    arguments = f"{name} --revision {revision}" if revision else name
    return (
        f"Could not download {name} from Hugging Face ({cause}). Check the name and the "
        f"connection, or run `hf download {arguments}` on another machine and copy its cache to "
        "HF_HOME."
    )
