"""Holds the public names to those in api.txt, which programs may rely on for good.

`python -m tools.api` fails if a recorded name is gone or a public one is not recorded.
`python -m tools.api --record` adds the new ones; it never removes any.
"""

import ast
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pullback

ROOT = Path(__file__).parent.parent
RECORD = ROOT / "api.txt"


def names_in_headers() -> Iterator[str]:
    headers = sorted((ROOT / "include").rglob("*.h"))
    options = ["--output-format=json", "--language-force=C++", "--kinds-c++=+p-hnd", "--fields=+a"]
    lines = subprocess.check_output(["ctags-universal", *options, "--sort=no", *headers], text=True)
    tags = [json.loads(line) for line in lines.splitlines()]
    hidden = ["pullback::detail"]
    for tag in tags:
        in_c = tag["path"].endswith("pullback_c.h")
        name = tag["name"] if in_c or "scope" not in tag else f"{tag['scope']}::{tag['name']}"
        if tag.get("access") == "private":
            hidden.append(name)
        elif not any(name.startswith(f"{scope}::") for scope in hidden) and "__anon" not in name:
            yield f"{'C' if in_c else 'C++'} {name}"


def names_in(body: list[ast.stmt], scope: str) -> Iterator[str]:
    """Those of a module or a class, and the parameters that can be passed by name."""
    for node in body:
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                pass
            case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]):
                pass
            case _:
                continue
        if name.startswith("_") and not name.endswith("__"):
            continue
        yield f"{scope}.{name}"
        if isinstance(node, ast.ClassDef):
            yield from names_in(node.body, f"{scope}.{name}")
        elif isinstance(node, ast.FunctionDef):
            for parameter in (*node.args.args, *node.args.kwonlyargs):
                if parameter.arg not in ("self", "cls"):
                    yield f"{scope}.{name}({parameter.arg}=)"


def names_in_python() -> Iterator[str]:
    """From the stubs, which are written from the built module, and from the Python sources."""
    for path in Path(pullback.__file__).parent.glob("*.py*"):
        if path.suffix in (".py", ".pyi") and path.name not in ("__init__.py", "__main__.py"):
            body = ast.parse(path.read_text(encoding="utf-8")).body
            if path.stem.startswith("_"):
                body = [
                    n
                    for n in body
                    if getattr(n, "name", "") in dir(pullback) or path.suffix == ".pyi"
                ]
            scope = "pullback" if path.stem.startswith("_") else f"pullback.{path.stem}"
            yield from (f"Python {name}" for name in names_in(body, scope))


def names_in_command() -> Iterator[str]:
    def entries(heading: str, *command: str) -> list[str]:
        text = subprocess.check_output(["pullback", *command, "--help"], text=True)
        return re.findall(heading, text.partition("\nExamples:")[0], re.MULTILINE)

    for command in ["", *entries(r"^  ([a-z]+) ")]:
        prefix = f"CLI pullback {command}".strip()
        yield prefix
        for flags in entries(r"^  (-\S+)", *command.split()):
            yield from (f"{prefix} {flag}" for flag in flags.split(","))


def main(*, record: bool) -> int:
    present = {*names_in_headers(), *names_in_python(), *names_in_command()}
    recorded = set(RECORD.read_text(encoding="utf-8").splitlines())
    if record:
        recorded |= present
        RECORD.write_text("".join(f"{name}\n" for name in sorted(recorded)), encoding="utf-8")
    for name in sorted(recorded - present):
        print(f"api.txt: {name} is gone, which would break programs that use it")
    for name in sorted(present - recorded):
        print(f"{name} is new: make it private, or keep it for good with ./dev record-api")
    return int(present != recorded)


if __name__ == "__main__":
    sys.exit(main(record="--record" in sys.argv))
