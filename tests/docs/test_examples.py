"""Runs every example in the manual, each in a fresh copy of conftest.py's files."""

import re

import numpy as np
import pytest

from cc12m.cache import Cache
from cc12m.cli import app
from cc12m.curation.preset import Preset
from cc12m.data.corpus import open_corpus
from cc12m.data.datasets.paths import load_layout
from cc12m.errors import DataError
from cc12m.experiments.scales import FLICKR8K, configured
from fixtures.documented_commands import CC12M, REGRESSION, check_command, list_options
from fixtures.manual import PAGES, ROOT, find_elements, is_command, split_commands
from fixtures.sample_files import write_photos

PLACEHOLDERS = {
    "TABLE": "cc3m",
    "REFERENCES": "references.json",
    "PREDICTIONS": "predictions.json",
    "RESULTS...": "out",
    "MODEL": "out/flickr8k/flickr30k/large-corpus-fine-tuned/seed-0",
    "DATASET": "flickr8k",
    "FLICKR8K": "flickr8k",
    "--data DIR": "--data flickr8k",
}

# Commands that match this pattern are parsed, but not run.
PARSE_ONLY_PATTERN = re.compile(
    r"""
    --scale\ paper          # The real datasets, and GPUs.
    | --ray | --dist-url    # A cluster.
    | [\ =][/~] | \$        # Files outside the example's directory.
    """,
    re.VERBOSE,
)

_REFERENCES = [[f"a dog and {n} cats", f"{n} cats on a beach"] for n in range(60)]
_RANDOM = np.random.default_rng(0)
# The variables that a page's examples use without defining them.
PREDEFINED_VARIABLES = {
    "scoring.md": {
        "references": _REFERENCES,
        "predictions": [f"{n} cats" for n in range(60)],
        "out_of_domain": [1, 2, 3],
        "training_references": _RANDOM.integers(1, 9, (60, 5, 8)) * (np.arange(8) < 7),
        "images": [3, 7],
        "samples": _RANDOM.integers(0, 9, (2 * 4, 8)),
        "greedy": _RANDOM.integers(0, 9, (2, 8)),
        "validation_batches": [([f"{n} cats"], [n]) for n in range(60)],
    },
    "recall.md": {
        "images": _RANDOM.normal(size=(10, 8)),
        "texts": _RANDOM.normal(size=(50, 8)),
        "image_of": np.arange(50) // 5,
    },
}

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parametrize_blocks(*kinds):
    return pytest.mark.parametrize("block", find_elements(*kinds), ids=str)


def fill_placeholders(text):
    return re.sub(
        "|".join(map(re.escape, PLACEHOLDERS)), lambda match: PLACEHOLDERS[match[0]], text
    )


def add_private_cache(arguments, directory):
    """Point `cc12m cache` at a new cache that contains every stage that the command names."""
    for stage in ("models", "features"):
        stage_directory = Cache(directory).build_stage(
            stage, 1, 0, lambda path: (path / "file").touch()
        )
        arguments = [
            re.sub(rf"{stage}/\w+", f"{stage}/{stage_directory.name}", word) for word in arguments
        ]
    return [*arguments, "--cache", str(directory)]


@parametrize_blocks("sh")
def test_commands_run(block, workspace, pytestconfig, tmp_path):
    for words in split_commands(fill_placeholders(block.text)):
        for arguments in check_command(words, pytestconfig):
            if PARSE_ONLY_PATTERN.search(" " + " ".join(words[1:])):
                continue
            if arguments[0] == "cache":
                arguments = add_private_cache(arguments, tmp_path / "cache")
            # `data check` is documented on a directory that lacks the paper's datasets.
            expected_exit_codes = (1,) if arguments[0] == "data" else (0, None)
            assert app(arguments, standalone_mode=False) in expected_exit_codes, words


@pytest.mark.parametrize(
    "page",
    sorted({block.page for block in find_elements("python", "diff")}),
    ids=lambda page: page.name,
)
def test_python_runs(page, workspace):
    """A page's blocks share their variables and files. A diff runs without its removed lines."""
    variables = dict(PREDEFINED_VARIABLES.get(page.name, {}))
    for block in find_elements("python", "diff", pages=[page]):
        code = re.sub(r"(?m)^(-.*|[+ ])", "", block.text) if block.kind == "diff" else block.text
        # The leading newlines make tracebacks show the page's line numbers.
        exec(compile("\n" * block.line + code, page, "exec"), variables)


@parametrize_blocks("toml")
def test_toml_blocks_load_as_a_scale_a_preset_or_a_data_layout(block, tmp_path):
    path = tmp_path / "paths.toml"
    path.write_text(block.text)
    readers = [
        lambda: configured(FLICKR8K, path),
        lambda: Preset.load("cc12m", path),
        lambda: load_layout(tmp_path),
    ]
    errors = []
    for read in readers:
        try:
            read()
        except DataError as error:
            errors.append(str(error))
    assert len(errors) < len(readers), "\n".join(errors)


@parametrize_blocks("csv")
def test_tables_open_as_a_corpus(block, tmp_path):
    photos = re.findall(r"(?m)^\S+\.jpg", block.text)
    write_photos(tmp_path, dict.fromkeys(photos, 0))
    (tmp_path / "captions.csv").write_text(block.text)
    assert len([sample for sample in open_corpus(tmp_path) if sample.image]) == len(photos)


@parametrize_pages
def test_commands_in_sentences_and_tables_parse(page, pytestconfig):
    for span in find_elements("span", pages=[page]):
        if not is_command(span.text):
            continue
        for words in split_commands(span.text):
            list(check_command(words, pytestconfig, is_complete=False))


@parametrize_pages
def test_options_in_sentences_and_tables_exist(page):
    spans = [
        span.text for span in find_elements("span", pages=[page]) if span.text.startswith("--")
    ]
    documented = {option for span in spans for option in re.findall(r"--[\w-]+", span)}
    cli_options = list_options(CC12M) | list_options(REGRESSION)
    script_paths = [
        ROOT / "noxfile.py",
        ROOT / "tests/kernels/compile_report.py",
        *ROOT.glob("tools/**/*.py"),
    ]
    scripts = "".join(path.read_text("utf-8") for path in script_paths)
    assert {option for option in documented - cli_options if f'"{option}"' not in scripts} == set()


@parametrize_pages
def test_environment_variables_are_read_somewhere(page, project_source_code):
    documented = set(re.findall(r"\bCC12M_\w+", page.read_text("utf-8")))
    assert {name for name in documented if f'"{name}"' not in project_source_code} == set()


@pytest.fixture(scope="module")
def project_source_code():
    files = [
        ROOT / "conftest.py",
        *ROOT.glob("repro/**/*.py"),
        *ROOT.glob("tests/**/*.py"),
        *ROOT.glob("tools/**/*.py"),
    ]
    return "".join(file.read_text("utf-8") for file in files)
