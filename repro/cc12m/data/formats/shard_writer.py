"""Writes WebDataset shards one sample at a time."""

import io
import json
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cc12m.data.dataset import Sample

AddSample = Callable[[str, Mapping[str, bytes]], None]
"""Takes a sample's key and the contents of its files, by extension."""


@contextmanager
def open_shard_writer(directory: Path, shard_size: int = 10_000) -> Iterator[AddSample]:
    """Yield a function that appends a sample to `00000.tar`, `00001.tar` and so on.

    Args:
        directory: The output directory, which is created if necessary.
        shard_size: The number of samples in each shard.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as exit_stack:
        sample_count = 0
        tar: tarfile.TarFile

        def add_sample(key: str, files: Mapping[str, bytes]) -> None:
            nonlocal sample_count, tar
            shard_index, index_in_shard = divmod(sample_count, shard_size)
            if index_in_shard == 0:
                exit_stack.close()
                tar = exit_stack.enter_context(
                    tarfile.open(directory / f"{shard_index:05d}.tar", "w")
                )
            for extension, content in files.items():
                member = tarfile.TarInfo(f"{key}.{extension}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
            sample_count += 1

        yield add_sample


def write_shards(directory: Path, samples: Iterable[Sample], shard_size: int = 1000) -> None:
    """Write JPEG samples in img2dataset's format, with `shard_size` samples in each tar.

    A single one-line caption is stored in KEY.txt, and any other captions in KEY.json.
    """
    with open_shard_writer(directory, shard_size) as add_sample:
        for sample in samples:
            files = {} if sample.image is None else {"jpg": sample.image}
            if sample.captions and list(sample.captions) == sample.captions[0].strip().splitlines():
                files["txt"] = sample.captions[0].encode()
            else:
                files["json"] = json.dumps({"captions": sample.captions}).encode()
            add_sample(str(sample.id), files)
