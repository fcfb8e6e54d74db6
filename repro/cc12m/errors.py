"""Errors that a user can fix."""

from os import PathLike


class UserError(Exception):
    """Invalid input or options. The command line prints the message without a traceback."""


class DataError(UserError):
    """A missing or malformed file. The message is `path, location: problem. hint.`

    Args:
        path: The file or directory.
        problem: What is wrong, starting in lower case.
        hint: How to fix it, as a sentence without its final period.
        location: The line, entry or byte offset in the file, if known.
    """

    def __init__(
        self, path: str | PathLike[str], problem: str, hint: str, location: str = ""
    ) -> None:
        prefix = f"{path}, {location}" if location else f"{path}"
        super().__init__(f"{prefix}: {problem}. {hint}.")
        self._arguments = path, problem, hint, location

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the constructor's arguments, so that a worker process can return the error."""
        return type(self), self._arguments
