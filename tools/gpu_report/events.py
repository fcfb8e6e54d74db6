"""Results that a subprocess appends to a JSON Lines file as soon as it has them."""

import faulthandler
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

EVENTS_FILE_VARIABLE = "GPU_REPORT_EVENTS_FILE"


def emit_event(kind: str, payload: dict[str, Any]) -> None:
    """Append one result to the events file of this subprocess.

    Args:
        kind: "test", "benchmark", "environment", "profile" or "table".
        payload: The result, which must be serialisable as JSON.
    """
    with Path(os.environ[EVENTS_FILE_VARIABLE]).open("a", encoding="utf-8") as file:
        file.write(json.dumps({"kind": kind, "payload": payload}) + "\n")


def read_events(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Return the kind and payload of each event, ignoring a last line that is incomplete."""
    if not path.exists():
        return []
    complete_lines = path.read_text(encoding="utf-8").split("\n")[:-1]
    return [(event["kind"], event["payload"]) for event in map(json.loads, complete_lines)]


def dump_stack_on_timeout() -> None:
    """Print the Python stack on SIGTERM, so that the log shows where a timed-out process was."""
    faulthandler.register(signal.SIGTERM, file=sys.__stderr__, all_threads=False, chain=True)
