"""Run the GPU tests, the benchmarks, a profile and one table, and write one report.

    python tools/gpu_report --out DIR

The main process imports only the standard library. Everything that imports torch runs in a
subprocess, so a crash, a hang or a corrupt CUDA context is confined to one part of the report.

    cli.py            options, and the order of the steps
    parts.py          the commands, dependencies and timeout of each part
    scheduler.py      starts the parts, enforces the timeouts and collects the results
    events.py         how a subprocess sends results to the main process
    report.py         the report's data, and its two files
    markdown.py       the report as Markdown
    jobs/             the code that runs in the subprocesses
"""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
