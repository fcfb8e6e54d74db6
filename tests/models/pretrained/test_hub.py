"""Locating and downloading pretrained models."""

import hashlib
import os
import shutil

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import httpx

from cc12m.errors import DataError, UserError
from cc12m.models.pretrained.hub import resolve_snapshot

NAME = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
MOCK_NAME = "owner/model"
MOCK_REVISION = "a" * 40
MOCK_FILES = {"config.json": b"{}", "model.safetensors": b"weights"}


@pytest.fixture
def snapshot_copy(tmp_path, monkeypatch):
    """The snapshot directory of a real model, in a private copy of the Hugging Face cache."""
    repository = resolve_snapshot(NAME, REVISION).directory.parents[1]
    shutil.copytree(repository, tmp_path / repository.name, symlinks=True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    return tmp_path / repository.name / "snapshots" / REVISION


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    """Use an empty cache, and return a function that sets the handler of all HTTP requests."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    def set_handler(handle_request):
        monkeypatch.setattr(
            httpx.HTTPTransport, "handle_request", lambda _, request: handle_request(request)
        )

    return set_handler


def serve_mock_model(request):
    """Answer the revision, file listing and file requests of `snapshot_download`."""
    path = request.url.path
    if "/resolve/" in path:
        content = MOCK_FILES[path.rpartition("/")[2]]
        headers = {"X-Repo-Commit": MOCK_REVISION, "ETag": hashlib.sha1(content).hexdigest()}
        return httpx.Response(200, headers=headers, content=content)
    if "/tree/" in path:
        listing = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in MOCK_FILES.items()
        ]
        return httpx.Response(200, json=listing)
    siblings = [{"rfilename": name} for name in MOCK_FILES]
    return httpx.Response(200, json={"id": MOCK_NAME, "sha": MOCK_REVISION, "siblings": siblings})


@pytest.mark.parametrize("has_listing", [True, False])
def test_partial_download_is_rejected_offline_and_completed_online(
    snapshot_copy, has_listing, monkeypatch
):
    required_files = []
    if not has_listing:  # transformers' own downloads cache no file listing.
        shutil.rmtree(snapshot_copy.parents[1] / "trees")
        required_files = ["preprocessor_config.json"]
    config_path = snapshot_copy / "preprocessor_config.json"
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert resolve_snapshot(NAME, REVISION, required_files).directory == snapshot_copy
        config_path.resolve().unlink()
        config_path.unlink()
        with pytest.raises(UserError, match=f"Could not download.*{NAME}"):
            resolve_snapshot(NAME, REVISION, required_files)
    assert resolve_snapshot(NAME, REVISION, required_files).revision == REVISION
    assert config_path.is_file()


def test_sharded_weights_require_every_shard(tmp_path):
    for name in ("config.json", "model-00002-of-00002.safetensors"):
        (tmp_path / name).touch()
    with pytest.raises(DataError, match="missing"):
        resolve_snapshot(str(tmp_path))
    (tmp_path / "model-00001-of-00002.safetensors").touch()
    assert resolve_snapshot(str(tmp_path)).directory == tmp_path


@pytest.mark.parametrize(("configured", "expected"), [(1_500_000_000, 86_400), (45, 45)])
def test_request_timeouts_are_capped_at_one_day(mock_hub, monkeypatch, configured, expected):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", configured)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", configured)
    timeouts = set()

    def record_timeouts(request):
        timeouts.update(request.extensions["timeout"].values())
        return serve_mock_model(request)

    mock_hub(record_timeouts)
    snapshot = resolve_snapshot(MOCK_NAME)
    assert (snapshot.directory / "model.safetensors").read_bytes() == b"weights"
    assert max(timeouts - {None}) == expected


@pytest.mark.parametrize("error_class", [httpx.ConnectError, OverflowError])
def test_download_error_shows_the_first_line_of_its_cause(mock_hub, error_class):
    def raise_error(request):
        raise error_class("first line\nsecond line")

    mock_hub(raise_error)
    with pytest.raises(UserError) as error:
        resolve_snapshot(MOCK_NAME)
    assert f"Hugging Face ({error_class.__name__}: first line). Check" in str(error.value)


@pytest.mark.parametrize("status_code", [401, 403], ids=["not logged in", "terms not accepted"])
@pytest.mark.parametrize("denied_path", ["/api/", "/resolve/"], ids=["metadata", "files"])
def test_gated_model_error_says_to_accept_the_terms_and_log_in(mock_hub, status_code, denied_path):
    def deny_access(request):
        if denied_path in request.url.path:
            return httpx.Response(status_code, headers={"X-Error-Code": "GatedRepo"})
        return serve_mock_model(request)

    mock_hub(deny_access)
    with pytest.raises(UserError, match=f"Accept its terms at .*/{MOCK_NAME}.*hf auth login"):
        resolve_snapshot(MOCK_NAME)


def test_the_revision_of_a_local_model_depends_on_its_weights_and_not_its_path(tmp_path):
    revisions = []
    for name, weights in [("original", b"1234"), ("copy", b"1234"), ("retrained", b"5678")]:
        (tmp_path / name).mkdir()
        for file_name, content in (MOCK_FILES | {"model.safetensors": weights}).items():
            (tmp_path / name / file_name).write_bytes(content)
            os.utime(tmp_path / name / file_name, ns=(0, 0))
        revisions.append(resolve_snapshot(str(tmp_path / name), "an earlier revision").revision)
    original, copy, retrained = revisions
    assert original == copy != retrained
