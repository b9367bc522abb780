"""Each layer of Keras 3 and of tf-keras, in each container."""

import keras
import numpy as np
import pytest
from keras_models import VERSIONS, Case, check, functional, ids, padded, randomize, reals, rng

NEW, OLD = {"versions": ("keras3",)}, {"versions": ("tf_keras",)}
ARCHIVE = {"containers": (".keras",)}
FIRST = {"data_format": "channels_first"}
DISCRETE = {"gradients": False}
TEXT = {"gradients": False, "exports": False}
BROKEN_H5 = {"cannot_reopen": ((keras, ".h5"),)}
CASES = {}


def add(name, build, *inputs, **options):
    number = sum(key.rsplit("-", 1)[0] == name for key in CASES)
    CASES[f"{name}-{number}"] = Case(build, inputs, **options)


def layer(name, inputs, *arguments, case=None, **settings):
    def build(k, *x):
        made = getattr(k.layers, name)(*arguments, **settings)
        return made(list(x) if len(x) > 1 else x[0])

    add(name, build, *(inputs if isinstance(inputs, list) else [inputs]), **(case or {}))


def masked(k, x):
    return k.layers.Masking()(x)


def probe(k, x):
    """Shows which steps are masked."""
    return [x, k.layers.SimpleRNN(2)(x)]


row, steps, picture, volume = reals(6), reals(7, 4), reals(7, 8, 4), reals(4, 5, 4, 2)
BY_RANK = {1: steps, 2: picture, 3: volume}
pixels = rng.uniform(0, 255, (3, 9, 12, 3)).astype(np.float32)

SHARED_ACTIVATIONS = (
    "elu exponential gelu hard_sigmoid linear mish relu selu sigmoid softmax softplus softsign "
    "swish tanh"
)
NEW_ACTIVATIONS = (
    "celu glu hard_shrink hard_silu hard_tanh leaky_relu log_sigmoid log_softmax relu6 silu "
    "soft_shrink sparse_plus sparse_sigmoid sparsemax squareplus tanh_shrink"
)
for names, where in ((SHARED_ACTIVATIONS, {}), (NEW_ACTIVATIONS, NEW)):
    for name in names.split():
        layer("Activation", row * 2, name, case=where | ARCHIVE)
layer("Activation", row, "hard_sigmoid")
layer("ReLU", row * 3, max_value=2.0, negative_slope=0.1, threshold=0.5)
layer("ReLU", row * 5, max_value=6.0)
layer("LeakyReLU", row, 0.15)
layer("ELU", row, 0.7)
layer("PReLU", picture, shared_axes=[1, 2])
layer("PReLU", steps)
layer("ThresholdedReLU", row, 0.3, case=OLD)
layer("Softmax", picture, axis=1)
layer("Softmax", picture, axis=(1, 2))
add("Softmax", lambda k, x, m: k.layers.Softmax()(x, mask=m), row, row > -0.5, **ARCHIVE)
add("Dense", lambda k, x: k.layers.Dense(3, k.layers.LeakyReLU(0.1))(x), row, **ARCHIVE)

layer("Dense", steps, 3, "tanh")
layer("Dense", row, 3, use_bias=False)
layer("TernaryDense", row, 3, case=NEW)
layer("EinsumDense", steps, "abc,cde->abde", (None, 2, 3), bias_axes="de", activation="relu")
layer("EinsumDense", picture, "...c,cd->...d", 3)
layer("Embedding", ids(5), 7, 3)
layer("ReversibleEmbedding", ids(5), 7, 3, case=NEW)
for name in ("Dropout", "GaussianNoise", "GaussianDropout", "AlphaDropout", "SpatialDropout1D"):
    layer(name, steps, 0.3)
layer("SpatialDropout2D", picture, 0.3)
layer("SpatialDropout3D", volume, 0.3)
layer("ActivityRegularization", row, l1=0.1)
layer("Identity", row)
layer("Flatten", picture)
layer("Flatten", picture, **FIRST)
layer("Reshape", picture, (-1, 2, 4))
layer("Permute", picture, (3, 1, 2))
layer("RepeatVector", row, 3)

for rank, x in BY_RANK.items():
    layer(f"Conv{rank}D", x, 3, 2, strides=2, padding="same", activation="relu")
    layer(f"Conv{rank}D", x, 4, 2, dilation_rate=2, use_bias=False)
    layer(f"Conv{rank}DTranspose", x, 3, 3, strides=2, padding="same")
    layer(f"Conv{rank}DTranspose", x, 3, 2, strides=3)
    for kind in ("Max", "Average"):
        layer(f"{kind}Pooling{rank}D", x, 3, strides=2, padding="same")
        layer(f"Global{kind}Pooling{rank}D", x, keepdims=rank == 2)
        layer(f"Global{kind}Pooling{rank}D", x, **FIRST)
        layer(f"Adaptive{kind}Pooling{rank}D", x, 3, case=NEW)
    layer(f"ZeroPadding{rank}D", x, ((1, 2),) * rank if rank > 1 else (1, 2))
    layer(f"Cropping{rank}D", x, ((1, 0),) * rank if rank > 1 else (0, 2))
    layer(f"UpSampling{rank}D", x, (2, 3, 1)[:rank] if rank > 1 else 3)
    layer(f"ConvLSTM{rank}D", reals(3, *x.shape[1:]), 2, 2, padding="same", return_state=True)
layer("Conv1D", steps, 3, 3, padding="causal", dilation_rate=2)
layer("Conv2D", picture, 4, 3, groups=2, case=DISCRETE)
layer("Conv2D", picture, 3, (2, 3), case=DISCRETE, **FIRST)
layer("Conv2DTranspose", picture, 2, 3, strides=2, padding="same", output_padding=1)
layer("Conv2DTranspose", picture, 2, (2, 3), strides=2, output_padding=1)
layer("MaxPooling2D", picture, (2, 3))
layer("UpSampling2D", picture, 2, **FIRST)
layer("ZeroPadding2D", picture, 1, **FIRST)
for method in ("bilinear", "bicubic", "lanczos3"):
    layer("UpSampling2D", picture, (2, 3), interpolation=method)
for rank in (1, 2):
    x = BY_RANK[rank]
    layer(f"DepthwiseConv{rank}D", x, 3, depth_multiplier=2, padding="same", strides=2)
    layer(f"SeparableConv{rank}D", x, 3, 2, depth_multiplier=2, dilation_rate=2, activation="tanh")
    for kind in (1, 2, 3):
        for layout in ({}, FIRST):
            name = f"LocallyConnected{rank}D"
            layer(name, x, 2, 2, strides=2, implementation=kind, case=OLD, **layout)
layer("LocallyConnected2D", picture, 2, (2, 3), padding="same", implementation=2, case=OLD)
layer("ConvLSTM2D", reals(3, 5, 6, 2), 3, 2, strides=2, return_sequences=True, go_backwards=True)

layer("BatchNormalization", picture)
layer("BatchNormalization", picture, axis=1, scale=False)
layer("BatchNormalization", row, center=False)
layer("BatchNormalization", row, renorm=True)
layer("BatchNormalization", picture, axis=[1, 3], case=OLD)
layer("LayerNormalization", steps)
layer("LayerNormalization", picture, axis=[1, 3], center=False, case=BROKEN_H5)
layer("LayerNormalization", steps, rms_scaling=True, case=NEW)
layer("RMSNormalization", steps, case=NEW)
layer("GroupNormalization", picture, 2)
layer("GroupNormalization", picture, -1, axis=2)
layer("UnitNormalization", picture, axis=[1, 2])
add("Spectral", lambda k, x: k.layers.SpectralNormalization(k.layers.Dense(3))(x), row, **NEW)

for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate"):
    layer(name, [steps, reals(7, 4)])
    for other in (masked, lambda _, y: y):

        def merge(k, x, y, name=name, other=other):
            return probe(k, getattr(k.layers, name)()([masked(k, x), other(k, y)]))

        # TensorFlow gives the gradient at a tie to the first operand, and Pullback splits it.
        ties = name in ("Maximum", "Minimum")
        add(name, merge, padded(5, 2), padded(5, 2)[::-1].copy(), gradients=not ties, **ARCHIVE)
layer("Add", [steps, reals(4), reals(1, 4)])
add(
    "Concatenate",
    lambda k, x, y: probe(k, k.layers.Concatenate(1)([masked(k, x), masked(k, y)])),
    padded(5, 2),
    padded(4, 2),
    **ARCHIVE,
)
layer("Dot", [row, reals(6)], 1, normalize=True)
layer("Dot", [steps, reals(4, 5)], (2, 1))
layer("Dot", [picture, reals(4)], -1)

for name in ("SimpleRNN", "GRU", "LSTM"):
    layer(name, steps, 3)
    layer(name, steps, 3, "relu", use_bias=False, go_backwards=True, return_sequences=True)
    for settings in ({}, {"go_backwards": True}, {"activation": "softsign"}):

        def with_mask(k, x, name=name, settings=settings):
            made = getattr(k.layers, name)(3, return_sequences=True, return_state=True, **settings)
            return made(masked(k, x))

        add(name, with_mask, padded(6, 2), **ARCHIVE)

    def with_state(k, x, y, name=name):
        state = [y, k.layers.Dense(3)(y)] if name == "LSTM" else y
        return getattr(k.layers, name)(3, return_sequences=True)(masked(k, x), initial_state=state)

    add(name, with_state, padded(6, 2), reals(3), **ARCHIVE)
    add("RNN", lambda k, x, n=name: k.layers.RNN(getattr(k.layers, f"{n}Cell")(3))(x), steps)
layer("GRU", steps, 3, reset_after=False)
layer("GRU", steps, 3, recurrent_activation="hard_sigmoid", dropout=0.2, recurrent_dropout=0.2)
layer("LSTM", steps, 3, time_major=True, return_sequences=True, case=OLD)
add(
    "Stacked",
    lambda k, x: k.layers.RNN([k.layers.LSTMCell(3), k.layers.GRUCell(2), k.layers.GRUCell(2)])(x),
    steps,
)
for mode in ("concat", "sum", "mul", "ave", None):
    add(
        "Bidirectional",
        lambda k, x, mode=mode: k.layers.Bidirectional(
            k.layers.LSTM(2, return_sequences=True), mode
        )(k.layers.Embedding(7, 3, mask_zero=True)(x)),
        ids(6),
        **({} if mode == "concat" else ARCHIVE),
    )
add(
    "Bidirectional",
    lambda k, x, y: k.layers.Bidirectional(
        k.layers.GRU(2, return_state=True),
        backward_layer=k.layers.SimpleRNN(2, return_state=True, go_backwards=True),
    )(x, initial_state=[y, k.layers.Dense(2)(y)]),
    steps,
    reals(2),
)
add("TimeDistributed", lambda k, x: k.layers.TimeDistributed(k.layers.Conv1D(2, 3))(x), picture)
add(
    "TimeDistributed",
    lambda k, x: probe(k, k.layers.TimeDistributed(k.layers.Dense(2))(masked(k, x))),
    padded(5, 3),
)
add(
    "TimeDistributed",
    lambda k, x: k.layers.TimeDistributed(
        k.Sequential([k.Input((8, 4)), k.layers.BatchNormalization(), k.layers.GRU(2)])
    )(x),
    picture,
)
add("Pooling", lambda k, x: k.layers.GlobalAveragePooling1D()(masked(k, x)), padded(5, 3))
for name, settings in {
    "Conv1D": {"filters": 2, "kernel_size": 1},
    "LayerNormalization": {},
    "BatchNormalization": {},
    "Dropout": {"rate": 0.1},
    "Reshape": {"target_shape": (5, 3)},
    "ReLU": {},
    "Rescaling": {"scale": 2.0},
    "EinsumDense": {"equation": "abc,cd->abd", "output_shape": (None, 2)},
    "Identity": {},
}.items():
    add(
        f"MaskThrough{name}",
        lambda k, x, n=name, s=settings: probe(k, getattr(k.layers, n)(**s)(masked(k, x))),
        padded(5, 3),
        **ARCHIVE,
    )

pair = [steps, reals(5, 4)]
layer("Attention", pair, use_scale=True, case=BROKEN_H5)
layer("Attention", [*pair, reals(5, 4)], use_scale=True, score_mode="concat")
layer("AdditiveAttention", pair)
for name in ("Attention", "AdditiveAttention"):
    add(
        name,
        lambda k, x, y, n=name: getattr(k.layers, n)()(
            [masked(k, x), masked(k, y)], use_causal_mask=True, return_attention_scores=True
        ),
        padded(5, 3),
        padded(5, 3),
        **ARCHIVE,
    )


def attend(name, *arguments, call=None, **settings):
    return lambda k, *x: getattr(k.layers, name)(*arguments, **settings)(*x, **(call or {}))


HEADS = "MultiHeadAttention"
add(HEADS, attend(HEADS, 2, 3), *pair)
add(HEADS, attend(HEADS, 2, 3, 4, use_bias=False, output_shape=(2, 3)), *pair, reals(5, 2))
add(HEADS, attend(HEADS, 2, 3, call={"use_causal_mask": True}), steps, reals(7, 4))
add(HEADS, attend(HEADS, 2, 3, call={"return_attention_scores": True}), picture, picture)
add(HEADS, attend(HEADS, 2, 3, attention_axes=2), picture, reals(7, 8, 4))
add(HEADS, attend(HEADS, 2, 3, use_gate=True, sliding_window=2), *pair, **NEW)
for rate in (0.0, 0.1):
    add(
        HEADS,
        lambda k, x, y, r=rate: probe(
            k, attend(HEADS, 2, 3, dropout=r)(k, masked(k, x), masked(k, y))
        ),
        padded(5, 3),
        padded(4, 3),
        **ARCHIVE,
    )
add(
    HEADS,
    lambda k, x, m: k.layers.MultiHeadAttention(2, 3)(x, x, attention_mask=m),
    steps,
    reals(7, 7) > -0.5,
)
add("Grouped", attend("GroupQueryAttention", 3, 4, 2, call={"use_causal_mask": True}), *pair, **NEW)


def adapted(name, data, *arguments, **settings):
    def build(k, x):
        made = getattr(k.layers, name)(*arguments, **settings)
        made.adapt(data)
        return made(x)

    return build


layer("Rescaling", pixels, 1 / 255, -0.5)
layer("Rescaling", pixels.astype(np.uint8), [0.1, 0.2, 0.3])
layer("Normalization", pixels, mean=[1.0, 2.0, 3.0], variance=[4.0, 5.0, 6.0])
layer("Normalization", row, axis=None, mean=1.0, variance=4.0, invert=True)
add("Normalization", adapted("Normalization", picture, axis=(1, 3)), picture)
for method in ("bilinear", "nearest", "bicubic", "lanczos3", "lanczos5"):
    layer("Resizing", pixels, 5, 17, method)
for method in ("area", "gaussian", "mitchellcubic"):
    layer("Resizing", pixels, 5, 17, method, case=OLD | DISCRETE)
layer("Resizing", pixels, 4, 4, antialias=True, case=NEW)
layer("Resizing", pixels, 6, 5, crop_to_aspect_ratio=True)
layer("Resizing", pixels, 6, 5, pad_to_aspect_ratio=True, fill_value=9.0, case=NEW)
layer("CenterCrop", pixels, 4, 7)
layer("CenterCrop", pixels, 12, 7)
layer("RandomCrop", pixels, 4, 7)
layer("AutoContrast", pixels, case=NEW)
layer(
    "ContrastLimitedAdaptiveHistogramEqualization",
    pixels,
    tile_grid_size=(2, 3),
    case=NEW | DISCRETE,
)
for name in ("Rotation", "Zoom", "Contrast", "Brightness"):
    layer(f"Random{name}", pixels, 0.2, case=ARCHIVE)
layer("RandomFlip", pixels)
layer("RandomTranslation", pixels, 0.2, 0.2)
for name in ("Height", "Width"):
    layer(f"Random{name}", pixels, 0.2, case=OLD)
for name in ("Hue", "Saturation", "Sharpness", "ColorDegeneration", "Grayscale", "Shear"):
    layer(f"Random{name}", pixels, 0.2, case=NEW | ARCHIVE)
layer("RandomPosterization", pixels, 4, case=NEW | ARCHIVE)
AUGMENTATIONS = (
    "AugMix CutMix MixUp RandAugment RandomColorJitter RandomElasticTransform "
    "RandomErasing RandomGaussianBlur RandomInvert RandomPerspective Solarization"
)
for name in AUGMENTATIONS.split():
    layer(name, pixels, case=NEW | ARCHIVE)
add(
    "Pipeline",
    lambda k, x: k.layers.Pipeline([k.layers.Rescaling(0.1), k.layers.RandomFlip()])(x),
    pixels,
    **NEW,
    **ARCHIVE,
)
SOUND = NEW | {"tolerance": 2e-4}
layer("MelSpectrogram", reals(300), 64, 16, 48, num_mel_bins=6, case=SOUND)
layer("MelSpectrogram", reals(300), 64, 16, 47, "hamming", 8000, 6, power_to_db=False, case=SOUND)
for mode in ("log", "magnitude", "psd", "real", "imag", "stft"):
    layer("STFTSpectrogram", reals(60, 2), mode, 16, expand_dims=mode == "psd", case=SOUND)

words = np.array([["a", "b", "zz", ""], ["c", "a", "a", "q"], ["é", "b", "yy", "c"]], object)
texts = np.array([["The cat, the hat."], ["A  cat!"], ["hat on a Mat and the cat"]], object)
numbers = ids(4).astype(np.int64)
for mode in ("one_hot", "multi_hot", "count"):
    x = numbers[:, :1] if mode == "one_hot" else numbers
    layer("CategoryEncoding", x, 7, mode)
    layer("IntegerLookup", x, vocabulary=[3, 1, 5], output_mode=mode, case=TEXT)
    layer("Hashing", x, 5, output_mode=mode, case=TEXT)
    layer("Discretization", row[:, : x.shape[1]], [-0.5, 0.2], output_mode=mode, case=TEXT)
layer("Discretization", row, [-0.5, 0.0, 1.0], case=TEXT)
add("Discretization", adapted("Discretization", reals(40), num_bins=4), row, **TEXT, **ARCHIVE)
layer("Hashing", words, 7, mask_value="", case=TEXT)
layer("Hashing", words, 7, salt=[3, 5], case=TEXT)
layer("Hashing", numbers, 7, mask_value=0, case=TEXT)
layer("HashedCrossing", [words[:, :1], numbers[:, :1]], 11, case=TEXT)
layer("IntegerLookup", numbers, vocabulary=[3, 1], mask_token=0, num_oov_indices=3, case=TEXT)
layer("IntegerLookup", numbers, vocabulary=[30, 10, 50], invert=True, case=TEXT)
layer("StringLookup", words, vocabulary=["a", "b"], mask_token="", num_oov_indices=2, case=TEXT)
layer("StringLookup", numbers, vocabulary=["a", "b", "c"], invert=True, mask_token="", case=TEXT)
layer(
    "StringLookup",
    words,
    vocabulary=["a", "b"],
    output_mode="tf_idf",
    idf_weights=[0.5, 2.0],
    case=TEXT | ARCHIVE,
)
add("StringLookup", adapted("StringLookup", words[:2, :3]), words, **TEXT, **ARCHIVE)
add("IntegerLookup", adapted("IntegerLookup", numbers[:1]), numbers, **TEXT, **ARCHIVE)
for settings in (
    {},
    {"output_sequence_length": 5, "max_tokens": 5},
    {"split": "character", "standardize": None},
    {"ngrams": 2, "output_mode": "count"},
    {"ngrams": (2, 3)},
    {"output_mode": "tf_idf"},
    {"output_mode": "multi_hot", "max_tokens": 12, "pad_to_max_tokens": True},
):
    add("Text", adapted("TextVectorization", texts[:2], **settings), texts, **TEXT, **ARCHIVE)

RUNS = [
    pytest.param(case, version, container, id=f"{name}-{version}{container}")
    for name, case in CASES.items()
    for version in case.versions
    for container in case.containers
]


@pytest.mark.parametrize(("case", "version", "container"), RUNS)
def test_layer(case, version, container, tmp_path):
    k = VERSIONS[version]
    model = randomize(functional(k, case.build, case.inputs))
    check(k, model, case, tmp_path / f"model{container}")


def test_every_layer_has_a_case_or_a_reason():
    """Bases, cells and layers that hold code need none, nor those that no model can save."""
    tested = {name.rsplit("-", 1)[0] for name in CASES}
    tested |= {"GroupQueryAttention", "SpectralNormalization", "TextVectorization", "Masking"}
    untested = {"InputLayer", "Layer", "Wrapper", "Lambda", "StackedRNNCells", "Mosaic"}
    untested |= {"TFSMLayer", "JaxLayer", "FlaxLayer", "TorchModuleWrapper", "MaxNumBoundingBoxes"}
    untested |= {"Equalization", "DenseFeatures"}
    for k in VERSIONS.values():
        classes = {
            value.__name__
            for value in map(lambda name, k=k: getattr(k.layers, name), dir(k.layers))
            if isinstance(value, type) and issubclass(value, k.layers.Layer)
        }
        classes.discard("GroupedQueryAttention")
        assert {name for name in classes - tested - untested if "Cell" not in name} == set()
