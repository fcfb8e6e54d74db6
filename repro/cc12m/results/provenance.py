"""Identify the code that produced a result: its version, commit and libraries."""

import json
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from cc12m import __version__
from cc12m.results.record import SoftwareVersions

# The libraries whose version can affect a score.
_RECORDED_LIBRARIES = ("numpy", "pillow", "tokenizers", "torch", "transformers")
# Each of these distributions installs this package.
_DISTRIBUTION_NAMES = ("cc12m", "cc12m-scorer")


def get_version() -> str:
    """Return the version of the running code, whichever distribution installed it."""
    return __version__


@cache
def get_software_versions() -> SoftwareVersions:
    """Return the versions of `cc12m` and of those of its libraries that are installed.

    The result is cached. Call this at the start of a run, because the checkout may change later.
    """
    libraries = {name: library.version for name, library in _find_installed(_RECORDED_LIBRARIES)}
    return SoftwareVersions(version=get_version(), commit=_find_commit(), libraries=libraries)


def _find_commit() -> str | None:
    """Return the commit of the checkout or of an install from a git URL. A wheel has none."""
    root = Path(__file__).parents[3]
    if (root / "repro/cc12m").is_dir() and (root / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        process = subprocess.run(command, cwd=root, capture_output=True, text=True)
        return process.stdout.strip() or None
    commits: set[str | None] = set()
    for _, distribution in _find_installed(_DISTRIBUTION_NAMES):
        direct_url = json.loads(distribution.read_text("direct_url.json") or "{}")
        commits.add(direct_url.get("vcs_info", {}).get("commit_id"))
    # If both distributions are installed from different commits, the files could be either's.
    return commits.pop() if len(commits) == 1 else None


def _find_installed(names: Iterable[str]) -> Iterator[tuple[str, metadata.Distribution]]:
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            yield name, metadata.distribution(name)
