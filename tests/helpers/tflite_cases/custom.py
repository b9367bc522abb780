"""MediaPipe's ops, detection, and TensorFlow's own ops."""

import numpy as np
from flatbuffers import flexbuffers

from tflite_cases.layers import transposed, windows
from tflite_cases.writer import SAME, VALID, Constant, floats, ints, sigmoid, single

IMAGE = floats(1, 6, 8, 3)
CASES = {}


def add(title, inputs, results, options=(), in_litert=False, **flags):
    if isinstance(options, dict):
        options = flexbuffers.Dumps(options)
    CASES[title] = single(title.split()[0], inputs, results, options, in_litert=in_litert, **flags)


w, b = floats(2, 2, 4, 3), floats(2)
for code, padding, shape in [(1, SAME, (1, 12, 16, 2)), (2, VALID, (1, 12, 18, 2))]:
    y = transposed(IMAGE, w.transpose(1, 2, 0, 3), shape, (2, 2), padding) + b
    add(f"Convolution2DTransposeBias {code}", [IMAGE, w, b], y, ints([code, 2, 2]).tobytes())

for title, size in [("of two", 2), ("with padding", 4)]:
    seen = windows(IMAGE, (size, size), (2, 2), SAME, fill=-np.inf).reshape(1, 3, 4, 3, -1)
    options = ints([1, 2, 2, size, size, 0, 0, 0, 0, 0]).tobytes()
    add(f"MaxPoolingWithArgmax2D {title}", [IMAGE], (seen.max(-1), seen.argmax(-1) + 0.1), options)
seen = windows(IMAGE, (2, 2), (2, 2), VALID).reshape(1, 3, 4, 3, 4)
add(
    "MaxUnpooling2D",
    [seen.max(-1), Constant(seen.argmax(-1) + 0.1)],
    np.where(seen.max(-1).repeat(2, 1).repeat(2, 2) == IMAGE, IMAGE, 0),
    ints([1, 2, 2, 2, 2, 0, 0, 0, 0, 0]).tobytes(),
)


def sampled(points):
    """IMAGE at points (x, y), with zeros around it."""
    across = np.maximum(1 - np.abs(points[..., :1] - np.arange(8)), 0)
    down = np.maximum(1 - np.abs(points[..., 1:] - np.arange(6)), 0)
    return np.einsum("...y,...x,yxc->...c", down, across, IMAGE[0])


def moved(matrix, points):
    return points @ matrix[:2, :2].T + matrix[:2, 3]


points = floats(1, 6, 8, 2, scale=3) + 3
add("Resampler", [IMAGE, points], sampled(points))

MATRIX = np.float32([[1.3, -0.4, 0, 1.23], [0.5, 1.1, 0, -0.71], [0, 0, 1, 0], [0, 0, 0, 1]])
pixels = np.indices((4, 7)).transpose(1, 2, 0)[None, ..., ::-1]
for name, version, half in [("TransformTensor", 1, 0), ("TransformTensorBilinear", 2, 0.5)]:
    points = moved(MATRIX, pixels + half) - half
    inside = ((points >= 0) & (points <= [7, 5])).all(-1, keepdims=True)
    add(name, [IMAGE, MATRIX[None]], sampled(points) * inside, version=version)

LANDMARKS = floats(1, 6, 3, scale=10)
y = np.concatenate([moved(MATRIX, LANDMARKS[..., :2]), LANDMARKS[..., 2:]], -1)
add("TransformLandmarks", [LANDMARKS, MATRIX[None]], y, version=2)
flat = LANDMARKS.reshape(1, 1, 1, 18)
y = moved(MATRIX * [1, 1, 1, 2], flat.reshape(-1, 2)).reshape(flat.shape)
add("TransformLandmarks of version 1", [flat, MATRIX[None]], y, {"dimensions": 2, "scale": 2.0})


def crop_matrix(landmarks, subset):
    """With landmarks as complex numbers, a turn is a product."""
    z = landmarks[:, 0] + 1j * landmarks[:, 1]
    turn = np.exp(1j * (0.25 - np.angle(z[4] - z[1])))
    turned = z[subset] * turn
    low, high = (f(turned.real) + 1j * f(turned.imag) for f in (np.min, np.max))
    across, down = (high - low).real * 1.5 / 16 / turn, 1j * (high - low).imag * 2 / 8 / turn
    columns = np.array([across, down, 0, (low + high) / 2 / turn - 8 * across - 4 * down])
    return np.array([[columns.real, columns.imag, *np.eye(4)[2:]]])


options = {
    "left_rotation_idx": 1, "right_rotation_idx": 4, "target_rotation_radians": 0.25,
    "output_width": 16, "output_height": 8, "scale_x": 1.5, "scale_y": 2.0,
    "subset_idxs": [0, 2, 5, 3],
}  # fmt: skip
y = crop_matrix(LANDMARKS[0], options["subset_idxs"])
add("Landmarks2TransformMatrix", [LANDMARKS], y, options, version=2)


def overlap(a, b):
    common = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    return common / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - common)


def suppress(boxes, scores, limit, threshold=0.3, least=0.45, sigma=0.0):
    """The boxes that are kept, with their scores."""
    left, kept = dict(enumerate(scores)), []
    while left and len(kept) < limit and max(left.values()) > least:
        best = max(left, key=left.get)
        kept.append((best, left.pop(best)))
        shared = {i: overlap(boxes[i], boxes[best]) for i in left}
        decay = {i: np.exp(-0.5 * shared[i] ** 2 / sigma) if sigma else 1 for i in left}
        left = {i: left[i] * decay[i] for i in left if shared[i] < threshold}
    return kept


def filled(values, length, dtype=np.float32):
    values = np.array(values, dtype)
    return np.concatenate([values, np.zeros((length - len(values), *values.shape[1:]), dtype)])


CODES, SCORES = floats(1, 12, 6), sigmoid(floats(1, 12, 4))
ANCHORS = np.concatenate([floats(12, 2, scale=0.3), np.ones((12, 2), "f4")], 1)
centers = CODES[0, :, :2] / [10, 8] + ANCHORS[:, :2]
halves = np.exp(CODES[0, :, 2:4] / [5, 4]) / 2
BOXES = np.concatenate([centers - halves, centers + halves], 1).astype("f4")

DETECTIONS = {"fast": (3, 1, 0), "of two": (2, 2, 0), "regular": (5, 1, 1), "of few": (9, 1, 0)}
for title, (limit, each, regular) in DETECTIONS.items():
    scores = SCORES[0, :, 1:]
    if regular:
        found = [(box, c) for c in range(3) for box, _ in suppress(BOXES, scores[:, c], 2)]
        found = sorted(found, key=lambda place: -scores[place])[:limit]
    else:
        kept = suppress(BOXES, scores.max(1), limit)
        found = [(box, c) for box, _ in kept for c in np.argsort(-scores[box])[:each]]
    boxes, classes = np.transpose(found)
    results = [
        filled(y, limit * each)[None] for y in (BOXES[boxes], classes, scores[boxes, classes])
    ]
    options = {
        "max_detections": limit, "max_classes_per_detection": each, "detections_per_class": 2,
        "use_regular_nms": bool(regular), "nms_score_threshold": 0.45, "nms_iou_threshold": 0.3,
        "num_classes": 3, "y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0,
    }  # fmt: skip
    inputs, count = [CODES, SCORES, Constant(ANCHORS)], [len(found) / each]
    # LiteRT's fast kind leaves the unused rows uninitialised.
    add(
        f"TFLite_Detection_PostProcess {title}",
        inputs,
        (*results, count),
        options,
        title != "of few",
    )

scores = SCORES[0, :, 0].copy()
kept, _ = zip(*suppress(BOXES, scores, 9), strict=True)
results = (filled(kept, 9, np.int32), len(kept))
add("NON_MAX_SUPPRESSION_V4", [BOXES, scores, 9, 0.3, 0.45], results, in_litert=True)
kept, lowered = zip(*suppress(BOXES, scores, 9, 0.5, 0.2, 0.4), strict=True)
results = (filled(kept, 9, np.int32), filled(lowered, 9), len(kept))
add("NON_MAX_SUPPRESSION_V5", [BOXES, scores, 9, 0.5, 0.2, 0.4], results, in_litert=True)


def text(number, value):
    """A field of a protobuf message."""
    return bytes([number << 3 | 2, len(value)]) + value


def flex(op, **attributes):
    entries = [text(5, text(1, key.encode()) + text(2, value)) for key, value in attributes.items()]
    node = text(2, op.encode()) + b"".join(entries)
    return flexbuffers.Dumps([op, node.decode("ascii")])


add("FlexRoll", [IMAGE, [2], [1]], np.roll(IMAGE, 2, 1), flex("Roll"))
y = np.einsum("bhwc,bhwd->cd", IMAGE, IMAGE)
add("FlexEinsum", [IMAGE, IMAGE], y, flex("Einsum", equation=text(2, b"bhwc,bhwd->cd")))
volume = IMAGE[..., None]
options = {"ksize": [1, 2, 2, 3, 1], "strides": [1, 2, 2, 3, 1], "padding": "VALID", "T": 0}
y = windows(volume, (2, 2, 3), (2, 2, 3), VALID).max((5, 6, 7))
add("MaxPool3D", [volume], y, options | {"data_format": "NDHWC"})
