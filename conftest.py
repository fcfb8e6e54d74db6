"""Fixtures for all tests. Imports only pytest, so that kernel tests run without the project."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The directory of real datasets that docs/development.md describes."""
    directory = os.environ.get("CC12M_TEST_DATA")
    if not directory:
        pytest.skip("set CC12M_TEST_DATA to the directory of real datasets")
    return Path(directory).resolve()


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Use one temporary cache, so that tests share a METEOR index and not the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC12M_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def ray_address():
    """The address of a two-core Ray cluster on the loopback interface."""
    from fixtures.local_ray import start_local_ray

    with start_local_ray() as address:
        yield address
