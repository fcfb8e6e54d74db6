"""Replacing a command's own files in an output directory, and no others."""

import random
import shutil

import pytest

from cc12m.errors import DataError
from cc12m.output_directory import Output


def open_output(directory, name="report", **options):
    patterns = [f"{name}.md", f"{name}/*.svg"]
    return Output(directory, name, marker=f"{name}.json", patterns=patterns, **options)


def write_files(directory, files):
    for relative_path, text in files.items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_text(text)


def commit_files(output, files):
    with output.stage() as staging_directory:
        write_files(staging_directory, files)


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_text()
        for path in directory.rglob("*")
        if path.is_file() and ".cc12m" not in path.parts
    }


def test_rerun_replaces_its_files_and_keeps_all_others(tmp_path):
    commit_files(open_output(tmp_path), {"report.json": "1", "report/old/a.svg": "1"})
    commit_files(open_output(tmp_path, "other"), {"other.json": "other"})
    write_files(tmp_path, {"report/notes.txt": "user"})
    open_output(tmp_path).check()
    commit_files(open_output(tmp_path), {"report.json": "2"})
    expected = {"report.json": "2", "other.json": "other", "report/notes.txt": "user"}
    assert read_files(tmp_path) == expected
    assert not (tmp_path / "report/old").exists()


@pytest.mark.parametrize(
    "user_path", ["report.json", "report.md", "report/a.svg", "report", "report.md/notes.txt"]
)
def test_user_file_is_refused_by_the_check_and_by_the_commit(tmp_path, user_path):
    write_files(tmp_path, {user_path: "user"})
    with pytest.raises(DataError, match="Move it, or choose another directory with --out"):
        open_output(tmp_path).check()
    assert len(list(tmp_path.iterdir())) == 1
    files = {"report.json": "1", "report.md": "1", "report/a.svg": "1"}
    with pytest.raises(DataError, match="Move it"):
        commit_files(open_output(tmp_path), files)
    assert read_files(tmp_path) == {user_path: "user"}


def test_modified_file_is_neither_replaced_nor_deleted(tmp_path):
    commit_files(open_output(tmp_path), {"report.json": "1", "report.md": "ours"})
    (tmp_path / "report.md").write_text("user")
    with pytest.raises(DataError, match=r"report\.md: .* or it was modified"):
        open_output(tmp_path).check()
    commit_files(open_output(tmp_path), {"report.json": "2"})
    assert read_files(tmp_path) == {"report.json": "2", "report.md": "user"}


def test_copy_with_new_modification_times_can_be_rerun(tmp_path):
    commit_files(open_output(tmp_path / "a"), {"report.json": "1"})
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    commit_files(open_output(tmp_path / "b"), {"report.json": "2"})
    assert read_files(tmp_path / "b") == {"report.json": "2"}


def test_failed_run_keeps_the_previous_output(tmp_path):
    commit_files(open_output(tmp_path), {"report.json": "1"})
    with pytest.raises(TypeError):
        commit_files(open_output(tmp_path), {"report.json": "2", "report.md": None})
    assert read_files(tmp_path) == {"report.json": "1"}
    assert not (tmp_path / ".cc12m/report.work").exists()


@pytest.mark.parametrize("seed", range(10))
def test_interrupted_commits_leave_no_mixed_output_and_can_be_rerun(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    original_move = shutil.move

    def move_or_interrupt(source, destination):
        if rng.random() < 0.3:
            raise KeyboardInterrupt
        original_move(source, destination)

    monkeypatch.setattr(shutil, "move", move_or_interrupt)
    for version in range(10):
        names = ["report.json", *rng.sample(["report.md", "report/a.svg", "report/b.svg"], 2)]
        files = dict.fromkeys(names, str(version))
        open_output(tmp_path).check()
        try:
            commit_files(open_output(tmp_path), files)
        except KeyboardInterrupt:
            assert "report.json" not in read_files(tmp_path)
        else:
            assert read_files(tmp_path) == files


def test_lock_excludes_only_the_output_of_the_same_name(tmp_path):
    with open_output(tmp_path).lock():
        commit_files(open_output(tmp_path, "other"), {"other.json": "1"})
        with (
            pytest.raises(DataError, match="locked by another process"),
            open_output(tmp_path).lock(blocking=False),
        ):
            pass


def test_legacy_files_count_only_until_there_is_a_manifest(tmp_path):
    write_files(tmp_path, {"report.json": "old", "report.md": "old"})
    output = open_output(tmp_path, list_legacy_files=lambda: ["report.json", "report.md"])
    commit_files(output, {"report.json": "new"})
    assert read_files(tmp_path) == {"report.json": "new"}
    write_files(tmp_path, {"report.md": "user"})
    with pytest.raises(DataError, match=r"report\.md"):
        output.check()


def test_listed_paths_outside_the_directory_are_ignored(tmp_path):
    write_files(tmp_path, {"notes.txt": "user"})
    paths = ["../notes.txt", str(tmp_path / "notes.txt")]
    output = open_output(tmp_path / "out", list_legacy_files=lambda: paths)
    commit_files(output, {"report.json": "1"})
    assert read_files(tmp_path) == {"notes.txt": "user", "out/report.json": "1"}
