"""Counts checks and collects a message for each failure."""

from dataclasses import dataclass, field

from cc12m.results import Estimate, Record

_DEFAULT_TOLERANCE = 1e-9


@dataclass
class CheckLog:
    """The outcome of all checks so far. A failure is recorded, and does not raise."""

    check_count: int = 0
    failures: list[str] = field(default_factory=list)

    def expect(self, condition: bool, location: str, problem: str) -> None:
        """Record `problem` at `location` if `condition` is false."""
        self.check_count += 1
        if not condition:
            self.failures.append(f"{location}: {problem}")

    def expect_close(
        self,
        location: str,
        label: str,
        actual: float,
        expected: float,
        tolerance: float = _DEFAULT_TOLERANCE,
    ) -> None:
        """Expect `actual`, which `label` describes, within `tolerance` of the recorded value."""
        digits = 12 if tolerance == _DEFAULT_TOLERANCE else 7
        problem = f"{label} {actual:.{digits}g}, recorded {expected:.{digits}g} ± {tolerance:.2g}"
        self.expect(abs(actual - expected) <= tolerance, location, problem)

    def expect_same_estimate(
        self,
        location: str,
        label: str,
        actual: Estimate,
        expected: Estimate,
        tolerance: float = _DEFAULT_TOLERANCE,
    ) -> None:
        """Call `expect_close` on the value and on both interval bounds."""
        for name, value in expected:
            self.expect_close(location, f"{label} {name}", getattr(actual, name), value, tolerance)


def format_location(record: Record, row: str, column: str) -> str:
    """Describe one cell of `record` for a failure message."""
    return f"table {record.scale}/{record.table}, row {row!r}, metric {column!r}"
