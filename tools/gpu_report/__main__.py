"""Entry point of `python tools/gpu_report`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python puts this directory first on the path. Imports need its parent and the test support.
    tools_directory = Path(__file__).resolve().parents[1]
    sys.path[:1] = [str(tools_directory), str(tools_directory.parent / "tests/support")]

    from gpu_report.cli import main

    sys.exit(main())
