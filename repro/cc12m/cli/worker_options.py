"""Options shared by the commands that process shards in parallel."""

from typing import Annotated

from typer import Option

WorkersOption = Annotated[
    int | None, Option(min=1, metavar="N", help="The maximum number of worker processes.")
]
RayOption = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Process shards on a Ray cluster: HOST:PORT, or auto."),
]
