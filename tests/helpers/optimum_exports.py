"""Published models as optimum exports them. Each is exported once, and then kept."""

import os
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pullback"


def exported(name, task):
    """The folder with the model's files, its configuration and its tokeniser. Do not change it."""
    folder = CACHE / "models/optimum" / f"{name.split('/')[-1]}.{task}"
    if not folder.exists():
        partial = folder.with_name(f"{folder.name}.{os.getpid()}")
        export = [sys.executable, "-m", "optimum.commands.optimum_cli", "export", "onnx"]
        subprocess.run([*export, "--model", name, "--task", task, partial], check=True)
        partial.rename(folder)
    return folder
