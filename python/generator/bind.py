"""Writes Python's bindings of the public array functions: `bind.py HEADERS OUTPUT`.

A function keeps its name, parameters, defaults and comment. The members of a struct of options
become keywords, an enumerator becomes its name in lower case, and a struct of results a tuple. An
overload that lacks the last parameter is called when that is `None`. The tables below hold the
places where Python follows NumPy and C++ does not.
"""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from public_functions import Function, Parameter, Table, read_table

#: These take arguments that C++ has no type for, and are bound in python/src.
BY_HAND = {"assign_at", "at", "einsum", "meshgrid", "replace_at", "tensordot"}
#: NumPy orders or groups their arguments otherwise; see python/src/numpy_forms.cpp.
BY_HAND |= {"arange", "average", "rot90"}
#: Python's names for functions and parameters.
NAMES = {
    "stddev": "std",
    "unique": "unique_all",
    "expand_dims.axes": "axis",
    "flip.axes": "axis",
    "squeeze.axes": "axis",
    "moveaxis.from": "source",
    "moveaxis.to": "destination",
}
#: Defaults that only Python has, written in C++.
DEFAULTS = {
    "full.dtype": "DType::kFloat32",
    "scalar.dtype": "DType::kFloat32",
    "layer_norm.scale": "{}",
    "layer_norm.bias": "{}",
    "linspace.count": "50",
    "var.axes": "{}",
    "var.keepdims": "false",
    "var.ddof": "0",
}
#: Without an axis these work on `ravel(x)`. The result then gets the shape that is given here.
KEPT_AXES = "keepdims ? ones_like(shape_of(x)) : Ints(Shape())"
FLATTENED = {"cumprod": "-1", "cumsum": "-1", "repeat": "-1", "roll": "shape_of(x)"}
FLATTENED |= {"argmax": KEPT_AXES, "argmin": KEPT_AXES}
#: These are also methods of `Tensor`.
METHODS = {"all", "any", "argmax", "argmin", "cumprod", "cumsum", "logsumexp", "max", "mean", "min"}
METHODS |= {"prod", "ravel", "stddev", "sum", "var"}
#: Their functions of `x`, or of `a` and `b`, also take `out`.
ELEMENTWISE_HEADERS = ("elementwise.h", "math.h")

BY_VALUE = {"bool", "double", "std::int64_t", "DType"}
BY_VALUE |= {"std::optional<double>", "std::optional<std::int64_t>"}
BY_REFERENCE = {"Tensor", "Tensors", "Operand", "Ints", "Axes", "Shape", "Activation"}
BY_REFERENCE |= {"std::optional<Operand>", "std::optional<Ints>"}


def lower_name(enumerator: str) -> str:
    """`kHalfUp` as "half_up"."""
    return re.sub(r"(?<=.)(?=[A-Z])", "_", enumerator.rpartition("::")[2][1:]).lower()


def quoted(comment: str) -> str:
    """A comment in Python's terms, as a C++ string."""
    return json.dumps(re.sub(r"`\w+::", "`", comment).replace("undefined", "`None`"))


class Binding:
    """An adapter whose parameters Python can give, and the call that defines it."""

    def __init__(self, overloads: list[Function], table: Table) -> None:
        function = max(overloads, key=lambda overload: len(overload.parameters))
        self.function, self.table = function, table
        self.parameters: list[str] = []
        self.arguments: list[str] = []
        self.help = [function.help or self.fail("it has no comment")]
        parameters = [self.in_python(parameter) for parameter in function.parameters]
        # The parameter for whose `None` another call is made, and the help on that.
        optional, without = None, ""
        if function.name in FLATTENED:
            optional = next(p for p in parameters if p.name == "axis")
            without = "With `None`, it works on `ravel(x)`."
        for other in overloads:
            if len(other.parameters) == len(parameters) - 1 and parameters[-1].default is None:
                optional, without = parameters[-1], f"With `None`: {other.help}"
        passed = {
            p: self.add(Parameter(f"std::optional<{p.type}>", p.name, "{}", without))
            if p is optional
            else self.add(p)
            for p in parameters
            if p.type not in table.structs
        }
        for struct in (p for p in parameters if p not in passed):
            self.arguments.append("nb::kw_only()")
            passed[struct] = "{" + ", ".join(map(self.add, table.structs[struct.type])) + "}"
        self.call = self.call_with([passed[p] for p in parameters], optional)
        if members := table.structs.get(function.result):
            self.help.append(f"Returns ({', '.join(member.name for member in members)}).")
            self.help += [f"`{member.name}`: {member.help}" for member in members if member.help]

    def fail(self, cause: str) -> NoReturn:
        raise SystemExit(f"{self.function.header}: cannot bind {self.function.name}: {cause}")

    def in_python(self, parameter: Parameter) -> Parameter:
        key = f"{self.function.qualified_name}.{parameter.name}"
        name = "axis" if parameter.type == "Axes" else NAMES.get(key, parameter.name)
        if name != parameter.name:
            self.help[0] = self.help[0].replace(f"`{parameter.name}`", f"`{name}`")
        return replace(parameter, name=name, default=DEFAULTS.get(key, parameter.default))

    def add(self, parameter: Parameter) -> str:
        """Adds a parameter to the adapter, and returns what it passes on."""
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

    def call_with(self, passed: list[str], optional: Parameter | None) -> str:
        """The expression that the adapter returns."""
        function = self.function
        name = "::".join(filter(None, ["pullback", function.namespace, function.name]))

        def call(**changes: str) -> str:
            return f"{name}({', '.join(filter(None, (changes.get(x, x) for x in passed)))})"

        if optional is None:
            result = call()
        else:
            otherwise = call(**{optional.name: ""})
            if shape := FLATTENED.get(function.name):
                otherwise = f"reshape({call(x='ravel(x)', axis='0')}, {shape})"
            given = call(**{optional.name: f"*{optional.name}"})
            result = f"{optional.name} ? {given} : {otherwise}"
        if members := self.table.structs.get(function.result):
            names = ", ".join(f"all.{member.name}" for member in members)
            return f"[](const auto& all) {{ return to_tuple({names}); }}({result})"
        return f"to_list({result})" if function.result == "Tensors" else result

    def statement(self) -> str:
        function = self.function
        name = f'"{NAMES.get(function.qualified_name, function.name)}"'
        help = quoted("\n\n".join(filter(None, [self.help[0], "\n".join(self.help[1:])])))
        adapter = f"+[]({', '.join(self.parameters)}) {{ return {self.call}; }}"
        plain = self.arguments in (['"x"_a'], ['"a"_a', '"b"_a'])
        if plain and function.header in ELEMENTWISE_HEADERS:
            return f"define_elementwise(module, {name}, {adapter}, {help});"
        scope = f"{function.namespace}_module" if function.namespace else "module"
        definition = f"define({', '.join([scope, name, 'adapter', help, *self.arguments])});"
        method = f"define_method({', '.join([name, 'adapter', help, *self.arguments[1:]])});"
        if function.parameters[0].type == "Generator":
            definition = method
        elif function.qualified_name in METHODS:
            definition += " " + method
        using = f"using namespace pullback::{function.namespace}; " if function.namespace else ""
        return f"{{ {using}const auto adapter = {adapter}; {definition} }}"


def main(headers: Path, output: Path) -> None:
    table = read_table(headers)
    overloads: dict[str, list[Function]] = {}
    for function in table.functions:
        overloads.setdefault(function.qualified_name, []).append(function)
    known = {f"{f.qualified_name}.{p.name}" for f in table.functions for p in f.parameters}
    if stale := {*BY_HAND, *NAMES, *DEFAULTS, *FLATTENED, *METHODS} - {*overloads, *known}:
        raise SystemExit(f"{__file__} names what no header declares: {', '.join(sorted(stale))}")
    namespaces = sorted({function.namespace for function in table.functions} - {""})
    lines = [
        "// Written by python/generator/bind.py.",
        '#include "bindings.h"\n#include "results.h"',
        *(f'#include "pullback/ops/{path.name}"' for path in sorted(headers.glob("*.h"))),
        "void pullback::python::bind_functions(nb::module_& module) {",
        *(
            f'  auto {name}_module = module.def_submodule("{name}", {quoted(table.about[name])});'
            for name in namespaces
        ),
        *(
            "  " + Binding(functions, table).statement()
            for name, functions in overloads.items()
            if name not in BY_HAND
        ),
        "}\n",
    ]
    output.write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
