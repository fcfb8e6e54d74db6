"""Building, caching and validating METEOR's index, with small fakes of pycocoevalcap's tables."""

import gzip
import os
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from cc12m.errors import UserError
from cc12m.metrics import meteor
from cc12m.metrics._scorer import meteor as native
from oracles.meteor import compute_statistics

JAR_MEMBERS = {
    "function/english.words": b"the\n",
    "nonbreaking/english.prefixes": b"#Titles\n\nMr\nNo #NUMERIC_ONLY#\n",
    "synonym/english.synsets": b"blick\n007 008\nwug\n008\n",
    "synonym/english.exceptions": b"wug\nweg wog\n",
}
PARAPHRASES = b"0.1\ndax\nfep\n0.2\ndax\ntoma zav\n0.3\nfep fep\ndax\n"

# Each pair in `score_pairs` has one match, so its score is the weight of that match type.
EXPECTED_SCORES = [0.6, 0.8, 0.6]
TABLES_DIGEST = 1

LOAD_INDEX_SCRIPT = """
from cc12m.metrics.meteor_index import load_index

load_index()
"""
SLOW_BUILD_PATCH = """
import gzip, time

def open_slowly(path, original_open=gzip.open):
    time.sleep(1)
    return original_open(path)

gzip.open = open_slowly
"""
KILL_BEFORE_RENAME_PATCH = """
import os, pathlib, signal

pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
"""


def install_tables(site_directory, paraphrases=PARAPHRASES):
    directory = site_directory / "pycocoevalcap" / "meteor"
    (directory / "data").mkdir(parents=True, exist_ok=True)
    (directory / "data/paraphrase-en.gz").write_bytes(gzip.compress(paraphrases, mtime=0))
    with zipfile.ZipFile(directory / "meteor-1.5.jar", "w") as jar:
        for name, content in JAR_MEMBERS.items():
            jar.writestr(zipfile.ZipInfo(name), content)
    return directory


@pytest.fixture(autouse=True)
def tables_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CC12M_CACHE", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    return install_tables(tmp_path / "site")


def score_pairs():
    rows = compute_statistics([["toma zav"], ["blick"], ["dax"]], ["dax", "wog", "fep"])
    return meteor.score(rows).round(9).tolist()


def find_index_file(tmp_path):
    (path,) = tmp_path.glob("cache/meteor/*.index")
    return path


def replace_file(path, content):
    """Write a new inode, because this process may have the old file memory-mapped."""
    path.unlink()
    path.write_bytes(content)


def start_python(script):
    return subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)


def build_index_data(chunk_size=1000):
    chunks = (
        PARAPHRASES[start : start + chunk_size] for start in range(0, len(PARAPHRASES), chunk_size)
    )
    return native.build_index(*JAR_MEMBERS.values(), lambda: next(chunks, b""), TABLES_DIGEST)


def test_index_is_built_once_with_one_notice(capsys):
    assert score_pairs() == score_pairs() == EXPECTED_SCORES
    stdout, stderr = capsys.readouterr()
    assert (stdout, stderr.count("\n")) == ("", 1)
    assert start_python(LOAD_INDEX_SCRIPT).communicate() == (None, "")


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[:-4], id="truncated"),
        pytest.param(lambda content: content[:-1], id="truncated inside a uint32"),
        pytest.param(lambda content: content + bytes(4), id="extended"),
        pytest.param(lambda content: bytes(len(content)), id="zeroed"),
        pytest.param(lambda content: content[:-9] + b"\x7f" + content[-8:], id="one byte changed"),
        pytest.param(lambda content: b"not an index" * 100, id="other format"),
        pytest.param(lambda content: build_index_data().tobytes(), id="other tables digest"),
    ],
)
def test_invalid_index_is_rebuilt(tmp_path, corrupt):
    score_pairs()
    path = find_index_file(tmp_path)
    valid_content = path.read_bytes()
    replace_file(path, corrupt(valid_content))
    assert score_pairs() == EXPECTED_SCORES
    assert path.read_bytes() == valid_content


def test_every_flipped_bit_and_truncation_is_detected():
    index_data = build_index_data()
    native.Index(index_data, TABLES_DIGEST, 1)
    for offset in range(len(index_data)):
        with pytest.raises(native.InvalidIndexError):
            native.Index(index_data[:offset].copy(), TABLES_DIGEST, 1)
        for bit in range(32):
            corrupted = index_data.copy()
            corrupted[offset] ^= np.uint32(1 << bit)
            with pytest.raises(native.InvalidIndexError):
                native.Index(corrupted, TABLES_DIGEST, 1)


@pytest.mark.parametrize("chunk_size", [1, 2, 7])
def test_index_does_not_depend_on_read_chunk_size(chunk_size):
    np.testing.assert_array_equal(build_index_data(chunk_size), build_index_data())


def test_changed_tables_trigger_rebuild(tmp_path):
    assert score_pairs() == EXPECTED_SCORES
    install_tables(tmp_path / "site", PARAPHRASES.replace(b"zav", b"zov"))
    assert score_pairs() == [0, 0.8, 0.6]


def test_concurrent_processes_build_index_once():
    processes = [start_python(SLOW_BUILD_PATCH + LOAD_INDEX_SCRIPT) for _ in range(4)]
    stderr = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0] * 4
    assert stderr.count("Compiling") == 1
    assert score_pairs() == EXPECTED_SCORES


def test_next_build_cleans_up_after_killed_build(tmp_path):
    process = start_python(KILL_BEFORE_RENAME_PATCH + LOAD_INDEX_SCRIPT)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert score_pairs() == EXPECTED_SCORES
    file_names = {path.name for path in tmp_path.glob("cache/meteor/*")}
    assert file_names == {"lock", find_index_file(tmp_path).name}


def test_index_is_kept_in_memory_if_cache_is_unwritable(tmp_path, capsys):
    # Unlike permissions, a regular file at this path also stops root from creating the directory.
    (tmp_path / "cache").write_text("not a directory")
    assert score_pairs() == score_pairs() == EXPECTED_SCORES
    assert capsys.readouterr().err.count("CC12M_CACHE") == 1


def test_vendored_copy_without_paraphrases_is_skipped(tmp_path, monkeypatch):
    (install_tables(tmp_path / "vendored") / "data/paraphrase-en.gz").unlink()
    monkeypatch.syspath_prepend(tmp_path / "vendored")
    assert score_pairs() == EXPECTED_SCORES


def test_missing_pycocoevalcap_error_has_install_command(monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    monkeypatch.setitem(sys.modules, "pycocoevalcap", None)
    with pytest.raises(UserError, match=r"pip install .*pycocoevalcap==1\.2"):
        score_pairs()


@pytest.mark.parametrize(
    ("file_name", "corrupt"),
    [
        ("meteor-1.5.jar", lambda content: content[:-30]),
        ("meteor-1.5.jar", lambda content: content.replace(b"synsets", b"sunsets")),
        ("data/paraphrase-en.gz", lambda content: content[:-10]),
        ("data/paraphrase-en.gz", lambda content: b"version https://git-lfs.github.com/spec/v1\n"),
        ("data/paraphrase-en.gz", lambda content: gzip.compress(b"0.1\ndax\n")),
    ],
)
def test_corrupt_table_is_reported_and_no_index_is_written(
    tables_directory, tmp_path, file_name, corrupt
):
    path = tables_directory / file_name
    replace_file(path, corrupt(path.read_bytes()))
    with pytest.raises(UserError, match=f"{file_name}: corrupt .* Restore it"):
        score_pairs()
    assert not list(tmp_path.glob("cache/meteor/*.index"))


def test_importing_meteor_loads_neither_torch_nor_pydantic():
    script = "import sys, cc12m.metrics.meteor; assert not {'torch', 'pydantic'} & set(sys.modules)"
    assert start_python(script).communicate() == (None, "")
