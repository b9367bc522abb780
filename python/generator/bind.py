"""Writes Python's bindings of the public array functions: `bind.py HEADERS OUTPUT`.

A function keeps its name, parameters, defaults and comment. The members of a struct of options
become keywords, an enumerator becomes its name in lower case, and a struct of results a tuple.
"""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from public_functions import Function, Parameter, Table, read_table

#: These differ in Python, mostly to follow NumPy, and are bound in python/src.
BY_HAND = frozenset(
    """
    all any arange argmax argmin assign_at at average cumprod cumsum einsum expand_dims flip full
    layer_norm linspace logsumexp lstm_cell lstm_layer max mean meshgrid min moveaxis prod
    random.alpha_dropout random.bernoulli random.binomial random.categorical random.choice
    random.crop random.dropout random.exponential random.gamma random.integers random.lognormal
    random.normal random.permutation random.poisson random.shuffled random.truncated_normal
    random.uniform repeat replace_at roll rot90 scalar size_of slice squeeze stddev sum take
    tensordot transpose unique var
    """.split()  # noqa: SIM905
)
#: Their functions of `x`, or of `a` and `b`, also take `out`.
ELEMENTWISE_HEADERS = ("elementwise.h", "math.h")

BY_VALUE = {"bool", "double", "std::int64_t", "DType"}
BY_VALUE |= {"std::optional<double>", "std::optional<std::int64_t>"}
BY_REFERENCE = {"Tensor", "Tensors", "Operand", "Ints", "Axes", "Shape", "std::optional<Operand>"}


def lower_name(enumerator: str) -> str:
    """`kHalfUp` as "half_up"."""
    return re.sub(r"(?<=.)(?=[A-Z])", "_", enumerator.rpartition("::")[2][1:]).lower()


def quoted(comment: str) -> str:
    """A comment in Python's terms, as a C++ string."""
    return json.dumps(re.sub(r"`\w+::", "`", comment).replace("undefined", "`None`"))


class Binding:
    """An adapter whose parameters Python can give, and the call that defines it."""

    def __init__(self, function: Function, table: Table) -> None:
        self.function, self.table = function, table
        self.parameters: list[str] = []
        self.arguments: list[str] = []
        self.help = [function.help or self.fail("it has no comment")]
        passed = {p: self.add(p) for p in function.parameters if p.type not in table.structs}
        for struct in (p for p in function.parameters if p not in passed):
            self.arguments.append("nb::kw_only()")
            passed[struct] = "{" + ", ".join(map(self.add, table.structs[struct.type])) + "}"
        self.passed = ", ".join(passed[p] for p in function.parameters)
        if members := table.structs.get(function.result):
            self.help.append(f"Returns ({', '.join(member.name for member in members)}).")
            self.help += [f"`{member.name}`: {member.help}" for member in members if member.help]

    def fail(self, cause: str) -> NoReturn:
        raise SystemExit(f"{self.function.header}: cannot bind {self.function.name}: {cause}")

    def add(self, parameter: Parameter) -> str:
        """Adds a parameter to the adapter, and returns what it passes on."""
        if parameter.type == "Axes":
            parameter = replace(parameter, name="axis")
        kind, name, default, passed = parameter.type, parameter.name, parameter.default, ""
        help = parameter.help
        if kind in self.table.enums:
            choices = {f'"{lower_name(k)}"': text for k, text in self.table.enums[kind].items()}
            passed = f'static_cast<{kind}>(choose("{name}", {name}, {{{", ".join(choices)}}}))'
            kind, default = "const std::string&", default and f'"{lower_name(default)}"'
            help = " ".join([help, f"One of {', '.join(choices)}."]).strip()
            help += "".join(f"\n  {choice}: {text}" for choice, text in choices.items() if text)
        elif kind == "Tensor" and default:
            kind, passed = "Argument<Tensor>", f"or_undefined({name})"
        elif kind in BY_REFERENCE or kind.endswith("Generator"):
            kind = f"const {kind}&"
        elif kind not in BY_VALUE:
            self.fail(f"Python has nothing for {kind}; add it to BY_HAND and bind it in python/src")
        if default == "{}":
            default = "nb::tuple()" if parameter.type == "Shape" else "nb::none()"
        elif default and kind == "DType":
            default = f'"{default.removeprefix("DType::k").lower()}"'
        elif default and kind == "double":
            default = f"double{{{default}}}"
        self.parameters.append(f"{kind} {name}")
        self.arguments.append(f'"{name}"_a' + (f" = {default}" if default else ""))
        if help:
            self.help.append(f"`{name}`: {help}")
        return passed or name

    def statement(self) -> str:
        function = self.function
        scope = f"{function.namespace}_module" if function.namespace else "module"
        name = "::".join(filter(None, ["pullback", function.namespace, function.name]))
        help = quoted("\n\n".join(filter(None, [self.help[0], "\n".join(self.help[1:])])))
        using = f"using namespace pullback::{function.namespace}; " if function.namespace else ""
        adapter = f"+[]({', '.join(self.parameters)}) {{ return {name}({self.passed}); }}"
        plain = self.arguments in (['"x"_a'], ['"a"_a', '"b"_a'])
        if plain and function.header in ELEMENTWISE_HEADERS:
            return f'define_elementwise(module, "{function.name}", {adapter}, {help});'
        define = "define" if function.result == "Tensor" else "define_several"
        arguments = ", ".join([f'"{function.name}"', adapter, help, *self.arguments])
        return f"{{ {using}{define}({scope}, {arguments}); }}"


def main(headers: Path, output: Path) -> None:
    table = read_table(headers)
    names = [function.qualified_name for function in table.functions]
    if stale := BY_HAND - {*names}:
        raise SystemExit(f"BY_HAND lists what no header declares: {', '.join(sorted(stale))}")
    functions = [function for function in table.functions if function.qualified_name not in BY_HAND]
    lines = [
        "// Written by python/generator/bind.py.",
        '#include "bindings.h"\n#include "results.h"',
        *(f'#include "pullback/ops/{name}"' for name in sorted({f.header for f in functions})),
        "void pullback::python::bind_functions(nb::module_& module) {",
        *(
            f'  auto {name}_module = module.def_submodule("{name}", {quoted(table.about[name])});'
            for name in sorted({function.namespace for function in functions} - {""})
        ),
        *("  " + Binding(function, table).statement() for function in functions),
        "}\n",
    ]
    output.write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
