"""Runs the scorer's tests and tools/fuzz.py under AddressSanitizer and UndefinedBehaviorSanitizer.

It builds in a temporary directory, and fails on any sanitizer report. Requires g++ on Linux.

    python tools/sanitize.py
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11

ROOT = Path(__file__).resolve().parents[1]

# setup.py is bypassed because Python's default flags include -fwrapv, which hides signed overflow.
COMPILER_FLAGS = [
    *("-std=c++17", "-g1", "-fPIC", "-fvisibility=hidden", "-fno-omit-frame-pointer"),
    *("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"),
    # Captions share one allocation, so ASan misses a read past a caption's end. This detects it.
    "-D_GLIBCXX_ASSERTIONS",
]
INCLUDE_DIRECTORIES = [ROOT / "csrc", pybind11.get_include(), sysconfig.get_path("include")]

# Runs before each script, to assert that it imports the sanitized copy of cc12m.
IMPORT_CHECK = "import runpy, sys, cc12m; assert cc12m.__file__.startswith(sys.argv.pop(1)); "
TEST_SCRIPT = "runpy.run_module('pytest', run_name='__main__')"
FUZZ_SCRIPT = "runpy.run_path('tools/fuzz.py', run_name='__main__')"
# pytest's default --capture=fd would discard the sanitizer's report when the process aborts.
PYTEST_OPTIONS = [
    "-q",
    "--capture=sys",
    "-p",
    "no:cacheprovider",
    "tests/metrics",
    "tests/cocoeval",
]


def build_sanitized_package(build_directory: Path) -> None:
    """Copy the cc12m package to `build_directory`, and compile its extension with sanitizers."""
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    package = shutil.copytree(ROOT / "repro/cc12m", build_directory / "cc12m", ignore=ignored)

    def compile_source(source: Path) -> Path:
        object_path = build_directory / f"{source.parent.name}-{source.stem}.o"
        # Optimising pybind11's templates would dominate the build time.
        optimization_flag = "-O0" if source.parent.name == "bindings" else "-O1"
        includes = [f"-I{path}" for path in INCLUDE_DIRECTORIES]
        subprocess.run(
            ["g++", *COMPILER_FLAGS, optimization_flag, *includes, "-c", source, "-o", object_path],
            check=True,
        )
        return object_path

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_source, sorted((ROOT / "csrc").rglob("*.cpp"))))
    extension = package / "metrics" / f"_scorer{sysconfig.get_config_var('EXT_SUFFIX')}"
    # The linker keeps the first definition of an inline function, so optimised objects go first.
    objects.sort(key=lambda object_path: object_path.name.startswith("bindings"))
    subprocess.run(["g++", *COMPILER_FLAGS, "-shared", *objects, "-o", extension], check=True)


def build_environment(build_directory: Path) -> dict[str, str]:
    """Return the environment variables for running Python on the package in `build_directory`."""
    # Python does not link libstdc++, and ASan needs it at start-up to intercept C++ exceptions.
    preloaded = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return os.environ | {
        "LD_PRELOAD": " ".join(preloaded),
        # Python does not free all memory at exit. log_path also collects subprocesses' reports.
        "ASAN_OPTIONS": f"detect_leaks=0:abort_on_error=1:log_path={build_directory / 'report'}",
        "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1",
        "PYTHONPATH": str(build_directory),
        "CC12M_CACHE": str(build_directory / "cache"),
        # Skip the tests that need Java or real data: they spend their time in pycocoevalcap.
        "PATH": "",
        "CC12M_TEST_DATA": "",
    }


def main() -> int:
    with tempfile.TemporaryDirectory() as temporary_name:
        build_directory = Path(temporary_name)
        print("Building with sanitizers", file=sys.stderr)
        build_sanitized_package(build_directory)
        environment = build_environment(build_directory)

        def start_script(script: str, *options: str) -> subprocess.Popen[bytes]:
            command = [sys.executable, "-c", IMPORT_CHECK + script, temporary_name, *options]
            return subprocess.Popen(command, cwd=ROOT, env=environment)

        with start_script(TEST_SCRIPT, *PYTEST_OPTIONS) as tests, start_script(FUZZ_SCRIPT) as fuzz:
            failed = any([tests.wait(), fuzz.wait()])
        reports = [path.read_text() for path in build_directory.glob("report.*")]
    failed = failed or bool(reports)
    print(*reports, "FAILED" if failed else "No sanitizer reports", sep="\n", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
