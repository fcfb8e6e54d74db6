"""Reads arrays from .npy, .npz and .safetensors files, without torch and without unpickling."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import DTypeLike, NDArray

from cc12m.errors import DataError

_ARRAY_EXTENSIONS = (".npy", ".npz", ".safetensors")
_PICKLE_EXTENSIONS = (".pt", ".pth", ".pkl", ".pickle", ".bin", ".ckpt")
_READ_ERRORS = (ValueError, EOFError, zipfile.BadZipFile, zlib.error, safetensors.SafetensorError)

_FORMAT_HINT = "Save plain arrays with numpy.save, numpy.savez or safetensors"
_MAX_NAMES_IN_MESSAGE = 6


def is_array_file(path: Path) -> bool:
    """Return whether `path` has the extension of an array file.

    Pickle extensions count too, so that `ArrayFile` can explain why they are rejected.
    """
    return path.suffix.lower() in _ARRAY_EXTENSIONS + _PICKLE_EXTENSIONS and not path.is_dir()


def build_npy_header(dtype: DTypeLike, shape: tuple[int, ...]) -> bytes:
    """Return the .npy header of a C-order array, so that its values can be streamed after it."""
    header = io.BytesIO()
    # The header contains `repr(shape)`, which NumPy cannot parse if it includes NumPy integers.
    shape = tuple(int(size) for size in shape)
    fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


class ArrayFile:
    """A file of named arrays. Each array is loaded on demand.

    Raises:
        DataError: `path` is missing, corrupt, a pickle, or has an unsupported extension.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        extension = path.suffix.lower()
        if extension in _PICKLE_EXTENSIONS:
            problem = "pickles are not loaded, because they can execute code"
            raise DataError(path, problem, _FORMAT_HINT)
        if extension not in _ARRAY_EXTENSIONS:
            problem = f"the extension is not one of {', '.join(_ARRAY_EXTENSIONS)}"
            raise DataError(path, problem, _FORMAT_HINT)
        if not path.is_file():
            raise DataError(path, "no such file", "Check the path")
        with self._wrap_read_errors():
            self._loaders = _build_loaders(path)

    def find_array(self, patterns: Sequence[str]) -> NDArray[Any] | None:
        """Load the array whose name matches the earliest regex in `patterns`, or return None.

        Names are lower-cased and stripped of punctuation before they are matched.

        Raises:
            DataError: One pattern matches several arrays, or the array cannot be read.
        """
        for pattern in patterns:
            names = [name for name in self._loaders if re.fullmatch(pattern, _normalize_name(name))]
            if len(names) > 1:
                problem = f"it has both {names[0]!r} and {names[1]!r}"
                raise DataError(self.path, problem, "Keep only one of these arrays")
            if names:
                return self._load_array(names[0])
        return None

    def get_array(
        self, patterns: Sequence[str], hint: str, *, accept_single_array: bool
    ) -> NDArray[Any]:
        """Load a required array.

        Args:
            patterns: As for `find_array`.
            hint: The fix to suggest if no array matches.
            accept_single_array: If the file has exactly one array, return it regardless of name.

        Raises:
            DataError: No array matches, or `find_array` fails.
        """
        if accept_single_array and len(self._loaders) == 1:
            return self._load_array(next(iter(self._loaders)))
        if (array := self.find_array(patterns)) is not None:
            return array
        if self.path.suffix.lower() == ".npy":
            # A pickled dict of arrays fails here, with a more specific message.
            self._load_array(next(iter(self._loaders)))
            raise DataError(self.path, "a .npy file contains only one array", hint)
        names = [repr(name) for name in self._loaders]
        if len(names) > _MAX_NAMES_IN_MESSAGE:
            names = [*names[:_MAX_NAMES_IN_MESSAGE], "..."]
        problem = f"its arrays are {', '.join(names)}" if names else "it contains no arrays"
        raise DataError(self.path, problem, hint)

    def _load_array(self, name: str) -> NDArray[Any]:
        with self._wrap_read_errors(location=f"array {name!r}"):
            return np.asarray(self._loaders[name]())

    @contextmanager
    def _wrap_read_errors(self, location: str = "") -> Iterator[None]:
        try:
            yield
        except _READ_ERRORS as error:
            cause = str(error).rstrip(".")
            if re.search("pickle|Python objects", cause):
                # NumPy's own message advises loading the pickle, which is unsafe.
                cause = "it is corrupt, or contains Python objects"
            problem = f"cannot be read ({cause})"
            raise DataError(self.path, problem, _FORMAT_HINT, location) from error


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _build_loaders(path: Path) -> dict[str, Callable[[], NDArray[Any]]]:
    """Map each array's name to a function that loads it.

    Loading is lazy so that an unused object array, such as pickled captions, causes no error.
    """
    if path.suffix.lower() == ".safetensors":
        tensors = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
        return {name: partial(_decode_tensor, **tensor) for name, tensor in sorted(tensors)}
    if path.suffix.lower() == ".npy":
        return {"unnamed": partial(np.lib.format.open_memmap, path, "r")}

    def load_member(member: str) -> NDArray[Any]:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    return {member.removesuffix(".npy"): partial(load_member, member) for member in members}


def _decode_tensor(dtype: str, shape: list[int], data: bytes) -> NDArray[Any]:
    if dtype == "BF16":  # NumPy has no bfloat16. Its bits are the upper half of a float32.
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    match = re.fullmatch(r"([FIU])(8|16|32|64)", dtype)
    if match is None:
        raise ValueError(f"NumPy does not support the dtype {dtype}")
    kind, bit_count = match.groups()
    return np.frombuffer(data, f"<{kind.lower()}{int(bit_count) // 8}").reshape(shape)
