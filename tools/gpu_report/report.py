"""The report's data, which is also the schema of its JSON file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

Status = Literal["pending", "running", "passed", "failed", "timed out", "interrupted", "skipped"]


@dataclass
class PartResult:
    """The state of one part, with the results that it has produced so far.

    Attributes:
        name: The part's name.
        status: "skipped" means that a dependency is missing, and is not a failure.
        detail: The reason for a status other than "passed".
        duration_seconds: Wall time of the part's processes.
        results: The payloads of the part's events, by kind.
        logs: The end of the output of each process that failed or timed out.
    """

    name: str
    status: Status = "pending"
    detail: str = ""
    duration_seconds: float = 0.0
    results: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    logs: list[str] = field(default_factory=list)

    @property
    def is_finished(self) -> bool:
        return self.status not in ("pending", "running")


@dataclass
class Report:
    """All results of one run.

    Attributes:
        started_at: The start time, in ISO 8601.
        mode: "gpu", "interpreter", or None until the environment has been detected.
        parts: One entry for each part, in starting order.
    """

    started_at: str
    mode: Literal["gpu", "interpreter"] | None = None
    duration_seconds: float = 0.0
    parts: list[PartResult] = field(default_factory=list)
    format_version: int = 1

    @property
    def has_failures(self) -> bool:
        return any(part.status not in ("passed", "skipped") for part in self.parts)

    def get_results(self, kind: str) -> list[dict[str, Any]]:
        """Return the payloads of all parts' events of one kind."""
        return [payload for part in self.parts for payload in part.results.get(kind, [])]


def write_report(report: Report, markdown: str, output_directory: Path) -> None:
    """Replace `gpu_report.json` and `gpu_report.md` in `output_directory`, each atomically."""
    # `cc12m.files` is not used, since the report must also work if `cc12m` cannot be imported.
    for suffix, text in (("json", json.dumps(asdict(report), indent=2) + "\n"), ("md", markdown)):
        temporary_path = output_directory / f".gpu_report.{suffix}.tmp"
        temporary_path.write_text(text, encoding="utf-8")
        temporary_path.replace(output_directory / f"gpu_report.{suffix}")
