"""Small TFLite models with metadata, laid out as the converter and the metadata's writers do."""

from pathlib import Path

import numpy as np
from picture_tables import write_picture
from tflite_files import Fields, TfliteReader, TfliteWriter, flatbuffer, ints, unzipped

import pullback

RELU, VALID = np.int8(1), np.int8(1)
COLOURS = {"red": (220, 40, 40), "green": (40, 220, 40), "blue": (40, 40, 220)}


def normal(seed, *shape):
    return (np.random.default_rng(seed).normal(size=shape) / np.sqrt(shape[-1])).astype("f")


def index_vector(values):
    return {0: np.array(values, np.uint8)}


def sparse_weight(writer, name, values):
    """Stores every other block of 1 x 2 in each row, as compressed rows of blocks."""
    rows, columns = values.shape
    kept = (np.arange(rows)[:, None] + np.arange(columns // 2)) % 2 == 0
    segments, indices = index_vector([0, *np.cumsum(kept.sum(1))]), index_vector(kept.nonzero()[1])
    compressed = {0: np.int8(1), 2: np.uint8(3), 3: segments, 4: np.uint8(3), 5: indices}
    sparsity = {0: ints([0, 1, 2]), 1: ints([1]), 2: [{1: rows}, compressed, {1: 2}]}
    data = values.reshape(rows, -1, 2)[kept].tobytes()
    stored = writer.tensor(name, values.shape, values.dtype.name, data=data, fields={6: sparsity})
    dense = writer.tensor(f"{name}/dense", values.shape, values.dtype.name)
    return writer.op("DENSIFY", [stored], dense)


def weight(writer, name, values, storage="float32"):
    values = values.astype(np.float16 if "float16" in storage else np.float32)
    is_sparse = "sparse" in storage and values.ndim == 2
    stored = sparse_weight(writer, name, values) if is_sparse else writer.constant(name, values)
    if values.dtype == np.float32:
        return stored
    return writer.op("DEQUANTIZE", [stored], writer.tensor(f"{name}/float", values.shape))


def dense(writer, name, x, shape, seed, *, storage="float32", options=None, batch=-1):
    operands = [
        x,
        weight(writer, f"{name}/kernel", normal(seed, *shape), storage),
        weight(writer, f"{name}/bias", np.zeros(shape[0]), storage),
    ]
    return writer.op("FULLY_CONNECTED", operands, writer.tensor(name, [batch, shape[0]]), options)


def mlp(storage="float32", *, outputs=3, softmax=True, writer=None, signature="serving_default"):
    """x -> y. Its hidden layers' biases share a buffer."""
    writer = writer or TfliteWriter()
    x = writer.tensor("serving_x:0", [-1, 4])
    y = dense(writer, "first", x, (8, 4), 0, storage=storage, options={0: RELU})
    y = dense(writer, "second", y, (8, 8), 1, storage=storage, options={0: RELU})
    y = dense(writer, "last", y, (outputs, 8), 2, storage=storage)
    if softmax:
        y = writer.op("SOFTMAX", [y], writer.tensor("Call:0", [-1, outputs]), {0: 1.0})
    return writer.end_subgraph({"x": x}, {"y": y}, signature)


def metadata(inputs, outputs, **units):
    subgraph = {2: inputs, 3: outputs, 5: units.get("input_units")}
    return flatbuffer({0: "tiny", 3: [subgraph], 4: "its author", 7: "1.0.0"}, b"M001")


def unit(kind, options):
    return {0: np.uint8(kind), 1: options}


def label_files(*names):
    return [{0: name, 2: np.int8(2)} for name in names]


def picture_metadata(mean=127.5, std=127.5):
    normalization = unit(1, {0: np.float32([mean]), 1: np.float32([std])})
    image = {0: "image", 3: unit(2, {0: np.int8(1)}), 4: [normalization]}
    scores = {0: "scores", 3: unit(1, {}), 6: label_files("labels.txt", "labels_fr.txt")}
    return metadata([image], [scores])


def cnn(ending="dense", outputs=4):
    """A picture model, whose `ending` is "dense", "convolution", "features" or "points"."""
    writer = TfliteWriter()

    def convolve(name, x, shape, filters, options):
        operands = [x, weight(writer, f"{name}/kernel", filters)]
        operands.append(weight(writer, f"{name}/bias", normal(5, len(filters))))
        return writer.op("CONV_2D", operands, writer.tensor(name, shape), options | {1: 1, 2: 1})

    x = writer.tensor("image", [1, 8, 8, 3])
    y = convolve("map", x, [1, 6, 6, 8], normal(0, 8, 3, 3, 3) / 3, {0: VALID, 3: RELU})
    if ending == "features":
        return writer.end_subgraph([x], [y])
    axes = writer.constant("axes", ints([1, 2]))
    if ending == "convolution":
        y = writer.op("MEAN", [y, axes], writer.tensor("pooled", [1, 1, 1, 8]), {0: True})
        y = convolve("last", y, [1, 1, 1, outputs], normal(1, outputs, 1, 1, 8), {0: VALID})
        shape = writer.constant("shape", ints([1, outputs]))
        y = writer.op("RESHAPE", [y, shape], writer.tensor("rows", [1, outputs]))
    else:
        y = writer.op("MEAN", [y, axes], writer.tensor("pooled", [1, 8]))
        y = dense(writer, "last", y, (outputs, 8), 1, batch=1)
    if ending != "points":
        y = writer.op("SOFTMAX", [y], writer.tensor("scores", [1, outputs]), {0: 1.0})
    return writer.end_subgraph([x], [y])


def described_cnn(ending="dense", labels=("cat", "dog", "hen", "owl")):
    writer = cnn(ending, len(labels))
    writer.metadata = {"min_runtime_version": b"1.14.0", "TFLITE_METADATA": picture_metadata()}
    files = {"labels.txt": "\r\n".join(labels) + "\r\n", "labels_fr.txt": "?", "README": "Hello"}
    return writer.to_bytes(files)


def write_colours(folder="colours", count=8):
    """Noisy pictures, in a folder for each colour."""
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for i in range(count):
            write_picture(f"{folder}/{name}/{i}.png", colour + rng.integers(-30, 30, (8, 8, 3)))
    return folder


def written(path, data):
    Path(path).write_bytes(data if isinstance(data, bytes) else data.to_bytes())
    return str(path)


def loaded(data):
    return pullback.load(written("loaded.tflite", data))


def described_tensors(data, slot):
    """The metadata's entries for the inputs (2) or the outputs (3)."""
    return Fields(TfliteReader(data).metadata()["TFLITE_METADATA"]).tables(3)[0].tables(slot)


def labels_in(data):
    """The lines of each file that the metadata names for the first output."""
    names = [file.text(0) for file in described_tensors(data, 3)[0].tables(6)]
    return {name: unzipped(data)[name].decode().split() for name in names}
