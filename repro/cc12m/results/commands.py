"""Format the command line that reproduces a record, without machine-specific directories."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from cc12m.results.record import Record


def format_command(
    subcommand: str, /, *arguments: Path | str | None, **options: Path | str | int | None
) -> str:
    """Return a shell-quoted `cc12m` command line. Each `Path` is reduced to its base name.

    Args:
        subcommand: The word after `cc12m`.
        arguments: Positional arguments. None and empty strings are omitted.
        options: `a_b=value` becomes `--a-b value`, and `a_b=True` becomes the flag `--a-b`.
            Options whose value is None, False, 0 or "" are omitted.
    """
    words = ["cc12m", subcommand]
    words += [_format_argument(argument) for argument in arguments if argument]
    for option, value in options.items():
        if not value:
            continue
        words.append(f"--{option.replace('_', '-')}")
        if value is not True:
            words.append(_format_argument(value))
    return shlex.join(words)


def format_reproduce_command(
    record: Record, corpus_names: Iterable[str] = (), has_config_file: bool = False
) -> str:
    """Return the `cc12m reproduce` command that writes `record`, with placeholders for paths.

    Args:
        corpus_names: The names that were passed to `--corpus`.
        has_config_file: Whether the run changed the scale's settings, and so needs `--config`.
    """
    seed_count = len(record.provenance.seeds)
    command = format_command(
        "reproduce",
        record.table,
        scale=record.scale,
        data=None if record.scale == "demo" else "DIR",
        split="dev" if record.split == "dev" else None,
        seeds=seed_count if seed_count > 1 else None,
        config="FILE.toml" if has_config_file else None,
    )
    columns_by_name = {dataset.name: dataset.columns for dataset in record.provenance.data}
    words = [command]
    for name in corpus_names:
        words += ["--corpus", shlex.quote(f"{name}=PATH")]
        for role, column in columns_by_name.get(name, {}).items():
            words += [f"--{role}-column", shlex.quote(f"{name}={column}")]
    return " ".join(words)


def _format_argument(value: Path | str | int) -> str:
    return value.absolute().name if isinstance(value, Path) else str(value)
