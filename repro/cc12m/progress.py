"""Progress bars and notices. They are written to stderr, because stdout is for results."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_FIRST_LOG_DELAY_SECONDS = 5
_FILE_LOG_INTERVAL_SECONDS = 60
_TERMINAL_LOG_INTERVAL_SECONDS = 15
# rich's default is 30 s, so a task that reports less often than that would have no time remaining.
_SPEED_ESTIMATE_SECONDS = 3600

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def disable_progress_bars() -> None:
    """Log progress as lines, because bars from several processes would overwrite each other."""
    _console.is_interactive = False


def print_notice(text: str) -> None:
    """Print `text` to stderr, above any active progress bar."""
    _console.print(text)


@contextmanager
def track_progress(
    description: str,
    total: int,
    *,
    completed: int = 0,
    enabled: bool = True,
    quiet_if_fast: bool = False,
) -> Iterator[Callable[[int], None]]:
    """Show a progress bar, or periodic log lines if stderr is not interactive.

    Args:
        description: The label of the task.
        total: The number of work units.
        completed: The number of units that are already done, when resuming.
        enabled: If false, print nothing.
        quiet_if_fast: Omit the final "done" line if the task took under a second.

    Yields:
        A function that takes the number of newly completed units.
    """
    if not enabled:
        yield lambda amount: None
        return
    time_remaining = TimeRemainingColumn()
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        time_remaining,
        console=_console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=_SPEED_ESTIMATE_SECONDS,
        disable=not _console.is_interactive,
    )
    task_id = bar.add_task(description, total=total, completed=completed)
    bar.advance(task_id, 0)  # The speed estimate needs a first sample.
    (task,) = bar.tasks
    start_time = time.monotonic()
    next_log_time = start_time + _FIRST_LOG_DELAY_SECONDS
    log_interval = (
        _TERMINAL_LOG_INTERVAL_SECONDS if _console.is_terminal else _FILE_LOG_INTERVAL_SECONDS
    )

    def advance(amount: int) -> None:
        nonlocal next_log_time
        bar.advance(task_id, amount)
        if bar.disable and time.monotonic() > next_log_time:
            next_log_time = time.monotonic() + log_interval
            print_notice(
                f"{description}: {task.completed:,}/{total:,}, {time_remaining.render(task)} left"
            )

    with bar:
        yield advance
    elapsed_seconds = time.monotonic() - start_time
    if elapsed_seconds >= 1 or not quiet_if_fast:
        print_notice(f"{description}: done in {elapsed_seconds:.0f} s")
