"""Runs the commands at each limit and far past it, under a memory cap, for docs/data.md.

    python tests/support/limit_trials.py [--models DIR] [WORD]

It prints the CPU time and the peak memory of each trial whose name contains WORD. Linux only.
DIR is the output of `cc12m reproduce all`. With it, `caption` and `search` are measured too.
"""

import argparse
import itertools
import os
import re
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from PIL import Image

from fixtures.sample_files import encode_image

MEMORY_LIMIT_BYTES = 3 * 2**30
# Not RLIMIT_AS, which would count the libraries that torch maps.
SET_MEMORY_LIMIT_CODE = "import resource; resource.setrlimit(resource.RLIMIT_DATA, ({0}, {0}))"


def make_image_with_declared_size(image_format, width, height):
    """Return an 8 x 8 image whose header declares `width` x `height`."""
    content = bytearray(encode_image(Image.new("RGB", (8, 8)), image_format))
    if image_format == "JPEG":
        # The size is stored 5 bytes after the start of the SOF0 marker.
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, height, width)
    else:
        # The IHDR chunk is bytes 12 to 28, with the size at byte 16. Its CRC32 follows it.
        struct.pack_into(">II", content, 16, width, height)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    return bytes(content)


def create_nested_directories(directory, levels):
    for _ in range(levels):
        directory = directory / "a"
        directory.mkdir()
    return directory


def _write_file(name, text):
    Path(name).write_text(text)
    return name


def _make_words(characters):
    """Return a text of distinct words, `characters` long.

    The words are so long that the longest allowed caption is under METEOR's limit of 10,000 words.
    """
    word_count = characters // len("w000000000 ") + 1
    return " ".join(f"w{n:09d}" for n in range(word_count))[:characters]


def _prepare_score(characters=5, levels=1):
    nested_lists = "[" * levels + "]" * levels
    rows = [
        f'{{"id": {n}, "caption": "{text}", "x": {nested_lists}}}'
        for n, text in enumerate(["a dog", _make_words(characters)])
    ]
    path = _write_file("captions.jsonl", "\n".join(rows))
    return ["score", path, path]


def _write_pairs(characters):
    rows = [f"https://example.org/a.jpg\t{text}\n" for text in ("a dog", _make_words(characters))]
    return _write_file("pairs.tsv", "".join(rows))


def _prepare_curate(location):
    model_rules = ("unsafe_image", "agreement", "person_names")
    skip_options = [f"--skip={rule}" for rule in model_rules]
    return ["curate", location, "--out=out", "--workers=1", *skip_options]


def _write_photo(image_format, size, has_pixel_data):
    Path("in").mkdir()
    _write_file("in/a.txt", "A dog on a beach")
    if has_pixel_data:
        Image.new("RGB", size, "red").save(f"in/a.{image_format.lower()}", compress_level=1)
    else:
        Path(f"in/a.{image_format.lower()}").write_bytes(
            make_image_with_declared_size(image_format, *size)
        )
    return "in"


def _prepare_nested_config(levels):
    settings = _write_file("a.toml", ".".join("x" * levels) + " = 1")
    return [*_prepare_curate(_write_pairs(5)), "--config", settings]


def _prepare_nested_directories(levels):
    deepest_directory = create_nested_directories(Path(), levels)
    (deepest_directory / "a.jpg").write_bytes(make_image_with_declared_size("JPEG", 8, 8))
    (deepest_directory / "a.txt").write_text("a dog")
    return ["stats", "."]


TRIALS = {
    "score, a short caption": _prepare_score,
    "score, 100,000 characters": lambda: _prepare_score(100_000),
    "score, 15 million characters": lambda: _prepare_score(15_000_000),
    "score, JSON 100 deep": lambda: _prepare_score(levels=100),
    "score, JSON a million deep": lambda: _prepare_score(levels=1_000_000),
    "stats, a short caption": lambda: ["stats", _write_pairs(5)],
    "stats, 100,000 characters": lambda: ["stats", _write_pairs(100_000)],
    "stats, 15 million characters": lambda: ["stats", _write_pairs(15_000_000)],
    "stats, directories 100 deep": lambda: _prepare_nested_directories(100),
    "stats, directories 1,500 deep": lambda: _prepare_nested_directories(1500),
    "curate, 100,000 characters": lambda: _prepare_curate(_write_pairs(100_000)),
    "curate, 15 million characters": lambda: _prepare_curate(_write_pairs(15_000_000)),
    "curate, TOML 100 deep": lambda: _prepare_nested_config(100),
    "curate, TOML a million deep": lambda: _prepare_nested_config(1_000_000),
}
# The arguments of `_write_photo`: the format, the size and `has_pixel_data`.
PHOTOS = {
    "a small JPEG": ("JPEG", (500, 500), True),
    "a JPEG of 500 million pixels": ("JPEG", (25_000, 20_000), True),
    "a PNG of 179 million pixels": ("PNG", (13_377, 13_377), True),
    "a PNG that claims 4 billion": ("PNG", (65_000, 65_000), False),
}


def iter_trials(models_directory):
    """Yield each trial's name, and a function that writes its input and returns its arguments."""
    yield from TRIALS.items()
    commands = {"curate": _prepare_curate}
    if models_directory:
        captioner, matcher = (
            min(models_directory.glob(f"{table}/*/**/config.json")).parent
            for table in ("nocaps", "flickr30k")
        )
        commands["caption"] = lambda directory: ["caption", captioner, directory]
        commands["search"] = lambda directory: [
            "search",
            matcher,
            directory,
            "a dog",
            "--cache=cache",
        ]
    for (command, make_arguments), (name, photo) in itertools.product(
        commands.items(), PHOTOS.items()
    ):
        yield (
            f"{command}, {name}",
            lambda make=make_arguments, photo=photo: make(_write_photo(*photo)),
        )


def run_trial(arguments):
    """Run `cc12m`. Return its CPU seconds, its peak memory in MB and its error message."""
    # The child saves its /proc status at exit. getrusage would include the parent's peak memory.
    save_status = "atexit.register(shutil.copyfile, '/proc/self/status', '.status')"
    set_limit = SET_MEMORY_LIMIT_CODE.format(MEMORY_LIMIT_BYTES)
    code = f"{set_limit}; import atexit, shutil; {save_status}; import cc12m.cli as c; c.main()"
    before = os.times()
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True
    )
    after = os.times()
    peak_kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path(".status").read_text())[1])
    error = result.stderr.strip().rpartition("\n")[2] if result.returncode else ""
    user_seconds = after.children_user - before.children_user
    system_seconds = after.children_system - before.children_system
    return user_seconds + system_seconds, peak_kilobytes // 1024, error


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("word", nargs="?", default="")
    parser.add_argument("--models", type=lambda name: Path(name).resolve())
    options = parser.parse_args()
    for name, prepare in iter_trials(options.models):
        if options.word in name:
            directory = tempfile.mkdtemp()
            os.chdir(directory)
            seconds, megabytes, error = run_trial(prepare())
            print(f"{name:40} {seconds:5.1f} s {megabytes:5} MB  {error[:110]}", flush=True)
            # shutil.rmtree would overflow the stack on the deeply nested directories.
            subprocess.run(["rm", "-rf", directory], check=True)
