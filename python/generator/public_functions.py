"""The table of public array functions, from which each language's bindings are made.

The headers in include/pullback/ops are that table: a declaration gives the name, the parameters
with their defaults, and the result, and the comment above it gives the help.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

COMMENT = r"(?P<comment>(?:^ *///.*\n)*)"
FUNCTION = re.compile(
    COMMENT + r"^(?P<result>\w+) (?P<name>\w+)\((?P<parameters>[^;]*?)\);", re.MULTILINE
)
STRUCT = re.compile(r"^struct (\w+) \{\n(.*?)^\};", re.MULTILINE | re.DOTALL)
MEMBER = re.compile(COMMENT + r"^  (?!using)(?P<text>[^/;\n]+);(?: +///< (?P<after>.*))?", re.M)
ENUM = re.compile(r"^enum class (\w+) : \S+ \{(.*?)\};", re.MULTILINE | re.DOTALL)
DECLARATOR = re.compile(r"(?:const )?(?P<type>.+?)&? (?P<name>\w+)(?: = (?P<default>.+))?")


@dataclass(frozen=True)
class Parameter:
    """Also a member of a struct."""

    type: str
    name: str
    default: str | None
    help: str = ""


@dataclass(frozen=True)
class Function:
    header: str
    namespace: str  # Below `pullback`; empty for that itself.
    name: str
    parameters: tuple[Parameter, ...]
    result: str
    help: str

    @property
    def qualified_name(self) -> str:
        return f"{self.namespace}.{self.name}".lstrip(".")


@dataclass
class Table:
    functions: list[Function] = field(default_factory=list)
    structs: dict[str, tuple[Parameter, ...]] = field(default_factory=dict)
    #: Each enumerator, with its help.
    enums: dict[str, dict[str, str]] = field(default_factory=dict)
    #: The comment above each namespace.
    about: dict[str, str] = field(default_factory=dict)


def text_of(comment: str) -> str:
    return "\n".join(line.strip().lstrip("/").strip() for line in comment.splitlines())


def read_parameter(text: str, help: str = "") -> Parameter:
    match = DECLARATOR.fullmatch(" ".join(text.split()))
    if match is None:
        raise ValueError(f"{text!r} is no type with a name")
    return Parameter(match["type"], match["name"], match["default"], help)


def read_header(path: Path, table: Table) -> None:
    text = path.read_text(encoding="utf-8")
    about, namespace = re.findall(r"^((?://.*\n)*)namespace pullback:*(\w*) \{", text, re.M)[0]
    table.about[namespace] = text_of(about)
    for name, body in ENUM.findall(text):
        table.enums[name] = dict(re.findall(r"\b(k[A-Z]\w*)(?:, +///< (.*))?", body))
    for name, body in STRUCT.findall(text):
        table.structs[name] = tuple(
            read_parameter(member["text"], member["after"] or text_of(member["comment"]))
            for member in MEMBER.finditer(body)
        )
    for match in FUNCTION.finditer(text):
        parameters = tuple(map(read_parameter, filter(None, match["parameters"].split(","))))
        help = text_of(match["comment"])
        table.functions.append(
            Function(path.name, namespace, match["name"], parameters, match["result"], help)
        )


def read_table(folder: Path) -> Table:
    table = Table()
    for path in sorted(folder.glob("*.h")):
        try:
            read_header(path, table)
        except ValueError as error:
            raise SystemExit(f"{path}: {error}") from None
    return table
