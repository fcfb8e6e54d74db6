"""Progress output when stderr is a file."""

from types import SimpleNamespace

from cc12m import progress


def test_first_line_comes_after_seconds_and_later_lines_once_a_minute(monkeypatch, capsys):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    with progress.track_progress("Work", total=100) as advance:
        for _ in range(100):
            clock.seconds += 1
            advance(1)
    lines = capsys.readouterr().err.splitlines()
    assert [line.partition(",")[0] for line in lines] == [
        "Work: 6/100",
        "Work: 67/100",
        "Work: done in 100 s",
    ]
