"""Small networks, quantised by ONNX Runtime's own tools in each of their ways."""

import logging
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from tiny import weights_in

logging.disable(logging.WARNING)

CNN = """a = Conv<pads = [1, 1, 1, 1]>(x, first.weight, first.bias) b = Relu(a)
    c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b) p = Pad(c, pads)
    d = Conv(p, second.weight, second.bias) e = Add(d, c) f = Clip(e, zero, six)
    u = Resize(f, , twice) g = GlobalAveragePool(u) h = Flatten(g)
    y = Gemm<transB = 1>(h, fc.weight, fc.bias)"""
MLP = """a = MatMul(x, first.weight) b = Add(a, first.bias) c = Relu(b)
    d = MatMul(c, fc.weight) y = Add(d, fc.bias)"""
TEXT = """a = Gather(words.weight, x) b = ReduceMean<keepdims = 0>(a, tokens)
    d = MatMul(b, fc.weight) y = Add(d, fc.bias)"""
LSTM = """a = Transpose<perm = [1, 0, 2]>(x)
    b, c = LSTM<hidden_size = 12>(a, first.weight, second.weight) d = Squeeze(c, front)
    e = MatMul(d, fc.weight) y = Add(e, fc.bias)"""
NETWORKS = {
    "lstm": (LSTM, "float[n,2,6]", {"first": (1, 48, 6), "second": (1, 48, 12), "fc": (12, 3)}),
    "cnn": (CNN, "float[n,2,6,6]", {"first": (8, 2, 3, 3), "second": (8, 8, 3, 3), "fc": (3, 8)}),
    "mlp": (MLP, "float[n,40]", {"first": (40, 48), "fc": (48, 3)}),
    "text": (TEXT, "int64[n,5]", {"words": (30, 48), "fc": (48, 3)}),
}
CONSTANTS = {
    "zero": np.float32(0),
    "six": np.float32(6),
    "front": np.array([0]),
    "tokens": np.array([1]),
    "pads": np.array([0, 0, 1, 1] * 2),
    "twice": np.float32([1, 1, 2, 2]),
}


def write(path, body, source, weights):
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    read = set(re.findall(r"[\w.]+", body))
    body = body.replace(".weight", "_weight").replace(".bias", "_bias")
    model = onnx.parser.parse_model(f"{header} g ({source} x) => (float[n,k] y) {{ {body} }}")
    for node in model.graph.node:
        node.name = node.output[0]
        node.input[:] = [
            n.replace("_weight", ".weight").replace("_bias", ".bias") for n in node.input
        ]
    for name in sorted(read & weights.keys()):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(weights[name]), name))
    onnx.save(model, path)
    return path


def network(kind, path="float.onnx", last=None):
    body, source, shapes = NETWORKS[kind]
    if last:
        body = body.replace("y =", "z =") + f" y = {last}(z)"
    rng, weights = np.random.default_rng(0), dict(CONSTANTS)
    for name, shape in shapes.items():
        outputs = shape[0] if kind == "cnn" else shape[1]
        weights[f"{name}.weight"] = rng.normal(0, (outputs / np.prod(shape)) ** 0.5, shape).astype(
            "f"
        )
        weights[f"{name}.bias"] = rng.normal(0, 0.1, outputs).astype("f")
    return write(path, body, source, weights)


def examples(kind, count=192, seed=1):
    """Three classes that each network can learn, and does not know."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 3
    if kind == "text":
        return rng.integers(0, 10, (count, 5)) + 10 * labels[:, None], labels
    shape = {"cnn": (2, 6, 6), "lstm": (2, 6), "mlp": (40,)}[kind]
    centres = np.random.default_rng(0).normal(size=(3, *shape))
    return (centres[labels] + rng.normal(0, 0.5, (count, *shape))).astype("f"), labels


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.batches = iter([{"x": x}])

    def get_next(self):
        return next(self.batches, None)


def static(form="QDQ", extra=None, **options):
    return lambda source, path, x: quantization.quantize_static(
        source, path, Calibration(x), QuantFormat[form], extra_options=extra, **options
    )


def dynamic(fused=False, **options):
    def quantize(source, path, _):
        quantization.quantize_dynamic(source, path, **options)
        if fused:
            session = onnxruntime.SessionOptions()
            session.graph_optimization_level = (
                onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            )
            session.optimized_model_filepath = str(path)
            onnxruntime.InferenceSession(Path(path).read_bytes(), session)

    return quantize


def in_blocks(form="QOperator", ops=("MatMul",), **options):
    def quantize(source, path, _):
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(
            onnx.load(source),
            block_size=16,
            quant_format=QuantFormat[form],
            op_types_to_quantize=ops,
            **options,
        )
        quantizer.process()
        onnx.save(quantizer.model.model, path)

    return quantize


UNSIGNED = {"activation_type": QuantType.QUInt8}
METHODS = {
    "qdq": static(),
    "qdq_channels": static(per_channel=True, **UNSIGNED),
    "qdq_symmetric": static(extra={"ActivationSymmetric": True}),
    "qdq_float_weights": static(extra={"AddQDQPairToWeight": True}, per_channel=True),
    "qlinear": static("QOperator", weight_type=QuantType.QUInt8, **UNSIGNED),
    "qlinear_channels": static("QOperator", per_channel=True, **UNSIGNED),
    "dynamic": dynamic(weight_type=QuantType.QUInt8),
    "dynamic_7_bits": dynamic(per_channel=True, reduce_range=True),
    "dynamic_fused": dynamic(fused=True),
    "nbits": in_blocks(is_symmetric=True),
    "nbits_zeros": in_blocks(is_symmetric=False),
    "nbits_8": in_blocks(is_symmetric=False, bits=8),
    "nbits_lookup": in_blocks(ops=("MatMul", "Gather"), is_symmetric=False),
    "qdq_blocks": in_blocks("QDQ", is_symmetric=False),
}


def quantized(kind, method, path="q.onnx", last=None):
    METHODS[method](network(kind, last=last), path, examples(kind, 32, seed=2)[0])
    return path


def in_onnxruntime(path, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # Without VNNI, its 16-bit sums would saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]


def cross_entropy(logits, labels):
    logits = logits.astype(float) - logits.max(1, keepdims=True)
    return np.mean(np.log(np.exp(logits).sum(1)) - logits[range(len(labels)), labels])


def structure_of(path):
    graph = onnx.load(path).graph
    return list(graph.node), [(w.name, w.data_type, list(w.dims)) for w in graph.initializer]


def changed_between(first, second):
    before, after = weights_in(first), weights_in(second)
    return {name for name in before if before[name].tobytes() != after[name].tobytes()}
