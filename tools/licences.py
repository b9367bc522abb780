"""Adds the licences of the libraries that auditwheel put into a wheel: `licences.py WHEEL`."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from auditwheel.wheeltools import InWheel


def package_of(library: Path) -> str:
    original = re.sub(r"-[0-9a-f]{8}\.", ".", library.name)
    pattern = f"*/lib/{sysconfig.get_config_var('MULTIARCH')}/{original}"
    return subprocess.check_output(["dpkg", "--search", pattern], text=True).split(":")[0]


def add_licences(wheel: Path) -> None:
    with InWheel(wheel, wheel) as unpacked:
        [folder] = Path(unpacked).glob("*.dist-info/licenses")
        for package in map(package_of, Path(unpacked).glob("*.libs/*")):
            notice = Path("/usr/share/doc", package, "copyright").read_text(encoding="utf-8")
            (folder / package).write_text(notice, encoding="utf-8")
            for text in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice):
                if Path(text).exists():
                    shutil.copy(text, folder)


if __name__ == "__main__":
    add_licences(Path(sys.argv[1]).resolve())
