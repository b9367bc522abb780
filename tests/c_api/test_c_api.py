"""The C API through ctypes: what the examples do not show, and every way of calling it wrongly."""

import ctypes
import threading
from ctypes import byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import onnx
import pytest
from tiny import mlp

import pullback

OK, ERROR, INVALID, TOO_SMALL = range(4)
BOOL, INT64, F32, F64 = 0, 4, 11, 12
WEIGHT = np.arange(6, dtype=np.float32).reshape(3, 2) / 4

# The library that the module has loaded.
MAPPED = Path("/proc/self/maps").read_text().split()
LIBRARY = ctypes.CDLL(next(word for word in MAPPED if word.endswith("/libpullback.so")))
LIBRARY.pullback_last_error.restype = c_char_p
LIBRARY.pullback_last_notes.restype = c_char_p


def status(name, *arguments):
    def convert(value):
        if isinstance(value, np.ndarray):
            return c_void_p(value.ctypes.data)
        return str(value).encode() if isinstance(value, str | Path) else value

    return getattr(LIBRARY, f"pullback_{name}")(*map(convert, arguments))


def call(name, *arguments):
    assert status(name, *arguments) == OK, message()


def message():
    return LIBRARY.pullback_last_error().decode()


def made(name, *arguments):
    handle = c_void_p()
    call(name, *arguments, byref(handle))
    return handle


def bind(session, name, array):
    code = {"bool": BOOL, "float32": F32, "float64": F64}[array.dtype.name]
    call("session_bind_input", session, name, code, array.ndim, np.array(array.shape), array)


def run(graph, name, shape, **feeds):
    session, result = made("session_create", graph, 1), np.empty(shape)
    for key, array in feeds.items():
        bind(session, key, array)
    call("session_bind_output", session, name, F64, c_int64(result.size), result)
    call("session_run", session)
    status("session_free", session)
    return result


@pytest.fixture
def path(tmp_path):
    graph = pullback.Graph()
    y = pullback.sin(graph.placeholder("x", "float32", [None, 3]) @ graph.variable(WEIGHT, "w"))
    graph.export_onnx(tmp_path / "model.onnx", {"y": y, "total": pullback.sum(y)})
    return tmp_path / "model.onnx"


@pytest.fixture
def graph(path):
    handle = made("graph_load", path)
    yield handle
    status("graph_free", handle)


def test_loading_from_memory_copies(path, tmp_path):
    original = path.read_bytes()
    buffer = np.frombuffer(original, np.uint8).copy()
    graph = made("graph_load_memory", buffer, c_size_t(buffer.size))
    buffer[:] = 0
    x = np.ones((2, 3))
    np.testing.assert_allclose(run(graph, "y", (2, 2), x=x), np.sin(x @ WEIGHT), rtol=1e-6)
    call("graph_save", graph, tmp_path / "saved.onnx")
    assert (tmp_path / "saved.onnx").read_bytes() == original
    assert (
        status("graph_load_memory", original[:-9], c_size_t(len(original) - 9), byref(graph))
        == ERROR
    )


def test_listing_values(graph):
    count, name, dtype, rank, shape = c_int(), c_char_p(), c_int(), c_int(), np.zeros(2, np.int64)
    for role, expected in enumerate([[b"x"], [b"y", b"total"], [b"w"]]):
        call("graph_count", graph, role, byref(count))
        for i, wanted in zip(range(count.value), expected, strict=True):
            call("graph_name", graph, role, i, byref(name))
            assert name.value == wanted
    call("graph_type", graph, "x", byref(dtype), byref(rank), shape, 2)
    assert (dtype.value, rank.value, list(shape)) == (F32, 2, [-1, 3])
    assert status("graph_type", graph, "x", None, None, shape, 1) == TOO_SMALL


def test_derivatives_in_float64(graph, tmp_path):
    double = made("graph_astype", graph, F64)
    call("graph_add_gradient", double, "y", "w", "dy", "dw")
    call("graph_add_jacobian", double, "y", "x", 1, "jacobian")
    call("graph_add_hessian", double, "total", "x", "hessian")
    x, dy = np.array([[0.1, 0.2, 0.3]]), np.array([[2.0, -1.0]])
    z = x @ WEIGHT
    np.testing.assert_allclose(run(double, "dw", (3, 2), x=x, dy=dy), x.T @ (dy * np.cos(z)), 1e-14)
    jacobian = (WEIGHT * np.cos(z)).T
    np.testing.assert_allclose(run(double, "jacobian", (2, 3), x=x), jacobian, 1e-14)
    hessian = -WEIGHT * np.sin(z) @ WEIGHT.T
    np.testing.assert_allclose(run(double, "hessian", (3, 3), x=x), hessian, 1e-14)

    call("graph_export_onnx", double, tmp_path / "j.onnx", (c_char_p * 1)(b"jacobian"), 1)
    [exported] = pullback.Session(pullback.load(tmp_path / "j.onnx")).run({"x": x})
    np.testing.assert_allclose(exported[0], jacobian, 1e-14)


def exported(graph, y, tmp_path):
    graph.export_onnx(tmp_path / "other.onnx", {"y": y})
    return made("graph_load", tmp_path / "other.onnx")


def test_a_seed_gives_a_later_gradient_the_same_draws(tmp_path):
    own = pullback.Graph()
    x, generator = own.placeholder("x", "float64", [64]), pullback.random.Generator(graph=own)
    graph = exported(own, generator.dropout(x, 0.5), tmp_path)
    call("graph_add_gradient", graph, "y", "x", "dy", "dx")
    session, (ones, y, dx) = made("session_create", graph, 1), np.ones((3, 64))
    call("session_set_seed", session, ctypes.c_uint64(3))
    bind(session, "x", ones)
    call("session_bind_output", session, "y", F64, c_int64(64), y)
    call("session_run", session)
    forward = y.copy()
    bind(session, "dy", ones)
    call("session_bind_output", session, "dx", F64, c_int64(64), dx)
    call("session_run", session)
    assert set(forward) == {0, 2} and list(dx) == list(forward)
    status("session_free", session)
    status("graph_free", graph)


def test_any_byte_but_zero_is_true(tmp_path):
    own = pullback.Graph()
    x = own.placeholder("x", bool, [4])
    graph = exported(own, x.astype("float64") + (x ^ True).astype("float64") / 2, tmp_path)
    assert list(run(graph, "y", 4, x=np.uint8([0, 1, 2, 255]).view(bool))) == [0.5, 1, 1, 1]
    status("graph_free", graph)


def test_small_buffer_is_left_alone_and_tells_the_shape(path):
    graph = made("graph_load", path)
    session = made("session_create", graph, 1)
    status("graph_free", graph)
    x, y, shape = np.ones((5, 3), np.float32), np.zeros(10, np.float32), np.zeros(2, np.int64)
    bind(session, "x", x)
    call("session_bind_output", session, "y", F32, c_int64(9), y)
    assert (status("session_run", session), y.any()) == (TOO_SMALL, False)
    call("session_output_shape", session, "y", None, shape, 2)
    assert list(shape) == [5, 2]
    # Binding again replaces, and an output may share its buffer with an input.
    call("session_bind_output", session, "y", F32, c_int64(15), x)
    call("session_run", session)
    np.testing.assert_allclose(x.ravel()[:10], np.tile(np.sin(WEIGHT.sum(0)), 5), rtol=1e-6)
    status("session_free", session)


def test_wrong_calls(graph):
    session, out, x = made("session_create", graph, 1), byref(c_void_p()), np.ones((1, 3))
    shape = np.array([1, 3])
    for expected, words, *arguments in [
        (ERROR, "missing.onnx", "graph_load", "missing.onnx", out),
        (INVALID, "`path` is NULL", "graph_load", None, out),
        (INVALID, "`graph` is NULL", "graph_save", None, "unwritten.onnx"),
        (INVALID, "`dtype`", "graph_astype", graph, 99, out),
        (ERROR, "float type", "graph_astype", graph, INT64, out),
        (INVALID, "`index`", "graph_name", graph, 0, 1, out),
        (INVALID, "`role`", "graph_count", graph, 7, out),
        (ERROR, '"z"', "graph_add_gradient", graph, "z", "x", None, "dx"),
        (ERROR, "already", "graph_add_jacobian", graph, "y", "x", 0, "w"),
        (INVALID, "`threads`", "session_create", graph, -1, out),
        (ERROR, "no output", "session_run", session),
        (INVALID, "`rank`", "session_bind_input", session, "x", F64, -1, shape, x),
        (INVALID, "negative", "session_bind_input", session, "x", F64, 2, -shape, x),
        (INVALID, "`data` is NULL", "session_bind_input", session, "x", F64, 2, shape, None),
        (ERROR, "as int64", "session_bind_output", session, "y", INT64, c_int64(3), x),
        (ERROR, "no run", "session_output_shape", session, "y", None, None, 0),
        (OK, "", "session_bind_output", session, "y", F64, c_int64(3), x),
        (ERROR, 'no feed was given for "x"', "session_run", session),
        (OK, "", "session_bind_input", session, "x", F64, 1, shape, x),
        (ERROR, "must be f32[?,3]", "session_run", session),
        (ERROR, "lion", "trainer_create", graph, "mse", "lion", c_double(0.1), 1, out),
        (INVALID, "`trainer` is NULL", "trainer_step", None, F64, 2, shape, x, None),
    ]:
        assert (status(*arguments), words in message()) == (expected, True), message()
    for kind in ("graph", "session", "trainer"):
        status(f"{kind}_free", None)


def test_a_message_cannot_steer_a_terminal():
    assert status("graph_load", "\x1b[2J", byref(c_void_p())) == ERROR
    assert message().startswith(r"\u001b[2J: ")


def test_each_thread_has_its_own_message():
    status("graph_load", "first.onnx", byref(c_void_p()))
    seen = []
    thread = threading.Thread(target=lambda: seen.extend([message(), status("session_run", None)]))
    thread.start()
    thread.join()
    assert seen == ["", INVALID]
    assert "first.onnx" in message()


def test_the_notes_of_a_save_or_an_export_can_be_read(graph, tmp_path):
    for seed, name in enumerate(["a.onnx", "b.onnx"]):
        model = onnx.load(mlp(tmp_path / name, seed=seed))
        onnx.save(
            model,
            tmp_path / name,
            save_as_external_data=True,
            location=name[0],
            size_threshold=0,
        )
    call("graph_save", graph, tmp_path / "a.onnx")
    assert b"no longer needs" in LIBRARY.pullback_last_notes()
    call("graph_export_onnx", graph, tmp_path / "c.onnx", None, 0)
    assert LIBRARY.pullback_last_notes() == b""
    call("graph_export_onnx", graph, tmp_path / "b.onnx", None, 0)
    assert b"no longer needs" in LIBRARY.pullback_last_notes()
