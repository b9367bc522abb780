"""The build declares what it calls of CUDA and OpenCL. Here the real headers check that."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from devices import nvidia_folder
from paths import ROOT

import pullback

GPU = ROOT / "src" / "backends" / "gpu"
SWITCH = "PULLBACK_VENDOR_HEADERS"
HEADERS = [path for path in sorted(GPU.rglob("*.h")) if SWITCH in path.read_text(encoding="utf-8")]
CALLERS = sorted([*GPU.glob("cuda/*.cpp"), *GPU.glob("opencl/*.cpp")])

# It prints what the calling convention sees of each declaration.
PROBE = """
#include <cstddef>
#include <iostream>
#include <string>
#include <type_traits>

template <class T>
std::string passed_as() {
  using Target = std::remove_cv_t<std::remove_pointer_t<T>>;
  if constexpr (std::is_void_v<T> || std::is_function_v<T>) {
    return "";
  } else if constexpr (std::is_pointer_v<T>) {
    if constexpr (std::is_class_v<Target>) return "*";
    else return passed_as<Target>() + "*";
  } else {
    return (std::is_floating_point_v<T> ? "f" : std::is_class_v<T> ? "s" : "i") +
           std::to_string(sizeof(T));
  }
}

template <class Result, class... Parameters>
std::string signature(Result (*)(Parameters...)) {
  return (passed_as<Result>() + ... + (" " + passed_as<Parameters>()));
}

#define SYMBOL(name) #name
#define FUNCTION(name) std::cout << SYMBOL(name) << signature(decltype(&name)()) << '\\n';
#define NUMBER(value) std::cout << #value " " << static_cast<long long>(value) << '\\n';
"""


def name_of(path):
    return str(path.relative_to(GPU))


@pytest.fixture(scope="module")
def vendor_flags():
    if not Path("/usr/include/CL/cl.h").exists():
        pytest.skip("opencl-c-headers is not installed")
    return [f"-D{SWITCH}", f"-isystem{nvidia_folder()}/cu13/include"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def checks_of(header):
    own = header.read_text(encoding="utf-8").partition("#else")[2]
    own = re.sub(r"//.*", "", own)
    for body in re.findall(r"\benum\b[^{;]*\{(.*?)\}", own, re.DOTALL):
        yield from (f"NUMBER({name})" for name in re.findall(r"(?:^|,)\s*(\w+)", body))
    for name in re.findall(r"^(?:inline )?constexpr [^=]*?(\w+) =", own, re.MULTILINE):
        yield f"NUMBER({name})"
    for name, body in re.findall(r"^struct (\w+) \{(.*?)^\}", own, re.DOTALL | re.MULTILINE):
        yield f"NUMBER(sizeof({name})) NUMBER(alignof({name}))"
        for member in re.findall(r"(\w+)(?:\[\w+\])?;", body):
            yield f"NUMBER(offsetof({name}, {member}))"
    for name in re.findall(r"^(?!using)\w[\w *]*\s\*?(\w+)\(", own, re.MULTILINE):
        yield f"FUNCTION({name})"


@pytest.mark.parametrize("header", HEADERS, ids=name_of)
def test_our_declarations_are_the_vendors(header, vendor_flags, tmp_path):
    checks = "\n".join(checks_of(header))
    assert "FUNCTION" in checks
    source = f'#include "{header}"\n{PROBE}\nint main() {{\n{checks}\n}}\n'
    printed = []
    for flags in ([], vendor_flags):
        command = ["c++", "-std=c++20", "-w", f"-I{ROOT / 'src'}", *flags, "-xc++", "-"]
        run(*command, "-o", tmp_path / "probe", input=source)
        printed.append(run(tmp_path / "probe").splitlines())
    assert printed[0] == printed[1]


@pytest.mark.parametrize("caller", CALLERS, ids=name_of)
def test_calls_compile_against_the_vendors_headers(caller, vendor_flags):
    database = Path(pullback.__file__).parents[2] / "compile_commands.json"
    if not database.exists():
        pytest.skip("this is an installed package, not a build folder")
    entries = json.loads(database.read_text(encoding="utf-8"))
    built = next(entry["command"] for entry in entries if Path(entry["file"]) == caller)
    flags = [word for word in shlex.split(built) if word.startswith(("-I", "-D", "-std"))]
    run("c++", "-fsyntax-only", *flags, *vendor_flags, caller)
