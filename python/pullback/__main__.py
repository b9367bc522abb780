"""The `pullback` command, which is a native program inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    """Replace this process with the native command."""
    program = Path(__file__).parent / "bin" / "pullback"
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    os.environ.setdefault("PULLBACK_PYTHON", sys.executable)  # It has the readers of tables.
    os.execv(program, ["pullback", *sys.argv[1:]])


if __name__ == "__main__":
    main()
