"""What the kernel says of a process's memory."""

import re
from pathlib import Path


def status_bytes(field: str, process: int | str = "self") -> int:
    """What is resident now for "VmRSS", and the peak of that for "VmHWM"."""
    status = Path(f"/proc/{process}/status").read_text(encoding="utf-8")
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])
