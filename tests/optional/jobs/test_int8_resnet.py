"""An int8 ResNet-18 learns garments, beside the float model that is tuned and then quantised.

`-s` shows the figures of docs/quantised.md.
"""

import json
import shutil
import subprocess
import time

import numpy as np
import onnxruntime
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from quantized_models import Calibration
from sklearn.datasets import load_sample_images

import pullback
from examples.transfer import prepare

OPTIONS = "--data garments --new-head --size 64 --epochs 2 --threads 1 --json"
FORMS = {
    "QDQ": {"quant_format": QuantFormat.QDQ, "per_channel": True},
    "QLinear": {"quant_format": QuantFormat.QOperator},
}


def photographs():
    """The file's ranges come from pictures like those that the model was made for."""
    crops = [
        p[y : y + 224, x : x + 224]
        for p in load_sample_images().images
        for y in (0, 200)
        for x in (0, 400)
    ]
    x = (np.stack(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return x.transpose(0, 3, 1, 2).astype("f")


def quantize(source, path, x, form):
    quantize_static(source, path, Calibration(x), activation_type=QuantType.QUInt8, **FORMS[form])


def command(line, folder):
    return json.loads(subprocess.check_output(["pullback", *line.split()], cwd=folder))


def runner(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda x: session.run(None, {"x": x})[0]


def accuracy(path, x, labels):
    run = runner(path)
    return np.mean(
        np.concatenate([run(part) for part in np.array_split(x, 20)]).argmax(1) == labels
    )


def own_runner(path):
    session = pullback.Session(pullback.load(path), threads=1)
    return lambda x: session.run({"x": x})[0]


def time_ratio(first, second, x):
    times = np.zeros((15, 2))
    for turn, side in np.ndindex(times.shape):
        start = time.process_time()
        (first, second)[side](x)
        times[turn, side] = time.process_time() - start
    return times[:, 0].min() / times[:, 1].min()


def arrays(folder, model, count):
    data = pullback.load_dataset(folder, pullback.load(model))
    feeds, labels = data.batch(np.random.default_rng(0).permutation(len(data))[:count].tolist())
    return feeds["x"], labels


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    prepare.resnet(folder)
    prepare.pictures(folder)
    report = command(f"train resnet18.onnx {OPTIONS} -o float.onnx", folder)
    print(f"\nfloat32 trains for {report['seconds']:.0f} s")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("form", FORMS)
def test_it_ends_within_two_points_and_runs_as_fast(folder, form):
    source, tuned, reference = (folder / f"{name}.onnx" for name in ("int8", "tuned", "reference"))
    quantize(folder / "resnet18.onnx", source, photographs(), form)
    report = command(f"train int8.onnx {OPTIONS} -o tuned.onnx", folder)
    ours = command("eval tuned.onnx --data garments-test --threads 1 --json", folder)["accuracy"]
    quantize(folder / "float.onnx", reference, arrays(folder / "garments", tuned, 256)[0], form)
    test = arrays(folder / "garments-test", tuned, 2000)
    reproduced, theirs = accuracy(tuned, *test), accuracy(reference, *test)
    x = photographs()[:1]
    ratios = [time_ratio(make(tuned), make(source), x) for make in (runner, own_runner)]
    print(f"\n{form}: {ours=} {reproduced=} {theirs=} {ratios=}, {report['seconds']:.0f} s")
    assert reproduced == pytest.approx(ours, abs=0.005)
    assert ours > theirs - 0.02
    assert max(ratios) < 1.1
    assert tuned.stat().st_size < source.stat().st_size
