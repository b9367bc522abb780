"""Results that stay on the device, and other libraries' arrays there."""

import gc
import os

import numpy as np
import pytest
from devices import LOSS_AND_NORM, traffic
from tiny import assert_same_weights, blobs, mlp, weights_of

import pullback

X, Y = blobs(100)


def unary(function, device, dtype="float32"):
    """Runs `function` of one array of any shape."""
    graph = pullback.Graph()
    x = graph.placeholder("x", dtype, None)
    session, fetches = pullback.Session(graph, device=device), [function(x)]
    return lambda array, **options: session.run({x: array}, fetches, **options)[0]


def uploaded(array, device):
    return unary(pullback.identity, device, array.dtype)(array, on_device=True)


def test_results_stay_on_the_device_and_feed_other_runs(device):
    double = unary(lambda x: x + x, device)
    first = double(X, on_device=True)
    assert (first.shape, first.dtype) == (X.shape, X.dtype)
    assert repr(first) == f"<DeviceArray f32[100,4] on {first.device}>"
    assert first.device.startswith(device)
    with traffic() as moved:
        second = double(double(first))
    assert moved == {"uploaded": 0, "downloaded": 0}
    np.testing.assert_array_equal(second.numpy(), 8 * X)
    np.testing.assert_array_equal(first, 2 * X)
    assert type(double(first, on_device=False)) is np.ndarray


@pytest.mark.parametrize("array", [np.zeros((0, 3), "f"), np.float32(3), X.T, Y[:2], Y > 0])
def test_any_array_goes_there_and_back(array, device):
    np.testing.assert_array_equal(uploaded(array, device).numpy(), array, strict=True)


def test_the_cpu_gets_a_copy(device):
    there = uploaded(X, device)
    np.testing.assert_array_equal(unary(lambda x: -x, "cpu")(there), -X, strict=True)
    np.testing.assert_array_equal(pullback.negative(there).numpy(), -X)
    np.testing.assert_array_equal(np.from_dlpack(there, device="cpu"), X)
    with pytest.raises(ValueError, match="only as a copy"):
        np.asarray(there, copy=False)


def test_a_feed_on_the_device_is_checked_and_converted(device):
    np.testing.assert_array_equal(unary(lambda x: x, device)(uploaded(X.astype("d"), device)), X)
    with pytest.raises(pullback.Error, match=r'"x" is i64\[100\], but must be f32'):
        unary(lambda x: x, device)(uploaded(Y, device))


def trained(path, device, x, y, loss="cross_entropy"):
    graph = pullback.load(path)
    trainer = pullback.Trainer(graph, loss, pullback.optim.SGD(0.1), device=device)
    trainer.step({"x": x}, y)
    with traffic() as moved:
        trainer.step({"x": x}, y)
    return weights_of(graph), moved


@pytest.mark.parametrize("batch", ["n", 8])
@pytest.mark.parametrize(("loss", "y"), [("cross_entropy", Y), ("mse", X[:, :3])])
def test_a_trainer_takes_them(loss, y, batch, tmp_path, device):
    path = mlp(tmp_path / "model.onnx", batch=batch)
    weights, moved = trained(path, device, uploaded(X, device), uploaded(y, device), loss)
    assert_same_weights(weights, trained(path, device, X, y, loss)[0], 0)
    if batch == "n":
        # The host checks classes.
        assert moved["downloaded"] == LOSS_AND_NORM + (Y.nbytes if y is Y else 0)


def test_only_the_memory_of_cuda_is_shared(device):
    if device.startswith("cuda"):
        assert uploaded(X, device).__dlpack_device__()[0] == 2
        return
    with pytest.raises(BufferError, match="use numpy"):
        uploaded(X, device).__dlpack__()


def library(name):
    """Its functions from NumPy, from DLPack, and to NumPy."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(name)
    if name == "torch":
        return lambda x: module.tensor(x).cuda(), module.from_dlpack, lambda x: x.cpu().numpy()
    return module.asarray, module.from_dlpack, module.asnumpy if name == "cupy" else np.asarray


@pytest.mark.hardware
@pytest.mark.parametrize("name", ["torch", "cupy", "jax.numpy"])
def test_other_libraries_share_their_memory(name, tmp_path, device):
    from_numpy, from_dlpack, to_numpy = library(name)
    double = unary(lambda x: x + x, device)
    with traffic() as moved:
        result = from_dlpack(double(from_numpy(X).T[1:]))
    assert moved == {"uploaded": 0, "downloaded": 0}
    np.testing.assert_array_equal(to_numpy(result), 2 * X.T[1:])
    path = mlp(tmp_path / "model.onnx")
    weights = trained(path, device, from_numpy(X), from_numpy(Y))[0]
    assert_same_weights(weights, trained(path, device, X, Y)[0], 0)


@pytest.mark.hardware
@pytest.mark.parametrize("own_stream", [False, True])
def test_streams_are_ordered_both_ways(own_stream, device):
    torch = pytest.importorskip("torch")
    double, cycles = unary(lambda x: x + x, device), 100_000_000
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else torch.cuda.default_stream()):
        x, copy = torch.zeros(1 << 20, device="cuda"), torch.zeros(1 << 20, device="cuda")
        for turn in range(1, 4):
            torch.cuda._sleep(cycles)
            x.fill_(turn)
            lent = torch.from_dlpack(double(x))
            torch.cuda._sleep(cycles)
            copy.copy_(lent)
            del lent
            gc.collect()
            double(np.zeros(1 << 20, "f"), on_device=True)  # It would take the same block.
            assert (copy == 2 * turn).all().item()


@pytest.mark.hardware
def test_a_torch_module_stays_on_the_gpu(tmp_path, device):
    torch = pytest.importorskip("torch")
    graph, gradients = pullback.load(mlp(tmp_path / "model.onnx")), []
    for on in (device, "cpu"):
        module = pullback.torch.Module(graph, device=on)
        with traffic() as moved:
            y = module(torch.tensor(X, device=on))
        assert moved["downloaded"] == 0
        y.square().mean().backward()
        gradients.append([weight.grad.cpu() for weight in module.parameters()])
    torch.testing.assert_close(*gradients)
