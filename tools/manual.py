"""Writes the generated parts of the manual: `./dev docs`.

The reference pages come from the command's help and from the type stubs, which hold the docstrings.
The tutorial's output comes from running it.
"""

import ast
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pullback
from tools.includes import ROOT

PACKAGE = Path(pullback.__file__).parent
TUTORIAL = ROOT / "docs/tutorial.md"
# The first is the top level. Those that are written in Python serve as their own stubs.
MODULES = {
    "pullback": ["__init__.pyi", "_objective.py"],
    **{stub.stem: [stub.name] for stub in sorted(PACKAGE.glob("[a-z]*.pyi"))},
    "onnx_backend": ["onnx_backend.py"],
    "torch": ["torch.py"],
}

Definition = ast.FunctionDef | ast.ClassDef


def command(*arguments: str) -> str:
    return subprocess.check_output([PACKAGE / "bin/pullback", *arguments], encoding="utf-8")


def command_reference() -> str:
    def help_of(*names: str) -> str:
        return "```text\n" + re.sub(r"\n{3,}", "\n\n", command(*names, "--help")).strip() + "\n```"

    parts = [
        "# Command reference",
        "`./dev docs` writes this page from `pullback COMMAND --help`. "
        "[The command](../cli.md) explains the inputs and outputs.",
        help_of(),
    ]
    commands = command("--help").split("Commands:\n")[1].split("\n\n")[0]
    for name in re.findall(r"^  (\w+)", commands, re.MULTILINE):
        parts += [f"## {name}", help_of(name)]
    return "\n\n".join(parts) + "\n"


def signature(function: ast.FunctionDef, name: str) -> str:
    """How it is called, without the types."""
    if any(ast.unparse(decorator) == "property" for decorator in function.decorator_list):
        return name
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    arguments = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(function.args))
    return f"{name}({arguments})"


def description(definition: Definition | ast.Module, indent: str = "") -> str:
    """The docstring as Markdown, in which its indented lines are a list."""
    text = re.sub(r"^    (\w+): ", r"- `\1`: ", ast.get_docstring(definition) or "", flags=re.M)
    return re.sub(r"\n(?=.)", "\n" + indent, text)


def entry(function: ast.FunctionDef, name: str) -> str:
    text = description(function, "  ")
    return f"- `{signature(function, name)}`" + (f": {text}" if text else "")


def definitions_in(parent: ast.Module | ast.ClassDef) -> list[Definition]:
    """Those without a docstring are left out if a namesake has one, as setters and overloads do."""
    found = [x for x in parent.body if isinstance(x, Definition)]
    described = {x.name for x in found if ast.get_docstring(x)}
    return [x for x in found if ast.get_docstring(x) or x.name not in described]


def members_of(definition: ast.ClassDef, name: str) -> Iterator[str]:
    for member in definitions_in(definition):
        if not isinstance(member, ast.FunctionDef):
            continue
        if member.name == "__init__":
            yield entry(member, name)
        elif ast.get_docstring(member) or not member.name.startswith("_"):
            yield entry(member, member.name)


def module_reference(module: str, files: list[str]) -> Iterator[str]:
    trees = [ast.parse((PACKAGE / file).read_text(encoding="utf-8")) for file in files]
    public = sorted(
        (x for tree in trees for x in definitions_in(tree) if not x.name.startswith("_")),
        key=lambda definition: definition.name.lower(),
    )
    prefix = "" if module == "pullback" else f"{module}."
    yield f"## {module}"
    yield description(trees[0])
    for x in public:
        if isinstance(x, ast.ClassDef):
            yield f"### `{prefix}{x.name}`"
            yield description(x)
            yield "\n".join(members_of(x, prefix + x.name))
    if functions := [entry(x, prefix + x.name) for x in public if isinstance(x, ast.FunctionDef)]:
        yield f"### Functions of {module}"
        yield "\n".join(functions)


def python_reference() -> str:
    parts = [
        "# Python reference",
        "`./dev docs` writes this page from the docstrings, which `help` also shows. "
        "The package's stubs have the types, and [Python](../python.md) is the guide.",
        "Modules: " + ", ".join(f"[{module}](#{module})" for module in MODULES) + ".",
    ]
    for module, files in MODULES.items():
        parts += module_reference(module, files)
    return "\n\n".join(filter(None, parts)) + "\n"


REFERENCE: dict[str, Callable[[], str]] = {
    "docs/ops.md": lambda: command("ops", "--markdown"),
    "docs/reference/command.md": command_reference,
    "docs/reference/python.md": python_reference,
}


def tutorial() -> str:
    """The tutorial, with each sample followed by what it prints now."""
    programs = {"sh": ["bash", "-e", "-c"], "python": [sys.executable, "-c"]}
    path = [str(PACKAGE / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    settings = {"PATH": ":".join(path), "PYTHONPATH": str(PACKAGE.parent), "OMP_NUM_THREADS": "1"}

    def run(sample: re.Match[str]) -> str:
        done = subprocess.run(
            [*programs[sample["language"]], sample["code"]],
            cwd=folder,
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        if done.returncode != 0:
            raise RuntimeError(f"a sample of the tutorial failed:\n{sample['code']}{done.stdout}")
        output = done.stdout.strip("\n")
        return sample["block"] + (f"\n```text\n{output}\n```\n" if output else "")

    block = r"(?P<block>```(?P<language>sh|python)\n(?P<code>.*?)```\n)(\n```text\n.*?```\n)?"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "examples").symlink_to(ROOT / "examples")
        return re.sub(block, run, TUTORIAL.read_text(encoding="utf-8"), flags=re.DOTALL)


if __name__ == "__main__":
    for page, generate in REFERENCE.items():
        (ROOT / page).write_text(generate(), encoding="utf-8")
    TUTORIAL.write_text(tutorial(), encoding="utf-8")
