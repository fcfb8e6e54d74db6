"""The `cc12m` command. Each subcommand imports its dependencies lazily, so `--help` is fast."""

import gc
import signal
import sys
from typing import Annotated

import typer

from cc12m.cli.ablate import ablate
from cc12m.cli.cache import cache
from cc12m.cli.caption import caption
from cc12m.cli.compare import compare
from cc12m.cli.curate import curate, demo_pool
from cc12m.cli.data import data
from cc12m.cli.leaderboard import leaderboard
from cc12m.cli.path_expansion import expand_user_paths
from cc12m.cli.recall import recall
from cc12m.cli.reproduce import reproduce
from cc12m.cli.score import score
from cc12m.cli.search import search
from cc12m.cli.stats import stats
from cc12m.errors import UserError

_INSTALL_HINT = """cc12m-scorer installs only the libraries for scoring. Add more with one of:
  pip install 'cc12m-scorer[data]'  # Parquet, compressed files and `cc12m score --corpus`
  pip install 'cc12m-scorer[full]'  # every command and option, with torch and transformers"""
_GC_THRESHOLD = 20_000  # Python's default is 700, or 2,000 from 3.13.

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich's help formatter shows boolean flags as if they took a value.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in (
    reproduce,
    compare,
    ablate,
    score,
    recall,
    caption,
    search,
    curate,
    demo_pool,
    stats,
    cache,
    leaderboard,
):
    # Without an explicit `short_help`, the command list truncates the docstring to one line.
    app.command(short_help=_command.__doc__)(expand_user_paths(_command))
app.add_typer(data, name="data")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from cc12m.results.provenance import get_version

        print(f"cc12m {get_version()}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Reproduction suite for Conceptual 12M (Changpinyo et al., CVPR 2021).

    Start with `cc12m reproduce nocaps`, which needs no data and no GPU.
    """


def main() -> None:
    """Run the command line. Expected errors print one message to stderr, and exit with status 1."""
    # Turn a scheduler's SIGTERM into `SystemExit`, so that cleanup code runs as it does on Ctrl-C.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    # Imports and parsed files create many long-lived objects, so collect garbage less often.
    # Do not use `gc.freeze`: at exit, Triton's bindings would report its objects as leaks.
    gc.set_threshold(_GC_THRESHOLD)
    try:
        app(prog_name="cc12m")
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        from importlib import metadata

        if not any(metadata.distributions(name="cc12m-scorer")):
            raise
        sys.exit(f"error: {error}. {_INSTALL_HINT}")
    except MemoryError:
        sys.exit("error: out of memory. Use fewer --workers, a smaller input or a larger machine.")
