"""Writes the fuzzer's first files, a folder for each target: `python seeds.py FOLDER`.

They are what some of the tests load, and small graphs with one op each.
"""

import base64
import contextlib
import gzip
import hashlib
import io
import json
import runpy
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import flatbuffers
import h5py
import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx.backend.test.case.node import collect_testcases

import pullback

TESTS = Path(__file__).resolve().parents[1]
LARGEST = 48 << 10
MAKERS = [
    "dataset/test_column_codings",
    "dataset/test_data",
    "dataset/test_json_tables",
    "formats/keras/test_keras_files",
    "formats/keras/test_keras_layers",
    "formats/keras/test_keras_tuning",
    "formats/onnx/test_onnx_domains",
    "formats/onnx/test_onnx_files",
    "formats/samediff/test_samediff_files",
    "formats/tensorflow/test_tensorflow_files",
    "formats/tensorflow/test_tensorflow_flow",
    "formats/tflite/test_tflite_bundles",
    "formats/tflite/test_tflite_files",
    "formats/tflite/test_tflite_tuning",
]
BY_SUFFIX = {
    ".onnx": "onnx",
    ".pb": "graphdef",
    ".pbtxt": "graphdef_text",
    ".fb": "samediff",
    ".tflite": "tflite",
    ".task": "tflite",
    ".h5": "keras",
    ".keras": "keras",
    ".npy": "npy",
    ".npz": "npz",
    ".csv": "csv",
    ".jsonl": "jsonl",
}


def keep(target, content):
    if len(content) <= LARGEST:
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)


def as_field(content):
    return b"\x0a" + varint(len(content)) + content


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def keep_file(path):
    if (path / "saved_model.pb").is_file():
        variables = path / "variables"
        files = [path / "saved_model.pb", *variables.glob("*.index")]
        files += sorted(variables.glob("*.data-*"))
        keep("saved_model", b"".join(as_field(file.read_bytes()) for file in files))
    elif path.is_file() and path.suffix in BY_SUFFIX:
        keep(BY_SUFFIX[path.suffix], path.read_bytes())
        if BY_SUFFIX[path.suffix] == "keras":
            keep_keras_config(path)


def keep_keras_config(path):
    """Some of the tests' files are damaged on purpose."""
    if path.stem[0].isdigit():
        return
    with contextlib.suppress(KeyError, OSError, ValueError):
        if path.suffix == ".keras":
            archive = zipfile.ZipFile(path)
            file = h5py.File(io.BytesIO(archive.read("model.weights.h5")))
            texts = {
                name: archive.read(name).decode()
                for name in archive.namelist()
                if ".h5" not in name
            }
        else:
            file = h5py.File(path)
            texts = {name: str(text) for name, text in file.attrs.items()}
        parsed = {
            name: json.loads(text) if text[:1] == "{" else text for name, text in texts.items()
        }
        seed = {"texts": parsed, "datasets": {}, "weight_names": {}}

        def add(name, entry):
            if isinstance(entry, h5py.Dataset):
                seed["datasets"][name] = entry.shape
            else:
                seed["weight_names"][name] = np.array(
                    entry.attrs.get("weight_names", []), str
                ).tolist()

        file.visititems(add)
        keep("keras_config", json.dumps(seed).encode())


def keep_what_tests_load():
    def keeping(function):
        def call(path, *arguments, **options):
            if isinstance(path, str | Path):
                keep_file(Path(path))
            return function(path, *arguments, **options)

        return call

    for name in "load", "load_arrays", "load_dataset":
        setattr(pullback, name, keeping(getattr(pullback, name)))
    pytest.main(["-q", "--tb=no", *(str(TESTS / f"{name}.py") for name in MAKERS)])


def keep_onnx_suite():
    """Inputs after the first are stored, since made-up feeds would not do for shapes and axes."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        graph = case.model.graph
        for value, data in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
            if isinstance(data, np.ndarray | np.generic):
                graph.initializer.append(onnx.numpy_helper.from_array(np.array(data), value.name))
                graph.input.remove(value)
        for output in graph.output:
            output.ClearField("type")
        if "_expanded" not in case.name and case.model.ByteSize() < 4096:
            keep("onnx", case.model.SerializeToString())


OWN = [
    *(getattr(pullback.linalg, name) for name in ("cholesky", "eig", "eigh", "lu", "pinv", "qr")),
    *(pullback.linalg.svd, pullback.linalg.slogdet, pullback.lgamma, pullback.erfinv),
    lambda x: pullback.linalg.solve(x, x),
    lambda x: pullback.linalg.solve_triangular(x, x),
    lambda x: pullback.betainc(x, x, x / 4) + pullback.igamma(x, x) + pullback.zeta(x + 1, x),
    lambda x: pullback.bitcast(x, "int16"),
]


def keep_own_ops():
    """The ops of Pullback's own domain, which a file may call with any operands."""
    with tempfile.TemporaryDirectory() as folder:
        for function in OWN:
            graph = pullback.Graph()
            x = graph.constant(np.array([[2, 0.5], [0.5, 1]], "float32"))
            results = function(x)
            graph.set_outputs([results] if isinstance(results, pullback.Tensor) else [*results])
            graph.export_onnx(Path(folder, "own.onnx"))
            keep_file(Path(folder, "own.onnx"))


def keep_tensorflow_ops():
    for record in json.loads(gzip.decompress((TESTS / "data/tensorflow/ops.json.gz").read_bytes())):
        keep("graphdef", base64.b64decode(record["graph"]))
    for path in sorted((TESTS / "../../shared/cases").rglob("*.pb")):
        if path.stat().st_size < 4096 and path.name != "saved_model.pb":
            keep_file(path)


# The slots of SameDiff's tables, as `flat_graphs.encode` takes them.
ID = {0: np.int32, 1: np.int32}
ARRAY = {0: [np.int64], 1: [np.int8], 2: np.int8, 3: np.int8}
VARIABLE = {0: ID, 1: str, 2: np.int8, 3: [np.int64], 4: ARRAY, 6: np.int8}
PROPERTY = {0: str, 1: [np.int32], 2: [np.int64], 3: [np.float64], 5: [np.int8], 6: [str]}
NODE = {0: np.int32, 1: str, 2: np.int8, 4: [PROPERTY], 6: [ID], 8: [np.float64], 9: [np.int64]}
NODE |= {10: [np.int8], 11: [np.int32], 15: [str], 16: str, 17: [np.int8], 18: ARRAY}


def decode(content, at, schema):
    def number(dtype, at):
        return np.frombuffer(content, dtype, 1, at)[0]

    if not isinstance(schema, dict | list) and schema is not str:
        return number(schema, at)
    at += int(number(np.int32, at))
    first = int(number(np.int32, at))
    if schema is str:
        return content[at + 4 : at + 4 + first].decode()
    if isinstance(schema, dict):
        slots = np.frombuffer(content, np.uint16, number(np.uint16, at - first) // 2, at - first)
        found = {slot: int(offset) for slot, offset in enumerate(slots[2:]) if offset}
        return {0: np.int32(0)} | {
            slot: decode(content, at + found[slot], kind)
            for slot, kind in schema.items()
            if slot in found
        }
    if isinstance(schema[0], dict) or schema[0] is str:
        return [decode(content, at + 4 + 4 * i, schema[0]) for i in range(first)]
    return np.frombuffer(content, schema[0], first, at + 4)


def keep_samediff_ops():
    """Cuts each of ND4J's graphs of many ops into one for each result."""
    encode = runpy.run_path(str(TESTS / "helpers/flat_graphs.py"))["encode"]
    archive = zipfile.ZipFile(TESTS / "data/nd4j/namespaces.zip")
    for name in (name for name in archive.namelist() if name.endswith(".fb")):
        graph = decode(archive.read(name), 0, {1: [VARIABLE], 2: [NODE]})
        inputs = {node[0]: {source[0] for source in node.get(6, [])} for node in graph[2]}
        for last in inputs.keys() - set().union(*inputs.values()):
            needed = {last}
            while more := set().union(*(inputs.get(id, ()) for id in needed)) - needed:
                needed |= more
            variables = [variable for variable in graph[1] if variable[0][0] in needed]
            nodes = [node for node in graph[2] if node[0] in needed]
            builder = flatbuffers.Builder()
            builder.Finish(encode(builder, {1: variables, 2: nodes, 5: []}))
            keep("samediff", builder.Output())


def keep_dl4j():
    with zipfile.ZipFile(TESTS / "data/dl4j/recordings.zip") as recordings:
        for name in recordings.namelist():
            if name.endswith("/y0.bin"):
                keep("nd4j", recordings.read(name))
            elif name.endswith("/model.zip"):
                archive = zipfile.ZipFile(recordings.open(name))
                keep("dl4j", json.dumps(json.loads(archive.read("configuration.json"))).encode())
                if "normalizer.bin" in archive.namelist():
                    keep("dl4j_normalizer", archive.read("normalizer.bin"))


def keep_safetensors():
    for dtype in "bool", "uint8", "int64", "float16", "float32":
        arrays = {"x": np.ones((3, 2), dtype), "y": np.arange(3)}
        keep("safetensors", safetensors.numpy.save(arrays, {"format": "np"}))


def keep_chat_templates():
    sys.path.append(str(TESTS / "helpers"))
    tests = runpy.run_path(str(TESTS / "data/test_chat_template.py"))
    start = "".join(f"{{% set {name} = {value} %}}" for name, value in tests["VARIABLES"].items())
    expressions = ["{{ " + expression + " }}" for expression in tests["EXPRESSIONS"]]
    for source in *tests["TEMPLATES"].values(), *tests["STATEMENTS"], *expressions:
        keep("chat_template", (start + source).encode())


def keep_pictures_and_sounds():
    sys.path.append(str(TESTS / "helpers"))
    tests = runpy.run_path(str(TESTS / "data/test_picture_formats.py"))
    for content in tests["FILES"].values():
        keep("picture", content)
    for mode in "1", "L", "P", "RGB":
        for form in "PNG", "BMP", "TIFF", *(["PPM"] if mode != "P" else []):
            keep("picture", tests["encoded"](tests["RGB"].resize((6, 5)).convert(mode), form))
    keep("picture", tests["encoded"](tests["RGB"], "JPEG", progressive=True))
    sounds = runpy.run_path(str(TESTS / "helpers/sounds.py"))
    with tempfile.TemporaryDirectory() as folder:
        for form in sounds["FORMATS"]:
            keep("sound", sounds["write_sound"](Path(folder, "a"), sounds["tone"](440, 0.02), form))


def keep_idx():
    for code, dtype in {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}.items():
        content = bytes([0, 0, code, 2]) + np.array([3, 2], ">u4").tobytes()
        content += np.arange(6, dtype=dtype).tobytes()
        keep("idx", content)
        keep("idx", gzip.compress(content, mtime=0))


def keep_tokenizers():
    sys.path.append(str(TESTS / "helpers"))
    tests = runpy.run_path(str(TESTS / "data/test_tokenizer.py"))
    for name in tests["FAMILIES"]:
        keep(
            "tokenizer", json.dumps(json.loads(tests["family"](name)), ensure_ascii=False).encode()
        )
    small = {"model": tests["bpe"](vocab={"a": 0, "e": 1, "aa": 2}, merges=["a a"], unk_token="e")}
    for key, parts in {"normalizer": "NORMALISERS", "pre_tokenizer": "PRE_TOKENISERS"}.items():
        for part in tests[parts]:
            keep("tokenizer", json.dumps(small | {key: json.loads(part.__getstate__())}).encode())
    for parts in tests["REFUSED"].values():
        keep("tokenizer", json.dumps(small | parts).encode())


def keep_tags():
    keep("tags", rb'{"tokens": ["a", "b-c", "\ud83d\ude00"], "tags": ["B-X", "I-X", "O"]}')
    keep("tags", b"tokens,tags\na b c,O B-X O\na,O\n")
    keep("tags", b"tokens,tags\n['a' '\\xe9' '\\U0001f600'],[0 -100 2]\n[],[]\n")


if __name__ == "__main__":
    keep_samediff_ops()
    keep_dl4j()
    for case in (TESTS.parents[1] / "shared/cases/keras").glob("*/model.h5"):
        keep_file(case)
    keep_safetensors()
    keep_idx()
    keep_pictures_and_sounds()
    keep_chat_templates()
    keep_tokenizers()
    keep_tags()
    keep_tensorflow_ops()
    keep_onnx_suite()
    keep_own_ops()
    keep_what_tests_load()
