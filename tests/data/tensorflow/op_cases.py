"""A case or several for each TensorFlow op that can be imported.

A case gives the arguments of the op in `tf.raw_ops`. A NumPy array becomes a placeholder, a tuple
of them a list of placeholders, and a `Ref` or a `Resource` a variable. Anything else is a constant
or an attribute.
"""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

rng = np.random.default_rng(0)


@dataclass
class Ref:
    value: np.ndarray


class Resource(Ref):
    pass


@dataclass
class Complex:
    real: np.ndarray
    imaginary: np.ndarray


@dataclass
class Case:
    op: str
    arguments: dict
    # The version of the format, for an op that later versions have dropped.
    producer: int | None = None
    # Applied to the outputs, where they are unique only up to signs.
    after: object = None


CASES = []


def case(ops, producer=None, after=None, **arguments):
    CASES.extend(Case(op, arguments, producer, after) for op in ops.split())


def floats(*shape, low=-2.0, high=2.0):
    """Distinct numbers, so that no case sits on a tie."""
    count = int(np.prod(shape))
    steps = (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / count
    return (low + (high - low) * steps).round(4).astype(np.float32).reshape(shape)


def positive(*shape):
    return floats(*shape, low=0.3, high=3)


def unit(*shape):
    return floats(*shape, low=0.05, high=0.95)


def ints(*shape, low=-9, high=10, dtype=np.int32):
    return rng.integers(low, high, shape).astype(dtype)


def bools(*shape):
    return rng.random(shape) < 0.5


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)


def f32(values):
    return np.array(values, np.float32)


def well_conditioned(*shape):
    return floats(*shape, low=-1, high=1) + 3 * np.eye(shape[-1], dtype=np.float32)[::-1]


def positive_definite(*shape):
    a = well_conditioned(*shape)
    return a @ a.swapaxes(-1, -2)


# Arithmetic.
case(
    "Abs Neg Sign Floor Ceil Round Rint Square Reciprocal Inv Exp Expm1 Sin Cos Tan Atan Sinh Cosh "
    "Tanh Asinh Erf Erfc Sigmoid ZerosLike OnesLike DeepCopy",
    x=floats(2, 3),
)
case("Abs Neg Sign Square Invert", x=ints(2, 3))
case("Round Rint", x=f32([-2.5, -1.5, 0.5, 1.5, 2.5]))
case("Sqrt Rsqrt Log Log1p Lgamma Digamma", x=positive(2, 3))
case("Asin Acos Atanh Erfinv", x=unit(2, 3))
case("Acosh", x=1 + positive(2, 3))
case("IsNan IsInf IsFinite", x=f32([0, np.nan, np.inf, -np.inf, 1]))
case("Softplus Softsign Relu Elu Selu LeakyRelu", features=floats(2, 4))
case("LeakyRelu", features=floats(5), alpha=1.5)
case("Relu6", features=floats(9, low=-3, high=9))
case("Softmax LogSoftmax", logits=floats(2, 2, 3))
case(
    "Add AddV2 Sub Mul Div RealDiv FloorDiv TruncateDiv FloorMod Mod TruncateMod DivNoNan MulNoNan "
    "Xdivy SquaredDifference Maximum Minimum Atan2 Equal NotEqual Less LessEqual Greater "
    "GreaterEqual",
    x=floats(2, 1, 3),
    y=floats(2, 1),
)
case(
    "Div FloorDiv TruncateDiv FloorMod Mod TruncateMod Maximum Minimum Equal LessEqual BitwiseAnd "
    "BitwiseOr BitwiseXor",
    x=i32([7, -7, 7, -7, 3]),
    y=i32([2, 2, -2, -2, 3]),
)
case("DivNoNan MulNoNan", x=floats(3), y=[0.0, 2.0, 0.0])
case("Xlogy Xlog1py Pow", x=positive(2, 3), y=positive(3))
case("Xlogy Xdivy", x=[0.0, 0.0, 2.0], y=[0.0, -1.0, 3.0])
case("Pow", x=floats(4), y=3.0)
case("Pow", x=ints(4), y=i32([0, 1, 2, 3]))
case("Add", x=np.array([b"a", b""]), y=np.array([b"bc"]))
case("LeftShift RightShift", x=i32([5, -5, 5, -5]), y=i32([1, 2, 40, -1]))
case("LogicalAnd LogicalOr", x=bools(2, 3), y=bools(3))
case("LogicalNot", x=bools(4))
case("ApproximateEqual", x=f32([1, 1, 1]), y=f32([1.05, 1.2, 1]), tolerance=0.1)
case("AddN", inputs=(floats(2, 3), floats(2, 3), floats(2, 3)))
case("AccumulateNV2", inputs=(floats(3), floats(3)), shape=[3])
case("ClipByValue", t=floats(6), clip_value_min=f32(-0.7), clip_value_max=f32(0.9))
case("Select", condition=bools(3), x=floats(3, 2), y=floats(3, 2))
case("SelectV2", condition=bools(2), t=floats(3, 2), e=floats(3, 1))
case("Cast", x=floats(5), DstT=tf.float64)
case("Cast", x=floats(5), DstT=tf.int32)
case("Cast", x=ints(5), DstT=tf.uint8)
case("Bitcast", input=ints(2, 2), type=tf.uint8)
case("Bitcast", input=ints(3, 2), type=tf.int64)
case("Polygamma", a=[1.0, 2.0, 3.0], x=1 + positive(3))
case("Zeta", x=1 + positive(3), q=positive(3))
case("Igamma Igammac", a=positive(4), x=positive(4))
case("Betainc", a=positive(4), b=positive(4), x=unit(4))
for narrow in (False, True):
    options = {"num_bits": 4, "narrow_range": narrow}
    case("FakeQuantWithMinMaxArgs", inputs=floats(8), min=-1.1, max=0.8, **options)
    case("FakeQuantWithMinMaxVars", inputs=floats(8), min=f32(0.3), max=f32(1.4), **options)
    bounds = {"min": -unit(3), "max": unit(3)}
    case("FakeQuantWithMinMaxVarsPerChannel", inputs=floats(4, 3), **bounds, **options)

# Reductions and products.
case("Sum Prod Max Min Mean EuclideanNorm", input=floats(2, 3, 2), axis=[0, -1])
case("Sum Prod Max Min Mean", input=ints(2, 3), axis=i32(1), keep_dims=True)
case("Sum Max", input=floats(2, 3), axis=i32([]))
case("Max Min Prod", input=floats(2, 0), axis=1)
case("All Any", input=bools(4, 2), axis=1)
case("ArgMax ArgMin", input=floats(3, 4), dimension=-2, output_type=tf.int32)
case("Cumsum Cumprod", x=floats(2, 3), axis=1)
case("Cumsum Cumprod", x=floats(3, 2), axis=-2, exclusive=True, reverse=True)
case("L2Loss", t=floats(2, 3))
case("MatMul", a=floats(2, 3), b=floats(3, 2))
case("MatMul", a=floats(3, 2), b=floats(4, 3), transpose_a=True, transpose_b=True)
case("BatchMatMul", x=floats(2, 3, 2), y=floats(2, 3, 1), adj_x=True)
case("BatchMatMulV2", x=floats(2, 1, 2, 3), y=floats(2, 2, 3), adj_y=True)
case("BatchMatMulV3", x=floats(2, 2, 3), y=floats(3, 2), Tout=tf.float32)
case("Einsum", inputs=(floats(2, 3, 2), floats(2, 4)), equation="...ij,jk->...ki")
case("Cross", a=floats(2, 3), b=floats(2, 3))
case("BiasAdd BiasAddV1", value=floats(2, 2, 3), bias=floats(3))
case("BiasAdd", value=floats(2, 3, 2, 2), bias=floats(3), data_format="NCHW")
case("SoftmaxCrossEntropyWithLogits", features=floats(2, 3), labels=[[0.2, 0.3, 0.5], [0, 1, 0]])
case("SparseSoftmaxCrossEntropyWithLogits", features=floats(2, 3), labels=i64([2, 0]))
case("InTopK InTopKV2", predictions=floats(5, 4), targets=i32([0, 1, 2, 3, 9]), k=2)
case("ReluGrad", gradients=floats(4), features=floats(4))
case("SigmoidGrad TanhGrad", y=unit(4), dy=floats(4))
case("BiasAddGrad", out_backprop=floats(2, 2, 3))
case("BroadcastGradientArgs", s0=i32([2, 1, 3]), s1=i32([4, 1]))

# Making and rearranging arrays.
case("Identity StopGradient Snapshot Copy CopyHost PreventGradient", input=floats(3))
case("IdentityN", input=(floats(2), ints(3, 1)))
case("ShapeN", input=(floats(2), floats(3, 1)))
case("CheckNumerics CheckNumericsV2", tensor=floats(3), message="checked")
case("EnsureShape", input=floats(2, 3), shape=[None, 3])
case("PlaceholderWithDefault", input=floats(2, 3), shape=[None, 3])
case("Shape Size Rank", input=floats(2, 3))
case("Shape Size", input=floats(2, 3), out_type=tf.int64)
case("BroadcastArgs", s0=i32([2, 1, 3]), s1=i32([4, 1]))
case("BroadcastTo", input=floats(3, 1), shape=[2, 3, 2])
case("Fill", dims=i32([2, 3]), value=f32(1.5))
case("Empty", shape=i32([2, 1]), dtype=tf.float32, init=True)
case("Range", start=i32(7), limit=i32(-2), delta=i32(-3))
case("Range", start=0.5, limit=2.0, delta=0.4)
case("LinSpace", start=f32(-1), stop=f32(2), num=i32(5))
case("LinSpace", start=f32(-1), stop=f32(2), num=1)
case("RaggedRange", starts=i32([0, 5, 8]), limits=i32([3, 3, 12]), deltas=2)
case("OneHot", indices=i32([[0, 2, -1]]), depth=3, on_value=f32(2), off_value=f32(-1), axis=1)
case("OneHot", indices=i64([1, 3]), depth=i32(3), on_value=True, off_value=False)
case("Reshape", tensor=floats(2, 3), shape=i32([3, -1]))
case("Reshape", tensor=floats(0, 6), shape=[0, -1, 2])
case("ExpandDims", input=floats(2, 3), axis=-1)
case("Squeeze", input=floats(2, 1, 3, 1))
case("Squeeze", input=floats(2, 1, 3, 1), axis=[-1])
case("Transpose", x=floats(2, 3, 2), perm=i32([2, 0, 1]))
case("Tile", input=floats(2, 2), multiples=i32([2, 3]))
case("Reverse", tensor=floats(2, 3), dims=np.array([False, True]))
case("ReverseV2", tensor=floats(2, 3, 2), axis=[0, -1])
case("ReverseSequence", input=floats(4, 2, 2), seq_lengths=i64([3, 0]), seq_dim=0, batch_dim=1)
case("Roll", input=floats(3, 4), shift=i32([1, -6, 1]), axis=[0, -1, 0])
case("Concat", concat_dim=1, values=(floats(2, 1), floats(2, 3)))
case("ConcatV2", values=(floats(2, 1), floats(2, 0), floats(2, 3)), axis=-1)
case("ParallelConcat", values=(floats(1, 2), floats(1, 2)), shape=[2, 2])
case("Pack", values=(floats(2, 3), floats(2, 3)), axis=-2)
case("Unpack", value=floats(2, 3), num=3, axis=-1)
case("Split", axis=-1, value=floats(2, 6), num_split=3)
case("SplitV", value=floats(2, 6), size_splits=i32([1, -1, 2]), axis=1, num_split=3)
case("Slice", input=floats(3, 4), begin=i32([1, 1]), size=i32([-1, 2]))
for masks in (
    {},
    {"begin_mask": 6, "end_mask": 5},
    {"shrink_axis_mask": 5},
    {"ellipsis_mask": 2, "new_axis_mask": 1, "shrink_axis_mask": 4},
    {"ellipsis_mask": 1, "new_axis_mask": 4},
    {"new_axis_mask": 2, "shrink_axis_mask": 3},
):
    bounds = {"begin": i32([1, -1, -2]), "end": i32([9, 0, 3]), "strides": [1, -2, 1]}
    case("StridedSlice", input=floats(2, 4, 3), **bounds, **masks)
case("Pad", input=floats(2, 2), paddings=i32([[1, 0], [2, 1]]))
case("PadV2", input=floats(2, 2), paddings=[[0, 1], [1, 1]], constant_values=f32(0.5))
for mode in ("REFLECT", "SYMMETRIC"):
    case("MirrorPad", input=floats(2, 3), paddings=[[1, 0], [2, 1]], mode=mode)

# Indexing, searching and segments.
case("Gather", params=floats(4, 2), indices=i32([[3, 0], [3, 1]]))
case("GatherV2", params=floats(2, 4), indices=i64([3, 3, 0]), axis=-1)
case("GatherV2", params=floats(2, 2, 3, 2), indices=ints(2, 4, low=0, high=3), axis=2, batch_dims=1)
case("GatherNd", params=floats(3, 2, 2), indices=i32([[[2, 1]], [[0, 0]]]))
case("ScatterNd", indices=i32([[2], [0], [2]]), updates=floats(3, 2), shape=[4, 2])
case(
    "TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax",
    tensor=floats(3, 2, 2),
    indices=i32([[2, 1], [0, 0]]),
    updates=floats(2, 2),
)
places = i64([[0, 1], [1, 2]])
case(
    "SparseToDense",
    sparse_indices=places,
    output_shape=i64([2, 3]),
    sparse_values=floats(2),
    default_value=f32(7),
)
case("SparseTensorDenseAdd", a_indices=places, a_values=floats(2), a_shape=[2, 3], b=floats(2, 3))
case("Where", condition=bools(3, 3))
case("InvertPermutation", x=i32([2, 0, 3, 1]))
case("ListDiff", x=floats(4), y=[5.0])
case("ListDiff", x=i32([1, 5, 3, 1, 4]), y=i32([3, 9, 5]), out_idx=tf.int64)
case("TopKV2", input=floats(2, 4), k=i32(3))
case("TopKV2", input=i32([1, 3, 3, 1]), k=3, index_type=tf.int64)
case("NthElement", input=floats(2, 5), n=i32(1))
case("NthElement", input=floats(2, 5), n=1, reverse=True)
case("Unique UniqueWithCounts", x=i32([4, 1, 4, 2, 1]), out_idx=tf.int64)
case("Unique UniqueWithCounts", x=floats(4))
case("UniqueV2 UniqueWithCountsV2", x=i32([[4, 1, 4], [2, 1, 2]]), axis=[1])
case("UniqueV2 UniqueWithCountsV2", x=floats(3, 2), axis=[0])
case("LowerBound UpperBound", sorted_inputs=i32([[1, 3, 3, 5]]), values=i32([[3, 0, 6]]))
case("Bucketize", input=floats(6), boundaries=[-1.0, 0.0, 1.0])
case("Bincount", arr=i32([1, 1, 3, 7]), size=5, weights=floats(4))
case("Bincount", arr=i32([[1, 1], [3, 0]]), size=i32(4), weights=i32([]))
for binary in (False, True):
    values = i32([[1, 1, 9], [2, 0, 2]])
    case("DenseBincount", input=values, size=3, weights=i32([]), binary_output=binary)
case("HistogramFixedWidth", values=floats(3, 5), value_range=[-1.0, 1.5], nbins=4)
case("DynamicPartition", data=floats(4, 2), partitions=i32([2, 0, 2, 0]), num_partitions=3)
case(
    "DynamicStitch ParallelDynamicStitch",
    indices=(i32([[3], [0]]), i32([1, 2])),
    data=(floats(2, 1, 2), floats(2, 2)),
)
case(
    "SegmentSum SegmentProd SegmentMean SegmentMin SegmentMax",
    data=floats(4, 2),
    segment_ids=i32([0, 0, 2, 2]),
)
for data in (floats(2, 2, 2), ints(2, 2, 2)):
    case(
        "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax",
        data=data,
        segment_ids=i32([[1, -1], [0, 1]]),
        num_segments=2 if data.dtype == np.float32 else 3,
    )
case("UnsortedSegmentMin UnsortedSegmentMax", data=[1.0], segment_ids=i32([1]), num_segments=2)
case(
    "SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN",
    data=floats(3, 2),
    indices=i32([2, 0, 2]),
    segment_ids=i32([0, 0, 2]),
)

# Matrices.
case("Diag MatrixDiag", diagonal=floats(2, 2))
case("BatchMatrixDiag", producer=13, diagonal=floats(2, 2))
case("DiagPart", input=floats(2, 2, 2, 2))
case("MatrixDiagPart", input=floats(2, 2, 3))
case("MatrixSetDiag", input=floats(2, 2, 3), diagonal=floats(2, 2))
case("BatchMatrixSetDiag", producer=13, input=floats(2, 2, 3), diagonal=floats(2, 2))
for k, rows in ((1, -1), (-1, 4)):
    size = {"num_rows": rows, "num_cols": -1}
    case("MatrixDiagV2 MatrixDiagV3", diagonal=floats(2, 2), k=k, **size, padding_value=9.0)
case("MatrixDiagPartV2 MatrixDiagPartV3", input=floats(2, 3, 4), k=-1, padding_value=0.0)
case("MatrixSetDiagV2 MatrixSetDiagV3", input=floats(3, 4), diagonal=floats(2), k=2)
case("MatrixBandPart", input=floats(3, 4), num_lower=i64(1), num_upper=i64(-1))
case("MatrixDeterminant LogMatrixDeterminant MatrixInverse Lu", input=well_conditioned(2, 3, 3))
case("BatchMatrixDeterminant BatchMatrixInverse", producer=12, input=well_conditioned(2, 2, 2))
case("MatrixInverse", input=well_conditioned(3, 3), adjoint=True)
for adjoint in (False, True):
    case("MatrixSolve", matrix=well_conditioned(2, 3, 3), rhs=floats(2, 3, 1), adjoint=adjoint)
    for lower in (False, True):
        system = {"matrix": positive_definite(3, 3), "rhs": floats(2, 3, 1)}
        case("MatrixTriangularSolve", **system, lower=lower, adjoint=adjoint)
case("Cholesky", input=positive_definite(2, 3, 3))
case("Svd Qr", after=tf.abs, input=floats(2, 3, 2))
case("Svd Qr", after=tf.abs, input=floats(3, 2), full_matrices=True)
case("SelfAdjointEigV2", after=tf.abs, input=positive_definite(3, 3))

# Layers.
for window in (
    {"strides": [1, 2, 1, 1], "padding": "SAME"},
    {"strides": [1, 1, 1, 1], "padding": "VALID", "dilations": [1, 2, 1, 1]},
    {"strides": [1, 1, 1, 1], "padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 2, 0, 0]},
):
    case("Conv2D", input=floats(2, 4, 3, 2), filter=floats(2, 2, 2, 3), **window)
SAME = {"strides": [1, 2, 2, 1], "padding": "SAME"}
VALID = {"strides": [1, 1, 1, 1], "padding": "VALID"}
SAME_3D = {"strides": [1, 2, 1, 2, 1], "padding": "SAME"}
case("Conv2D", input=floats(1, 3, 3, 4), filter=floats(2, 2, 2, 4), **VALID)
case("Conv2D", input=floats(1, 2, 3, 3), filter=floats(2, 2, 2, 1), **VALID, data_format="NCHW")
case("DepthwiseConv2dNative", input=floats(1, 4, 3, 2), filter=floats(3, 2, 2, 2), **SAME)
case("Conv3D", input=floats(1, 3, 2, 3, 2), filter=floats(2, 2, 2, 2, 1), **SAME_3D)
for size in ([1, 4, 3, 2], [4, 3]):
    operands = {"filter": floats(3, 2, 2, 3), "out_backprop": floats(1, 2, 2, 3)}
    case("Conv2DBackpropInput", input_sizes=size, **operands, **SAME)
operands = {"filter": floats(3, 2, 2, 2), "out_backprop": floats(1, 2, 2, 4)}
case("DepthwiseConv2dNativeBackpropInput", input_sizes=[1, 4, 3, 2], **operands, **SAME)
operands = {"filter": floats(2, 2, 2, 1, 2), "out_backprop": floats(1, 2, 2, 2, 2)}
case("Conv3DBackpropInputV2", input_sizes=[1, 3, 2, 4, 1], **operands, **SAME_3D)
case("Conv3DBackpropInput", producer=9, input=floats(1, 3, 2, 4, 1), **operands, **SAME_3D)
for window in (SAME, VALID):
    case("MaxPool MaxPoolV2", input=floats(2, 4, 3, 2), ksize=[1, 3, 2, 1], **window)
    case("AvgPool", value=floats(2, 4, 3, 2), ksize=[1, 3, 2, 1], **window)
    rates = {"rates": [1, 2, 1, 1]}
    case("Dilation2D", input=floats(1, 4, 3, 2), filter=floats(2, 2, 2), **rates, **window)
    case("ExtractImagePatches", images=floats(1, 4, 3, 2), ksizes=[1, 2, 2, 1], **rates, **window)
for whole in (False, True):
    options = {"ksize": [1, 2, 2, 1], "include_batch_in_index": whole}
    case("MaxPoolWithArgmax", input=floats(2, 3, 3, 2), **options, **SAME)
case("MaxPool3D AvgPool3D", input=floats(1, 3, 2, 3, 2), ksize=[1, 2, 2, 2, 1], **SAME_3D)
case("SpaceToDepth DepthToSpace", input=floats(1, 2, 4, 4), block_size=2)
case("SpaceToBatch", input=floats(2, 3, 2, 1), paddings=[[1, 0], [1, 1]], block_size=2)
case("BatchToSpace", input=floats(8, 2, 1, 1), crops=[[1, 0], [0, 1]], block_size=2)
case("SpaceToBatchND", input=floats(2, 5, 2, 1), block_shape=[3], paddings=i32([[1, 0]]))
case("BatchToSpaceND", input=floats(6, 2, 2), block_shape=[3, 2], crops=i32([[1, 0], [0, 1]]))
case("LRN", input=floats(1, 2, 1, 6))
case("LRN", input=floats(1, 2, 1, 6), depth_radius=1, bias=2.0, alpha=0.3, beta=0.75)
for options in (
    {"is_training": False},
    {"is_training": False, "data_format": "NCHW", "epsilon": 0.1},
    {"is_training": True},
    {"is_training": True, "exponential_avg_factor": 0.25},
):
    case(
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
        after=lambda output: output if output.value_index < 3 else None,
        x=floats(2, 2, 3, 2),
        scale=floats(2),
        offset=floats(2),
        mean=floats(2),
        variance=positive(2),
        **options,
    )
for options in ({}, {"use_peephole": True, "cell_clip": 0.9}):
    weights = {"w": floats(5, 8) / 2, "b": floats(8)} | {
        k: floats(2) for k in ("wci", "wcf", "wco")
    }
    state = {"cs_prev": floats(2, 2), "h_prev": floats(2, 2)}
    case("LSTMBlockCell", x=floats(2, 3), **state, **weights, **options)
    case(
        "BlockLSTM BlockLSTMV2",
        seq_len_max=i64(2),
        x=floats(2, 2, 3),
        **state,
        **weights,
        **options,
    )
weights = {"w_ru": floats(5, 4), "w_c": floats(5, 2), "b_ru": floats(4), "b_c": floats(2)}
case("GRUBlockCell", x=floats(2, 3), h_prev=floats(2, 2), **weights)

# Images.
for options in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
    case(
        "ResizeBilinear ResizeNearestNeighbor ResizeBicubic",
        images=floats(1, 3, 5, 1),
        size=i32([7, 3]),
        **options,
    )
for corners in (False, True):
    case("ResizeArea", images=floats(1, 3, 5, 1), size=[4, 2], align_corners=corners)
case("ResizeBilinear ResizeNearestNeighbor", images=ints(1, 2, 2, 1), size=[3, 1])
crops = [[0.1, 0.2, 0.8, 0.9], [0.9, -0.2, 0.2, 0.7]]
for method, size, corners in (("bilinear", [3, 2], f32(crops)), ("nearest", [1, 3], crops)):
    case(
        "CropAndResize",
        image=floats(2, 4, 3, 2),
        boxes=corners,
        box_ind=i32([1, 0]),
        crop_size=size,
        method=method,
        extrapolation_value=5.0,
    )
case("RGBToHSV HSVToRGB", images=unit(8, 3))
case("AdjustHue", images=unit(2, 3, 3), delta=f32(-0.3))
case("AdjustSaturation", images=unit(2, 3, 3), scale=f32(1.3))
case("AdjustContrastv2", images=unit(2, 2, 2, 3), contrast_factor=f32(1.7))
limits = {"min_value": 0.0, "max_value": 1.0}
case("AdjustContrast", producer=1, images=unit(2, 2, 3), contrast_factor=1.7, **limits)
frames = [[[0.1, 0.2, 0.9, 0.8], [-0.5, 0.5, 0.6, 1.4], [0.9, 0.1, 0.2, 0.3]]]
case("DrawBoundingBoxes", images=unit(1, 5, 5, 3), boxes=frames)
case("DrawBoundingBoxesV2", images=unit(1, 5, 5, 1), boxes=frames, colors=[[0.5, 0, 0, 1]])
boxes = {
    "boxes": f32([[0, 0, 1, 1], [1, 1.1, 0, 0.1], [0, 0.6, 1, 1.6], [0, 5, 1, 6], [3, 3, 4, 4]]),
    "scores": f32([0.6, 0.9, 0.7, 0.2, 0.8]),
    "max_output_size": i32(4),
    "iou_threshold": 0.4,
}
case("NonMaxSuppression NonMaxSuppressionV2", **boxes)
case("NonMaxSuppressionV3 NonMaxSuppressionV4", **boxes, score_threshold=0.3)
case("NonMaxSuppressionV4", **boxes, score_threshold=0.3, pad_to_max_output_size=True)
for sigma in (0.0, 0.5):
    options = {"soft_nms_sigma": sigma, "pad_to_max_output_size": sigma == 0}
    case("NonMaxSuppressionV5", **boxes, score_threshold=0.25, **options)
case(
    "NonMaxSuppressionWithOverlaps",
    overlaps=unit(6, 6),
    scores=unit(6),
    max_output_size=5,
    overlap_threshold=0.6,
    score_threshold=0.1,
)

# Draws that are a function of their seed.
for dtype in (tf.float16, tf.float32, tf.float64):
    case("StatelessRandomUniform", shape=[2, 3], seed=i32([3, -4]), dtype=dtype)
for dtype in (tf.float32, tf.float64):
    case("StatelessRandomNormal", shape=[5], seed=i64([3, 4]), dtype=dtype)
case("StatelessRandomUniformInt", shape=[5], seed=i64([3, 4]), minval=-3, maxval=40)
case("StatelessRandomGetKeyCounter", seed=i32([3, 4]))
stream = {"key": np.uint64([7]), "counter": np.uint64([2**64 - 1, 5]), "alg": 1}
case("StatelessRandomUniformV2 StatelessRandomNormalV2", shape=i32([7]), **stream)
case("StatelessRandomUniformIntV2", shape=[3], **stream, minval=i64(-3), maxval=i64(2**40))

# Variables. Their values afterwards are outputs too.
case("Assign AssignAdd AssignSub", ref=Ref(floats(3)), value=floats(3))
case(
    "AssignVariableOp AssignAddVariableOp AssignSubVariableOp",
    resource=Resource(floats(3)),
    value=floats(3),
)
for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max"):
    change = {"indices": i32([2, 0, 2]), "updates": floats(3, 2)}
    case(f"Scatter{kind}", ref=Ref(floats(3, 2)), **change)
    case(f"ResourceScatter{kind}", resource=Resource(floats(3, 2)), **change)
for kind in ("Update", "Add", "Sub"):
    change = {"indices": i32([[2, 1], [0, 0]]), "updates": floats(2)}
    case(f"ScatterNd{kind}", ref=Ref(floats(3, 2)), **change)
    case(f"ResourceScatterNd{kind}", ref=Resource(floats(3, 2)), **change)
case("ResourceGather", resource=Resource(floats(3, 2)), indices=i32([2, 0]), dtype=tf.float32)
case("ResourceGatherNd", resource=Resource(floats(3, 2)), indices=i32([[2, 0]]), dtype=tf.float32)
case("VariableShape", input=Resource(floats(3, 2)))
for prefix, Variable in (("", Ref), ("Resource", Resource)):
    var, first, second = Variable(floats(3)), Variable(positive(3)), Variable(positive(3))
    step = {"var": var, "lr": 0.1, "grad": floats(3)}
    case(f"{prefix}ApplyGradientDescent", var=var, alpha=0.1, delta=floats(3))
    case(f"{prefix}ApplyAdagrad", **step, accum=first)
    case(f"{prefix}ApplyRMSProp", **step, ms=first, mom=second, rho=0.9, momentum=0.5, epsilon=0.1)
    betas = {"beta1_power": 0.81, "beta2_power": 0.64, "beta1": 0.9, "beta2": 0.8, "epsilon": 0.1}
    for nesterov in (False, True):
        case(f"{prefix}ApplyMomentum", **step, accum=first, momentum=0.9, use_nesterov=nesterov)
        case(f"{prefix}ApplyAdam", **step, m=first, v=second, **betas, use_nesterov=nesterov)
case("SoftplusGrad", gradients=floats(5), features=floats(5))
case("EluGrad", gradients=floats(5), outputs=floats(5, low=-1, high=1))


# Complex numbers, whose parts are the outputs.
def parts(z):
    return tf.stack([tf.math.real(z), tf.math.imag(z)]) if z.dtype.is_complex else z


case("Complex", after=parts, real=floats(2, 3), imag=floats(3))
case("Real Imag Angle Conj FFT IFFT", after=parts, input=Complex(floats(2, 4), floats(2, 4)))
case("ComplexAbs", x=Complex(floats(2, 4), floats(2, 4)))
for length in (4, 7):
    case("RFFT", after=parts, input=floats(2, 7), fft_length=[length])
    case("IRFFT", input=Complex(floats(2, 4), floats(2, 4)), fft_length=[length])


# Text, and rows of uneven lengths.
def texts(*values):
    return np.array([value.encode() for value in values], object)


LINES = texts(" The  cat, the HAT ", "", "Éa,,b\tñ", "one ", "  ")
# Each hash treats several ranges of lengths apart.
LENGTHS = texts(*(("Quick brown fox. " * 16)[:n] for n in (0, 1, 4, 7, 8, 16, 17, 33, 65, 260)))
for given in (ints(2, 3), bools(3), i64([-(2**62)]), LINES):
    case("AsString", input=given)
case("StringToNumber", string_tensor=texts("1.5", "-2e3"))
case("StringJoin", inputs=(LINES, np.array(b"x", object), LINES), separator="-")
case("StringLower StringUpper StringStrip", input=LINES)
case("StringLower StringUpper", input=LINES, encoding="utf-8")
case("RegexFullMatch StaticRegexFullMatch", input=LINES, pattern=r"\w* *")
for every in (False, True):
    change = {"pattern": "(a|at)|[ ,]", "rewrite": r"<\1>", "replace_global": every}
    case("RegexReplace StaticRegexReplace", input=LINES, **change)
for separator in ("", ",", "  "):
    for limit in (-1, 0, 1):
        case("StringSplitV2", input=LINES, sep=separator, maxsplit=limit)
case("UnicodeDecode", input=LINES, input_encoding="UTF-8")
case(
    "UnicodeEncode",
    input_values=i32([72, 233, 8364, 128512]),
    input_splits=i64([0, 3, 3, 4]),
    output_encoding="UTF-8",
)
for padding in (0, 1, -1):
    case(
        "StringNGrams",
        data=texts(*"abcdef"),
        data_splits=i64([0, 4, 4, 5, 6]),
        separator=" ",
        ngram_widths=[1, 3, 2],
        left_pad="<",
        right_pad=">",
        pad_width=padding,
        preserve_short_sequences=False,
    )
case("StringToHashBucketFast", input=LENGTHS, num_buckets=2**62 + 3)
case("StringToHashBucketStrong", input=LENGTHS, num_buckets=2**62 + 3, key=[133, -137])
SPARSE = {
    "indices": (i64([[0, 0], [0, 1], [2, 0]]),),
    "values": (texts(*"abc"),),
    "shapes": (i64([3, 2]),),
    "dense_inputs": (ints(3, 2, dtype=np.int64),),
    "hash_key": 956888297470,
}
DENSE = SPARSE | {"indices": [], "values": [], "shapes": []}
DENSE["dense_inputs"] += (texts(*"abc")[:, None],)
for features, buckets in (SPARSE, 0), (DENSE, 1000):
    hashing = {"hashed_output": True, "out_type": tf.int64, "internal_type": tf.int64}
    case("SparseCross", **features, **hashing, num_buckets=buckets)
joining = {"hashed_output": False, "out_type": tf.string, "internal_type": tf.string}
case("SparseCross", **SPARSE | {"dense_inputs": (LINES[:3, None],)}, **joining, num_buckets=0)
for weights, binary in (floats(5), False), (f32([]), False), (f32([]), True):
    counted = {"values": i32([1, 1, 4, 0, 2]), "size": 4, "weights": weights}
    case("RaggedBincount", splits=i64([0, 3, 3, 5]), **counted, binary_output=binary)
for shape in (-1, [-1, 2, 2], [5, 4, 2]):
    case(
        "RaggedTensorToTensor",
        shape=shape,
        values=floats(5, 2),
        default_value=7.0,
        row_partition_tensors=(i64([0, 3, 3, 5]),),
        row_partition_types=["ROW_SPLITS"],
    )
case(
    "RaggedTensorToTensor",
    shape=-1,
    values=texts(*"abcd"),
    default_value="-",
    row_partition_tensors=(i64(4), i64([0, 0, 2]), i64([0, 2, 2, 2])),
    row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"],
)
