"""One session per table, and the project's checks. Most share one pinned environment."""

import hashlib
import re
import shutil
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "tests"]

_INSTALL_INPUT_GLOBS = ("constraints.txt", "pyproject.toml", "setup.py", "csrc/**/*.?pp")


@nox.session(venv_backend="venv", reuse_venv=True)
def environment(session: nox.Session) -> None:
    """Install the project and build its scorer, unless their inputs are unchanged."""
    paths = sorted(path for pattern in _INSTALL_INPUT_GLOBS for path in Path().glob(pattern))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    digest_path = Path(session.virtualenv.location, "installed-from")
    has_scorer = any(Path("repro/cc12m/metrics").glob("_scorer.*.so"))
    if not (has_scorer and digest_path.exists() and digest_path.read_text() == digest):
        # Not silent, because it takes minutes and may download several GB.
        session.install("--constraint", "constraints.txt", "--editable", ".[dev]", silent=False)
        digest_path.write_text(digest)


_session = nox.session(venv_backend="none", requires=["environment"])

# `nox -s regression tests` trains the demo tables once: `regression` keeps them here for `tests`.
_demo_directory = tempfile.TemporaryDirectory(prefix="cc12m-demo-")


def _run(session: nox.Session, program: str, *arguments: str) -> None:
    session.env["CC12M_DEMO_HOME"] = None if session.posargs else _demo_directory.name
    bin_directory = Path(session.cache_dir).parent.resolve() / "environment" / "bin"
    session.run(bin_directory / program, *arguments, external=True, stderr=None)


@_session
def reproduce_table_nocaps(session: nox.Session) -> None:
    """Novel-object captioning. Options follow `--`, such as `--scale flickr8k --data DIR`."""
    _run(session, "cc12m", "reproduce", "nocaps", *session.posargs)


@_session
def reproduce_table_coco(session: nox.Session) -> None:
    """COCO and nocaps scores by the number of fine-tuning steps."""
    _run(session, "cc12m", "reproduce", "coco", *session.posargs)


@_session
def reproduce_table_locnar(session: nox.Session) -> None:
    """Long captions, on Localized Narratives."""
    _run(session, "cc12m", "reproduce", "locnar", *session.posargs)


@_session
def reproduce_table_cc3m(session: nox.Session) -> None:
    """CC3M's own benchmark, with and without CC12M."""
    _run(session, "cc12m", "reproduce", "cc3m", *session.posargs)


@_session
def reproduce_table_flickr30k(session: nox.Session) -> None:
    """Image retrieval with a dual encoder."""
    _run(session, "cc12m", "reproduce", "flickr30k", *session.posargs)


@_session
def ablate_filters(session: nox.Session) -> None:
    """The effect of each curation rule, on a synthetic pool or on the pool that follows `--`."""
    if session.posargs:
        _run(session, "cc12m", "ablate", *session.posargs)
        return
    pool = "out/demo-pool"
    if not any(Path(pool).glob("*.tar")):
        _run(session, "cc12m", "demo-pool", "--out", pool, "--pairs", "1000")
    options = ["--scale", "demo", "--holdout", "0.2", "--skip", "unsafe_image,agreement"]
    note = "The pool is synthetic. This tests the code, and is not evidence about web data."
    _run(session, "cc12m", "ablate", pool, *options, "--note", note, "--out", "out/demo-ablation")


@_session
def leaderboard(session: nox.Session) -> None:
    """Build the site in out/leaderboard, from the committed records and any that follow `--`."""
    _run(session, "cc12m", "leaderboard", "leaderboard/results", *session.posargs)


@_session
def regression(session: nox.Session) -> None:
    """Retrain, rescore and compare with the committed records. See `-- --help`."""
    session.env["PYTHONPATH"] = "tools"
    _run(session, "python", "-m", "regression", *session.posargs)


@_session
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments after `--` go to pytest."""
    _run(session, "pytest", *session.posargs)


@_session
def benchmarks(session: nox.Session) -> None:
    """Time each feature and its baselines."""
    _run(session, "pytest", "--benchmark-only", *session.posargs)


@_session
def lint(session: nox.Session) -> None:
    """Check style, types and import layers."""
    _run(session, "ruff", "check")
    _run(session, "ruff", "format", "--check")
    _run(session, "mypy")
    _run(session, "lint-imports")


@_session
def sanitize(session: nox.Session) -> None:
    """Run the C++ scorer under ASan and UBSan, and fuzz the tokenizer."""
    _run(session, "python", "tools/sanitize.py", *session.posargs)


@_session
def gpu_report(session: nox.Session) -> None:
    """Test, benchmark and profile on the GPU, or in Triton's interpreter if there is none."""
    _run(session, "python", "tools/gpu_report", *session.posargs)


# `wheels` keeps its results here, for `latest` and `scorer`.
_wheel_directory = tempfile.TemporaryDirectory(prefix="cc12m-wheels-")


@nox.session(venv_backend="venv", reuse_venv=False)
def wheels(session: nox.Session) -> None:
    """Build the wheels of `cc12m` and `cc12m-scorer`, each from its sdist.

    Both builds run in this environment, so that with ccache the C++ is compiled only once.
    """
    session.install("build", *nox.project.load_toml("pyproject.toml")["build-system"]["requires"])
    # Built from a copy, so that stale build outputs cannot supply a file that the sdist omits.
    ignore = shutil.ignore_patterns(".*", "build", "out", "*.egg-info", "*.so", "__pycache__")
    source = shutil.copytree(".", f"{_wheel_directory.name}/source", symlinks=True, ignore=ignore)
    for project in (source, f"{source}/packaging/scorer"):
        options = "--no-isolation", "--outdir", _wheel_directory.name
        session.run("python", "-m", "build", *options, project, silent=True)


def _find_wheel(name: str) -> str:
    (wheel,) = Path(_wheel_directory.name).glob(f"{name}-*.whl")
    return str(wheel)


@nox.session(venv_backend="venv", reuse_venv=False, requires=["wheels"])
def scorer(session: nox.Session) -> None:
    """Install only `cc12m-scorer`, with the oldest NumPy that it allows, and run its commands."""
    session.install(_find_wheel("cc12m_scorer"), "numpy==1.26.*")
    session.run("python", "tools/smoke_test_scorer.py")


@nox.session(venv_backend="venv", reuse_venv=False, requires=["wheels"])
def latest(session: nox.Session) -> None:
    """Install the wheel with the newest libraries, and run the commands outside the checkout.

    torch stays pinned, because its newest release may be a multi-GB CUDA build. Pass
    `-- --latest-torch` to upgrade it too.
    """
    pins = []
    if "--latest-torch" not in session.posargs:
        pins = re.findall(r"(?m)^torch==\S+", Path("constraints.txt").read_text())
    session.install("--no-compile", _find_wheel("cc12m"), *pins)
    session.run("python", "-m", "pip", "freeze")
    session.run("python", "tools/smoke_test.py")
