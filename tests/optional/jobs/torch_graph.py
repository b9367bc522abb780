"""An ONNX graph of opset 11 in PyTorch's own ops, for models whose source is not published."""

import onnx
import torch
from onnx import helper, numpy_helper
from torch.nn import functional


def padded(x, kernel, pads=(0, 0, 0, 0), auto_pad=b"NOTSET", value=0.0):
    """Returns what is left for the op itself to pad, too. SAME_UPPER is taken at a stride of 1."""
    if auto_pad == b"SAME_UPPER":
        pads = [(k - 1) // 2 for k in kernel] + [k // 2 for k in kernel]
    if list(pads[:2]) == list(pads[2:]):
        return x, pads[:2]
    return functional.pad(x, [pads[1], pads[3], pads[0], pads[2]], value=value), 0


def conv(x, w, b=None, *, strides, dilations, group, kernel_shape, **padding):
    x, pads = padded(x, kernel_shape, **padding)
    return functional.conv2d(x, w, b, strides, pads, dilations, group)


def max_pool(x, *, kernel_shape, strides, ceil_mode=0, **padding):
    x, pads = padded(x, kernel_shape, value=-torch.inf, **padding)
    return functional.max_pool2d(x, kernel_shape, strides, pads, ceil_mode=bool(ceil_mode))


def cut(x, starts, ends, axes, steps=None):
    for start, end, axis in zip(starts.tolist(), ends.tolist(), axes.tolist(), strict=True):
        x = x[(slice(None),) * axis + (slice(start, end),)]
    return x


OPS = {
    "Add": torch.add,
    "AveragePool": lambda x, kernel_shape, strides, **_: functional.avg_pool2d(
        x, kernel_shape, strides
    ),
    "BatchNormalization": lambda x, scale, bias, mean, variance, epsilon, **_: (
        functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)
    ),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": conv,
    "ConvTranspose": lambda x, w, strides, **_: functional.conv_transpose2d(x, w, stride=strides),
    "Div": torch.div,
    "Erf": torch.erf,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSigmoid": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "Identity": lambda x: x,
    "MatMul": torch.matmul,
    "MaxPool": max_pool,
    "Mul": torch.mul,
    "Pow": torch.pow,
    "ReduceMean": lambda x, axes, keepdims=1: x.mean(axes, keepdim=bool(keepdims)),
    "Relu": torch.relu,
    "Reshape": lambda x, shape: x.reshape([n or x.shape[i] for i, n in enumerate(shape.tolist())]),
    "Resize": lambda x, roi, scales, **_: functional.interpolate(
        x, scale_factor=scales[2:].tolist()
    ),
    "Shape": lambda x: torch.tensor(x.shape),
    "Sigmoid": torch.sigmoid,
    "Slice": cut,
    "Softmax": lambda x, axis: x.softmax(axis),
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes: x.squeeze(axes),
    "Sub": torch.sub,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": lambda x, axes: x.unsqueeze(*axes),
}


class TorchGraph:
    """Gives the logits that the graph's last node takes. The weights in `trained` get gradients."""

    def __init__(self, path, trained):
        self.graph = onnx.load(path).graph
        self.weights = {
            w.name: torch.tensor(numpy_helper.to_array(w), requires_grad=w.name in trained)
            for w in self.graph.initializer
        }
        self.parameters = [self.weights[name] for name in trained]

    def __call__(self, x):
        values = self.weights | {self.graph.input[0].name: x, "": None}
        *nodes, last = self.graph.node
        for node in nodes:
            attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            operands = [values[name] for name in node.input]
            values[node.output[0]] = OPS[node.op_type](*operands, **attributes)
        return values[last.input[0]]
