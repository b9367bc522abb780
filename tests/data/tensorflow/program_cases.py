"""Small graphs for the ops that mean nothing alone: control flow, tensor arrays and stacks.

A program maps a placeholder `x`, which is [4, 3], to outputs that need each op that it names.
"""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

v1, raw = tf.compat.v1, tf.raw_ops
KERNEL = np.sin(np.arange(9, dtype=np.float32)).reshape(3, 3)


@dataclass
class Program:
    ops: str
    build: object
    # Whether loops and branches are While and If, and not Switch and Merge.
    functional: bool = False
    producer: int | None = None


PROGRAMS = []


def program(ops, **options):
    def register(build):
        PROGRAMS.append(Program(ops, build, **options))
        return build

    return register


def named(stem, names, suffix):
    return " ".join(f"{stem}{name}{suffix}" for name in names)


@program("Placeholder Const Enter Merge LoopCond Switch NextIteration Exit")
@program("While", functional=True)
def loop(x):
    def step(i, y):
        with tf.control_dependencies([raw.Assert(condition=i < 9, data=[i])]):
            return i + 1, tf.tanh(y @ KERNEL) + x

    return v1.while_loop(lambda i, _: i < 3, step, [0, x])


@program("Switch Merge Assert NoOp")
@program("If", functional=True)
def branches(x):
    def checked():
        with tf.control_dependencies([tf.group(raw.Assert(condition=x[0, 0] < 9, data=[x]))]):
            return x * x

    return [v1.cond(test, checked, lambda: tf.sin(x)) for test in (x[0, 0] < 9, x[0, 0] > 9)]


@program("Variable VariableV2 Assign", producer=19)
def variables(x):
    made = (make(shape=[4, 3], dtype=tf.float32) for make in (raw.Variable, raw.VariableV2))
    return [tf.sin(raw.Assign(ref=ref, value=x * (i + 1))) for i, ref in enumerate(made)]


def every_array_op(suffix):
    def op(name, **arguments):
        return getattr(raw, f"TensorArray{name}{suffix}")(**arguments)

    def array(size):
        made = op("", size=size, dtype=tf.float32)
        return made if suffix == "V3" else (made, 0.0)

    def build(x):
        (rows, first), (pieces, second) = array(5), array(2)
        flow = op("Scatter", handle=rows, indices=[3, 0, 1, 4], value=x, flow_in=first)
        read = op("Read", handle=rows, index=3, flow_in=flow, dtype=tf.float32)
        flow = op("Write", handle=rows, index=2, value=tf.sin(read), flow_in=flow)
        some = op("Gather", handle=rows, indices=[2, 4, 0], flow_in=flow, dtype=tf.float32)
        cut = op("Split", handle=pieces, value=some * some, lengths=[1, 2], flow_in=second)
        joined = op("Concat", handle=pieces, flow_in=cut, dtype=tf.float32)
        return [*joined, op("Size", handle=rows, flow_in=flow)]

    return build


ARRAY_OPS = ["", "Scatter", "Read", "Write", "Gather", "Split", "Concat", "Size"]
for suffix, producer in ("", 15), ("V2", 19), ("V3", None):
    program(named("TensorArray", ARRAY_OPS, suffix), producer=producer)(every_array_op(suffix))


@program("Stack StackPush StackPop")
def stack(x):
    handle, done = raw.Stack(elem_type=tf.float32), []
    for value in (x, tf.sin(x[0]), None, x * x, None, None):
        with tf.control_dependencies(done[-1:]):
            if value is None:
                done.append(raw.StackPop(handle=handle, elem_type=tf.float32))
            else:
                done.append(raw.StackPush(handle=handle, elem=value))
    return done


# Graphs that hold TensorFlow's own gradients, as those do that were saved with a training step.


def gradient_of(y, x):
    return [tf.convert_to_tensor(tf.gradients(tf.sin(y), x)[0])]


def recurrence(x):
    rows = tf.TensorArray(tf.float32, 4, clear_after_read=False).unstack(x)

    def step(i, state, states):
        seen = tf.concat([state[:, 1:], state[:, :1]], 1) @ KERNEL
        state = tf.tanh(seen + rows.read(i) * rows.read(0))
        return i + 1, state, states.write(i, state)

    first = [0, x[:1], tf.TensorArray(tf.float32, 4)]
    return v1.while_loop(lambda i, *_: i < 4, step, first)[2]


@program("StackV2 StackPushV2 StackPopV2 TensorArrayGradV3 ConcatOffset StridedSliceGrad")
def gradient_of_a_recurrence(x):
    return gradient_of(recurrence(x).stack(), x)


@program("StackPopV2 TensorArrayGradV3")
def gradient_of_one_element(x):
    return gradient_of(recurrence(x).read(2), x)


@program("StackPopV2")
def gradient_of_nested_loops(x):
    def outer(i, y):
        return i + 1, v1.while_loop(
            lambda j, _: j <= i, lambda j, z: (j + 1, tf.sin(z) * x), [0, y]
        )[1]

    return gradient_of(v1.while_loop(lambda i, _: i < 3, outer, [0, x])[1], x)


@program("StackPopV2 ControlTrigger")
def gradient_of_branches_in_a_loop(x):
    def step(i, y):
        def odd():
            return v1.cond(i > 1, lambda: tf.sin(y) * y, lambda: tf.exp(y / 4))

        return i + 1, v1.cond(i % 2 > 0, odd, lambda: tf.tanh(y * x))

    return gradient_of(v1.while_loop(lambda i, _: i < 4, step, [0, x])[1], x)


@program("StackPopV2")
def gradient_of_a_loop_in_a_branch(x):
    def looping():
        return v1.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.sin(y) * x), [0, x])[1]

    tests = x[0, 0] < 9, x[0, 0] > 9
    return gradient_of(tf.add_n([v1.cond(test, looping, lambda: x) for test in tests]), x)


def old_gradient_array(suffix):
    """Its writes add up, and what is never written is zero."""

    def op(name, **arguments):
        return getattr(raw, f"TensorArray{name}{suffix}")(**arguments)

    def build(x):
        array = op("", size=3, dtype=tf.float32)
        filled = op("Scatter", handle=array, indices=[0, 1, 2], value=x[:3], flow_in=0.0)
        sums, flow = op("Grad", handle=array, flow_in=filled, source="sums"), 0.0
        for index, value in (2, x[0]), (0, x[1]), (2, tf.sin(x[2])):
            flow = op("Write", handle=sums, index=index, value=value, flow_in=flow)
        return [op("Gather", handle=sums, indices=[0, 1, 2], flow_in=flow, dtype=tf.float32)]

    return build


for suffix, producer in ("", 15), ("V2", 19):
    program(f"TensorArrayGrad{suffix}", producer=producer)(old_gradient_array(suffix))


@program("TensorArrayGradV3")
def two_gradients_of_one_array(x):
    joined = every_array_op("V3")(x)[0]
    return gradient_of(joined, x) + gradient_of(2 * joined, x)


@program("SqrtGrad RsqrtGrad ReciprocalGrad SoftsignGrad Relu6Grad LeakyReluGrad")
def gradient_of_activations(x):
    positive = [function(x * x + 1) for function in (tf.sqrt, tf.math.rsqrt, tf.math.reciprocal)]
    others = [tf.nn.softsign(x), tf.nn.relu6(4 * x), tf.nn.leaky_relu(x, 0.3)]
    return gradient_of(tf.add_n(positive + others), x)


@program("Conv2DBackpropFilter MaxPoolGrad AvgPoolGrad")
def gradient_of_a_cnn(x):
    image = tf.reshape(x, [1, 4, 3, 1])
    y = tf.nn.conv2d(image, tf.reshape(x, [3, 2, 1, 2]), [1, 2, 1, 1], "SAME")
    return gradient_of(tf.nn.avg_pool2d(tf.nn.max_pool2d(y, 2, 1, "SAME"), 2, 1, "VALID"), x)


@program("Conv3DBackpropFilterV2 MaxPool3DGrad AvgPool3DGrad")
def gradient_of_a_cnn_on_volumes(x):
    volume = tf.reshape(x, [1, 2, 2, 3, 1])
    y = tf.nn.conv3d(volume, tf.reshape(x, [1, 2, 3, 1, 2]), [1] * 5, "SAME")
    return gradient_of(tf.nn.avg_pool3d(tf.nn.max_pool3d(y, 2, 1, "SAME"), 2, 1, "VALID"), x)
