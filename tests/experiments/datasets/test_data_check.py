"""`cc12m data check`, and paths.toml."""

import shutil
import subprocess
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from cc12m.cache import Cache
from cc12m.cli import app
from cc12m.data.datasets.downloads import build_download_command
from cc12m.data.datasets.layout import DEFAULT_PATHS, DataLayout
from cc12m.errors import DataError
from cc12m.experiments.datasets.catalog import open_catalog
from cc12m.experiments.datasets.data_check import REQUIREMENTS, check_data
from cc12m.experiments.scales import PAPER
from cc12m.experiments.tables import TABLES
from fixtures.sample_files import make_jpeg, make_shard_members, write_tar


def run_check_command(data_directory, *options):
    result = CliRunner().invoke(app, ["data", "check", "--data", str(data_directory), *options])
    # The SystemExit of a non-zero status is not an Exception, but a crash is.
    assert not isinstance(result.exception, Exception), result.exception
    return result


def get_states_and_counts(data_directory):
    statuses = check_data(data_directory).statuses
    return {status.key: (status.state, status.image_count) for status in statuses}


def can_open_datasets(table, data_directory):
    try:
        catalog = open_catalog(PAPER, data_directory, "test", Cache())
        TABLES[table](catalog)
        return bool(catalog.vocabulary_sources)
    except DataError:
        return False


def test_table_is_ready_if_and_only_if_its_datasets_open(full_data_directory, tmp_path):
    root = full_data_directory
    assert run_check_command(root).exit_code == 0
    paths = [root / path for path in DEFAULT_PATHS.values() if (root / path).exists()]
    paths += [*root.glob("locnar/*"), root / "cc3m/cc3m-validation-0000.tar"]
    for path in paths:
        path.rename(tmp_path / "moved")
        report = check_data(root)
        for table in TABLES:
            is_ready = not report.find_blocking_datasets(table)
            assert is_ready == can_open_datasets(table, root), (path, table)
        (tmp_path / "moved").rename(path)


def test_coverage_counts_the_images_on_disk(full_data_directory):
    (full_data_directory / "nocaps/val/8.jpg").unlink()
    members = make_shard_members(range(100, 103)) | {"lost.txt": "no image"}
    write_tar(full_data_directory / "cc12m/00001.tar", members)
    statuses = check_data(full_data_directory, thorough=True).statuses
    counts = {status.key: status.image_count for status in statuses}
    assert [counts[key] for key in ("nocaps", "cc12m", "cc3m", "cc3m_dev")] == [8, 23, 10, 5]

    result = run_check_command(full_data_directory)
    assert result.exit_code == 0
    assert "ready 8 4,500 0.1%" in " ".join(result.stdout.split())
    assert result.stdout.count("wget") == 1
    assert f"-P {full_data_directory}/nocaps/val" in result.stdout


def test_only_the_selected_table_must_be_ready(data_directory):
    assert run_check_command(data_directory, "nocaps").exit_code == 0
    result = run_check_command(data_directory, "coco")
    assert result.exit_code == 1
    assert "coco: needs COCO val" in result.stdout
    assert "val2017.zip" in result.stdout
    assert "train2017.zip" not in result.stdout
    assert "open-images" not in result.stdout


def test_incomplete_download_is_an_error_with_a_download_command(data_directory):
    for path in sorted((data_directory / "coco/train2017").iterdir())[2:]:
        path.unlink()
    (data_directory / "cc12m/00000.tar").rename(data_directory / "cc12m/cc12m.tsv")
    result = run_check_command(data_directory, "nocaps")
    assert result.exit_code == 1
    assert "Errors" in result.stdout
    assert "8 of 10 images are missing" in result.stdout
    assert "zips/train2017.zip" in result.stdout
    assert "pixparse/cc12m-wds" in result.stdout


def test_thorough_check_reports_every_shard_with_a_corrupt_header(data_directory):
    for name in ("00001", "00002"):
        shard = write_tar(data_directory / f"cc12m/{name}.tar", make_shard_members(range(3)))
        shard.write_bytes(shard.read_bytes().replace(b"000000001.jpg", b"000000001.jpx"))
    assert run_check_command(data_directory, "nocaps").exit_code == 0
    result = run_check_command(data_directory, "nocaps", "--thorough")
    assert result.exit_code == 1
    assert "00001.tar, byte" in result.stdout
    assert "00002.tar, byte" in result.stdout


def test_paths_file_relocates_datasets_for_the_check_and_for_a_run(
    data_directory, tmp_path, monkeypatch
):
    expected = get_states_and_counts(data_directory)
    monkeypatch.setenv("HOME", str(tmp_path))
    (data_directory / "coco/train2017").rename(tmp_path / "lab photos")
    (data_directory / "cc12m").rename(tmp_path / "web")
    (data_directory / "nocaps/val").rename(tmp_path / "val")
    (data_directory / "paths.toml").write_text(
        f'coco_train_images = "~/lab photos"\ncc12m = "{tmp_path}/web/*.tar"\n'
        'nocaps-val-images = "../val"'
    )
    assert get_states_and_counts(data_directory) == expected
    assert can_open_datasets("nocaps", data_directory)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('cc12 = "x"', "no such setting. The nearest is cc12m"),
        ("cc12m = 3", "cc12m: input should be a valid string"),
        (r'cc12m = "D:\new"', "single quotes"),
    ],
)
def test_invalid_paths_file_is_reported(tmp_path, line, message):
    (tmp_path / "paths.toml").write_text(line)
    with pytest.raises(DataError, match=message):
        check_data(tmp_path)


def test_pattern_that_matches_both_splits_reads_each_separately(full_data_directory):
    (full_data_directory / "paths.toml").write_text('cc3m = "cc3m/*.tar"')
    states = get_states_and_counts(full_data_directory)
    assert (states["cc3m"], states["cc3m_dev"]) == (("ready", 10), ("ready", 5))


def test_validation_shards_alone_are_not_a_training_corpus(full_data_directory):
    (full_data_directory / "cc3m/00000.tar").unlink()
    (error,) = check_data(full_data_directory).statuses[0].errors
    assert "would train on validation shards" in error


def test_nonexistent_directory_gets_one_download_command_for_each_part(tmp_path):
    root = tmp_path / "not created"
    result = run_check_command(root)
    assert result.exit_code == 1
    assert "Errors" not in result.stdout
    for part in {part for requirement in REQUIREMENTS.values() for part in requirement.parts}:
        assert result.stdout.count(build_download_command(DataLayout(root), part)) == 1


@pytest.mark.skipif(not shutil.which("unzip"), reason="needs unzip")
def test_download_commands_unpack_coco_to_the_default_paths(full_data_directory, tmp_path):
    """`wget` is stubbed out, and the archives that it would download already exist."""
    archive_contents = {"annotations_trainval2017": "annotations", "val2017": "val2017"}
    for archive_name, directory_name in archive_contents.items():
        with zipfile.ZipFile(tmp_path / f"{archive_name}.zip", "w") as archive:
            for path in (full_data_directory / "coco" / directory_name).iterdir():
                archive.write(path, f"{directory_name}/{path.name}")
    root = tmp_path / "it's new"
    commands = [
        build_download_command(DataLayout(root), part) for part in REQUIREMENTS["coco_val"].parts
    ]
    script = "\n".join(["wget() { :; }", *commands])
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    assert get_states_and_counts(root)["coco_val"] == ("ready", 5)


def write_img2dataset_parquet(path, seeds, failed_count=0):
    """Write a shard as `img2dataset --output_format parquet` does, with its failed downloads."""
    images = [*map(make_jpeg, seeds), *[None] * failed_count]
    columns = {
        "caption": [f"A picture of thing {index}" for index in range(len(images))],
        "url": [f"https://example.com/{index}.jpg" for index in range(len(images))],
        "key": [f"{path.stem}{index:04d}" for index in range(len(images))],
        "status": ["success" if image else "failed_to_download" for image in images],
        "jpg": pa.array(images, pa.binary()),
    }
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), path)
    path.with_name(f"{path.stem}_stats.json").write_text('{"count": 10000}')


@pytest.mark.parametrize("location", ["cc12m", "cc12m/*.parquet"])
def test_parquet_output_of_img2dataset_is_ready(data_directory, location):
    (data_directory / "cc12m/00000.tar").unlink()
    write_img2dataset_parquet(data_directory / "cc12m/00000.parquet", range(30, 40), 3)
    write_img2dataset_parquet(data_directory / "cc12m/00001.parquet", range(40, 45))
    write_img2dataset_parquet(data_directory / "cc3m_dev/00000.parquet", range(45, 47), 1)
    (data_directory / "paths.toml").write_text(f'cc12m = "{location}"')
    states = get_states_and_counts(data_directory)
    assert (states["cc12m"], states["cc3m_dev"]) == (("ready", 15), ("ready", 2))
    dataset = open_catalog(PAPER, data_directory, "test", Cache()).cc12m.dataset
    images = [sample.image for sample in dataset if sample.image]
    assert images == [make_jpeg(seed) for seed in range(30, 45)]


def test_parquet_metadata_beside_a_tar_is_not_read(data_directory):
    pq.write_table(pa.table({"status": ["success"]}), data_directory / "cc12m/00000.parquet")
    assert get_states_and_counts(data_directory)["cc12m"] == ("ready", 20)


@pytest.mark.parametrize("copy_path", ["flickr30k-images/flickr30k-images", "copy", "."])
def test_flickr30k_with_identical_photos_twice_is_ready(full_data_directory, copy_path):
    expected = get_states_and_counts(full_data_directory)
    directory = full_data_directory / "flickr30k"
    shutil.copytree(directory / "flickr30k-images", directory / copy_path, dirs_exist_ok=True)
    assert get_states_and_counts(full_data_directory) == expected


def test_flickr30k_with_two_different_copies_is_invalid(full_data_directory):
    directory = full_data_directory / "flickr30k"
    shutil.copytree(directory / "flickr30k-images", directory / "copy")
    (directory / "copy/70.jpg").write_bytes(make_jpeg(0))
    result = run_check_command(full_data_directory, "flickr30k")
    assert result.exit_code == 1
    assert "are different photos. Move one" in " ".join(result.stdout.split())


def test_flickr30k_splits_have_their_own_names_and_counts(full_data_directory):
    def get_expected_counts():
        statuses = check_data(full_data_directory).statuses
        return {
            status.name: status.expected_image_count
            for status in statuses
            if status.key.startswith("flickr30k")
        }

    assert get_expected_counts() == {
        "Flickr30K train (Karpathy)": 29_000,
        "Flickr30K test (Karpathy)": 1_000,
    }
    directory = full_data_directory / "flickr30k"
    (directory / "dataset_flickr30k.json").unlink()
    rows = [f"{seed}.jpg#0\tA picture of thing {seed}\n" for seed in range(64, 82)]
    (directory / "results_20130124.token").write_text("".join(rows))
    (directory / "train.txt").write_text("64\n65\n66\n")
    (directory / "test.txt").write_text("80\n81\n")
    assert get_expected_counts() == {
        "Flickr30K train (Entities)": 29_783,
        "Flickr30K test (Entities)": 1_000,
    }
