"""Builds the C++ scorer, for both distributions. Everything else is declared in pyproject.toml."""

from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup


def list_sources(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path("csrc").rglob(pattern))


ParallelCompile().install()
setup(
    ext_modules=[
        Pybind11Extension(
            "cc12m.metrics._scorer",
            list_sources("*.cpp"),
            depends=list_sources("*.hpp"),
            include_dirs=["csrc"],
            cxx_std=17,
        )
    ]
)
