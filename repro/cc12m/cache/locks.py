"""File locks that record which processes build and use a cache's stages.

    stages/NAME/KEY.lock  held to build the stage, to start using it, or to remove it
    stages/NAME/KEY       the stage's label, rewritten at each use
    runs/ID.lock          held for the lifetime of a run
    runs/ID               the stages that the run uses, one per line

The operating system releases the locks of a killed process. A run holds one lock for all its
stages, because one lock per stage could exceed the limit on open files.
"""

import errno
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cc12m.errors import DataError

if TYPE_CHECKING:
    from filelock import BaseFileLock

_WAIT_NOTICE_DELAY_SECONDS = 2
_NO_TIMEOUT = -1
_LOCKING_UNSUPPORTED_ERRNOS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP


def _create_lock(guarded_path: Path) -> "BaseFileLock":
    from filelock import FileLock  # Slow to import, and scoring needs only the cache's path.

    # A soft lock would never be released if its holder were killed on another machine.
    return FileLock(f"{guarded_path}.lock", thread_local=False, fallback_to_soft=False)


def _try_acquire(lock: "BaseFileLock", timeout: float) -> bool:
    try:
        lock.acquire(timeout)
    except TimeoutError:
        return False
    except OSError as error:
        if error.errno not in _LOCKING_UNSUPPORTED_ERRNOS:
            raise
        hint = "Mount it with flock, or choose another disk with --cache"
        raise DataError(lock.lock_file, "this file system has no locks", hint) from error
    return True


def _remove_run(run_path: Path, lock: "BaseFileLock") -> None:
    run_path.unlink(missing_ok=True)
    Path(lock.lock_file).unlink(missing_ok=True)
    lock.release()


class LockRegistry:
    """The locks of one run on the cache at `root`. A `stage_id` has the form `NAME/KEY`.

    A stage that this object has locked or reserved counts as in use until the object is collected.
    """

    def __init__(self, root: Path) -> None:
        self._stages_directory = root / ".ledger/stages"
        self._runs_directory = root / ".ledger/runs"
        self._run_path = self._runs_directory / uuid.uuid4().hex
        self._reserved_stage_ids: set[str] = set()
        self._thread_lock = threading.Lock()

    def get_label_path(self, stage_id: str) -> Path:
        """Return the label file, whose modification time is the stage's last use."""
        return self._stages_directory / stage_id

    def list_stage_names(self) -> list[str]:
        """Return the `NAME` of every kind of stage that has been used in this cache."""
        return [directory.name for directory in self._stages_directory.glob("*")]

    @contextmanager
    def lock_stage(self, stage_id: str, label: str) -> Iterator[None]:
        """Hold the stage's exclusive lock, blocking while another process builds it."""
        lock = _create_lock(self.get_label_path(stage_id))
        if not _try_acquire(lock, _WAIT_NOTICE_DELAY_SECONDS):
            from cc12m.progress import print_notice

            print_notice(f"{label or stage_id}: waiting for another process, which is building it")
            _try_acquire(lock, _NO_TIMEOUT)
        try:
            self.reserve(stage_id)
            self.get_label_path(stage_id).write_text(label, "utf-8", "replace")
            yield
        finally:
            lock.release()

    def reserve(self, stage_id: str) -> None:
        """Protect the stage from pruning, whether or not it exists yet."""
        with self._thread_lock:
            if not self._reserved_stage_ids:
                self._remove_dead_runs()
                run_lock = _create_lock(self._run_path)
                _try_acquire(run_lock, _NO_TIMEOUT)
                weakref.finalize(self, _remove_run, self._run_path, run_lock)
            if stage_id not in self._reserved_stage_ids:
                self._reserved_stage_ids.add(stage_id)
                with self._run_path.open("a") as file:
                    print(stage_id, file=file)

    @contextmanager
    def try_lock_unused_stage(self, stage_id: str) -> Iterator[bool]:
        """Yield whether the stage is unused. If it is, no run can use it until the block ends."""
        lock = _create_lock(self.get_label_path(stage_id))
        try:
            yield _try_acquire(lock, 0) and stage_id not in self.get_stages_in_use()
        finally:
            lock.release()

    def get_stages_in_use(self) -> set[str]:
        """Return the ids of the stages that live runs have reserved."""
        self._remove_dead_runs()
        stage_ids = set()
        for run_path in self._list_runs():
            with suppress(FileNotFoundError):  # The run ended after it was listed.
                stage_ids.update(run_path.read_text().split())
        return stage_ids

    def _list_runs(self) -> list[Path]:
        return [path for path in self._runs_directory.glob("*") if not path.suffix]

    def _remove_dead_runs(self) -> None:
        for run_path in self._list_runs():
            with suppress(OSError):  # Another user's run cannot be locked, and counts as live.
                if _try_acquire(lock := _create_lock(run_path), 0):
                    _remove_run(run_path, lock)
