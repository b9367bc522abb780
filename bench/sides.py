"""Each engine's way of doing each job. A side's process imports only its own engine."""

import itertools
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bench import litert, loops, nd4j
from bench.workloads import LORA_RANK, SMOLLM2, Array, Feeds, Training, Workload

# Small enough that thousands of steps on one batch neither diverge nor reach a loss of zero.
LEARNING_RATE = 1e-5


@dataclass(frozen=True)
class Job:
    workload: Workload
    threads: int
    feeds: Feeds

    @property
    def training(self) -> Training:
        assert self.workload.training is not None
        return self.workload.training

    @property
    def labels(self) -> Array:
        return self.training.labels(len(next(iter(self.feeds.values()))))


@dataclass(frozen=True)
class Prepared:
    call: Callable[[], Any]  # What is timed. It returns the outputs, or the loss.
    trained_weights: int = 0
    # For an engine in a process of its own: from seconds, the median time and the peak of memory.
    measure: Callable[[float], tuple[float, int]] | None = None


@dataclass(frozen=True)
class Side:
    name: str
    imports: tuple[str, ...]  # Loaded before memory is measured. The first gives the version.
    prepare: Callable[[Job], Prepared]
    applies_to: Callable[[Workload], bool] = lambda _: True
    environment: str | None = None  # Where ./dev installs it, if not beside the other peers.


Runner = Callable[[Feeds], Any]
Opener = Callable[[Job], Runner]


def open_pullback(job: Job, precision: str = "float32") -> Runner:
    import pullback

    graph = pullback.load(job.workload.onnx_path)
    return pullback.Session(graph, threads=job.threads, precision=precision).run


def open_onnxruntime(job: Job) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    path = str(job.workload.onnx_path)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return partial(session.run, [output.name for output in session.get_outputs()])


def open_openvino(job: Job, *, exact: bool = True) -> Runner:
    from bench import intel

    return intel.open_model(job.workload.onnx_path, job.threads, job.feeds, exact=exact)


def open_litert(job: Job) -> Runner:
    return litert.open_model(job.workload.tflite_path, job.threads)


def pullback_tflite(job: Job) -> Prepared:
    import pullback

    graph = pullback.load(job.workload.tflite_path)
    feeds = {graph.inputs[0].name: job.feeds["x"]}
    return Prepared(partial(pullback.Session(graph, threads=job.threads).run, feeds))


def inference(opener: Opener, job: Job) -> Prepared:
    return Prepared(partial(opener(job), job.feeds))


def first_result(opener: Opener, job: Job) -> Prepared:
    return Prepared(lambda: opener(job)(job.feeds))


def new_lengths(opener: Opener, job: Job) -> Prepared:
    """Each call runs two lengths that are new, and that add up to the workload's."""
    run = opener(job)
    total = job.feeds["input_ids"].shape[1]
    cuts = itertools.cycle(np.random.default_rng(2).permutation(np.arange(2, total // 2)))

    def call() -> list[Any]:
        cut = next(cuts)
        parts = (slice(cut), slice(cut, None))
        return [run({n: x[:, part].copy() for n, x in job.feeds.items()})[0] for part in parts]

    return Prepared(call)


def decoding(opener: Opener, job: Job) -> Prepared:
    """Each call decodes some tokens after the workload's cache, and feeds each new cache back."""
    run = opener(job)
    names = [name for name in job.feeds if name != "input_ids"]
    # More lengths than a session remembers, so that none ever gets a plan of its own.
    tokens = [job.feeds["input_ids"] + i for i in range(66)]

    def call() -> list[Any]:
        cache = [job.feeds[name] for name in names]
        for token in tokens:
            logits, *cache = run({"input_ids": token, **dict(zip(names, cache, strict=True))})
        return [logits]  # They depend on every key and value that was fed back.

    return Prepared(call)


def pullback_input_gradient(job: Job) -> Prepared:
    import pullback

    graph = pullback.load(job.workload.onnx_path)
    fetches = [graph["y"], *pullback.grad(graph["y"], [graph["x"]])]
    return Prepared(partial(pullback.Session(graph, threads=job.threads).run, job.feeds, fetches))


def load_torch(job: Job) -> Any:
    import torch

    torch.set_flush_denormal(True)
    torch.set_num_threads(job.threads)
    # The pickle is the one that bench.models wrote into the user's own cache.
    return torch.load(job.workload.torch_path, weights_only=False).eval()


def torch_input_gradient(job: Job) -> Prepared:
    import torch

    module = load_torch(job).requires_grad_(False)

    def call() -> list[Any]:
        x = torch.from_numpy(job.feeds["x"]).requires_grad_()
        y = module(x)
        return [y.detach().numpy(), torch.autograd.grad(y, x)[0].numpy()]

    return Prepared(call)


def surrogate(tanh: Callable[[Any], Any], store: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A 16-64-64-8 MLP whose weights `store` has made an engine's own."""
    random = np.random.default_rng(3)
    layers = [
        [
            store(random.standard_normal(shape, np.float32) / rows**0.5)
            for shape in ((rows, columns), columns)
        ]
        for rows, columns in ((16, 64), (64, 64), (64, 8))
    ]

    def forward(x: Any) -> Any:
        for weight, bias in layers[:-1]:
            x = tanh(x @ weight + bias)
        return x @ layers[-1][0] + layers[-1][1]

    return forward


def pullback_jacobian(job: Job) -> Prepared:
    import pullback

    graph = pullback.Graph()
    x = graph.placeholder("x", "float32", job.feeds["x"].shape)
    y = surrogate(pullback.tanh, graph.constant)(x)
    session = pullback.Session(graph, threads=job.threads)
    return Prepared(partial(session.run, job.feeds, [y, pullback.jacobian(y, x)]))


def torch_jacobian(job: Job) -> Prepared:
    import torch

    torch.set_num_threads(job.threads)
    forward = surrogate(torch.tanh, torch.from_numpy)
    both = torch.func.jacrev(lambda x: (forward(x),) * 2, has_aux=True)
    return Prepared(lambda: [y.numpy() for y in reversed(both(torch.from_numpy(job.feeds["x"])))])


def pullback_training(job: Job, precision: str = "float32") -> Prepared:
    import pullback

    graph = pullback.load(job.workload.onnx_path)
    optimizer = pullback.optim.Adam(LEARNING_RATE)
    trainer = pullback.Trainer(
        graph, job.training.loss, optimizer, threads=job.threads, precision=precision
    )
    shapes: list[Any] = [parameter.shape for parameter in graph.parameters]
    return Prepared(partial(trainer.step, job.feeds, job.labels), sum(map(math.prod, shapes)))


def torch_training(
    job: Job, *, channels_last: bool, compiled: bool = False, autocast: bool = False
) -> Prepared:
    import torch

    module = load_torch(job).requires_grad_()  # Folding a norm leaves the new bias frozen.
    feeds = {name: torch.from_numpy(array) for name, array in job.feeds.items()}
    if channels_last:
        module = module.to(memory_format=torch.channels_last)
        feeds = {name: x.to(memory_format=torch.channels_last) for name, x in feeds.items()}
    model = torch.compile(module) if compiled else module
    forward = partial(model, *feeds.values()) if len(feeds) == 1 else partial(model, **feeds)
    labels = torch.from_numpy(job.labels)
    losses = {"cross_entropy": torch.nn.CrossEntropyLoss, "mse": torch.nn.MSELoss}
    loss_function = losses[job.training.loss]()
    optimizer = torch.optim.Adam(module.parameters(), LEARNING_RATE, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16) if autocast else nullcontext():
            loss = loss_function(forward(), labels)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return Prepared(step, sum(parameter.numel() for parameter in module.parameters()))


def next_tokens(job: Job) -> Array:
    return np.roll(job.feeds["input_ids"], -1, 1)


def pullback_lora(job: Job) -> Prepared:
    import pullback

    graph = pullback.load(job.workload.onnx_path)
    if job.workload.four_bits:
        layers = itertools.takewhile(lambda i: f"lora_a_{i}" in graph, itertools.count())
        trained = [graph[f"lora_{side}_{i}"] for i in layers for side in "ab"]
    else:
        lora = pullback.Lora(graph, LORA_RANK)
        graph, trained = lora.graph, lora.parameters
    optimizer = pullback.optim.Adam(LEARNING_RATE)
    trainer = pullback.Trainer(
        graph, "cross_entropy", optimizer, parameters=trained, threads=job.threads
    )
    shapes: list[Any] = [parameter.shape for parameter in trained]
    return Prepared(partial(trainer.step, job.feeds, next_tokens(job)), sum(map(math.prod, shapes)))


def peft_lora(job: Job) -> Prepared:
    """In float32 for either file: PEFT has no 4-bit products of its own."""
    import peft
    import torch
    from transformers import LlamaForCausalLM

    torch.set_flush_denormal(True)
    torch.set_num_threads(job.threads)
    config = peft.LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear")
    base = LlamaForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    model = peft.get_peft_model(base, config)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trained, LEARNING_RATE, fused=True)
    ids, labels = torch.from_numpy(job.feeds["input_ids"]), torch.from_numpy(next_tokens(job))

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.CrossEntropyLoss()(
            model(ids, use_cache=False).logits.flatten(0, 1), labels.flatten()
        )
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return Prepared(step, sum(parameter.numel() for parameter in trained))


def pullback_loop(job: Job, *, gradient: bool) -> Prepared:
    import pullback

    engine = loops.Engine(
        pullback.tanh,
        pullback.while_loop,
        lambda x: pullback.TensorArray.unstack(pullback.swapaxes(x, 0, 1)),
        partial(pullback.TensorArray, "float32"),
    )
    graph = pullback.Graph()
    x = graph.placeholder("x", "float32", job.feeds["x"].shape)
    weight = graph.constant(loops.weights(job.feeds["x"].shape[-1]))
    y = loops.states(engine, job.workload.name, x, weight)
    fetches = pullback.grad(y, [x, weight]) if gradient else [y]
    return Prepared(partial(pullback.Session(graph, threads=job.threads).run, job.feeds, fetches))


def tensorflow_loop(job: Job, *, gradient: bool, version_1: bool) -> Prepared:
    import tensorflow as tf

    v1 = tf.compat.v1
    v1.disable_eager_execution()
    if version_1:
        v1.disable_control_flow_v2()
    engine = loops.Engine(
        tf.tanh,
        tf.while_loop,
        lambda x: tf.TensorArray(tf.float32, x.shape[1]).unstack(tf.transpose(x, [1, 0, 2])),
        partial(tf.TensorArray, tf.float32),
    )
    x = v1.placeholder(tf.float32, job.feeds["x"].shape)
    weight = tf.constant(loops.weights(job.feeds["x"].shape[-1]))
    y = loops.states(engine, job.workload.name, x, weight)
    config = v1.ConfigProto(
        intra_op_parallelism_threads=job.threads, inter_op_parallelism_threads=job.threads
    )
    fetches = tf.gradients(y, [x, weight]) if gradient else [y]
    return Prepared(partial(v1.Session(config=config).run, fetches, {x: job.feeds["x"]}))


def one_hot_labels(job: Job) -> Any:
    return np.eye(job.training.output_shape[-1], dtype=np.float32)[job.labels]


def pullback_samediff(job: Job) -> Prepared:
    import pullback

    graph = pullback.load(job.workload.samediff_path)
    feeds = {"input": job.feeds["x"]}
    if job.workload.training is None:
        return Prepared(partial(pullback.Session(graph, threads=job.threads).run, feeds))
    optimizer = pullback.optim.Adam(LEARNING_RATE)
    trainer = pullback.Trainer(graph, "stored", optimizer, threads=job.threads)
    return Prepared(partial(trainer.step, feeds, one_hot_labels(job)))


def nd4j_samediff(job: Job) -> Prepared:
    x, trains = job.feeds["x"], job.workload.training is not None
    arrays = [x, one_hot_labels(job)] if trains else [x]
    server = nd4j.Server(job.workload.samediff_path, arrays, LEARNING_RATE, job.threads)
    return Prepared(
        lambda: server.call()[0] if trains else [np.reshape(server.call(), x.shape)],
        measure=server.measure,
    )


def _loop_sides(job: str, *, gradient: bool) -> dict[str, Side]:
    sides = {
        f"pullback_{job}": Side(
            "Pullback", ("pullback",), partial(pullback_loop, gradient=gradient)
        )
    }
    for version in (1, 2):
        prepare = partial(tensorflow_loop, gradient=gradient, version_1=version == 1)
        sides[f"tensorflow_v{version}_{job}"] = Side(
            "TensorFlow", ("tensorflow",), prepare, environment="tensorflow"
        )
    return sides


# An optimizer imports torch._dynamo when it is first used.
_TORCH = ("torch", "torch._dynamo", "bench.models")

_OURS = partial(Side, "Pullback", ("pullback",))
_ONNXRUNTIME = partial(Side, "ONNX Runtime", ("onnxruntime",))
_PYTORCH = partial(Side, "PyTorch", _TORCH)

SIDES = {
    "pullback_inference": _OURS(partial(inference, open_pullback)),
    "pullback_first_result": _OURS(partial(first_result, open_pullback)),
    "pullback_new_lengths": _OURS(partial(new_lengths, open_pullback)),
    "pullback_decoding": _OURS(partial(decoding, open_pullback)),
    "pullback_input_gradient": _OURS(pullback_input_gradient),
    "pullback_jacobian": _OURS(pullback_jacobian),
    "torch_jacobian": _PYTORCH(torch_jacobian),
    "pullback_training": _OURS(pullback_training),
    "onnxruntime_inference": _ONNXRUNTIME(partial(inference, open_onnxruntime)),
    "onnxruntime_first_result": _ONNXRUNTIME(partial(first_result, open_onnxruntime)),
    "onnxruntime_new_lengths": _ONNXRUNTIME(partial(new_lengths, open_onnxruntime)),
    "onnxruntime_decoding": _ONNXRUNTIME(partial(decoding, open_onnxruntime)),
    "torch_input_gradient": _PYTORCH(torch_input_gradient),
    "torch_training": _PYTORCH(partial(torch_training, channels_last=False)),
    "torch_training_channels_last": _PYTORCH(
        partial(torch_training, channels_last=True),
        lambda workload: workload.training is not None and workload.training.convolutional,
    ),
    "torch_compiled_training": Side(
        "torch.compile", _TORCH, partial(torch_training, channels_last=False, compiled=True)
    ),
    "openvino_inference": Side("OpenVINO", ("bench.intel",), partial(inference, open_openvino)),
    "pullback_bfloat16": _OURS(partial(inference, partial(open_pullback, precision="bfloat16"))),
    "openvino_default": Side(
        "OpenVINO", ("bench.intel",), partial(inference, partial(open_openvino, exact=False))
    ),
    "pullback_bfloat16_training": _OURS(partial(pullback_training, precision="bfloat16")),
    "torch_autocast": _PYTORCH(partial(torch_training, channels_last=False, autocast=True)),
    "torch_autocast_channels_last": _PYTORCH(
        partial(torch_training, channels_last=True, autocast=True),
        lambda workload: workload.training is not None and workload.training.convolutional,
    ),
    "pullback_lora": _OURS(pullback_lora),
    "peft_lora": Side(
        "PEFT", ("peft", "torch._dynamo", "transformers.models.llama.modeling_llama"), peft_lora
    ),
    "pullback_tflite": _OURS(pullback_tflite),
    "litert_inference": Side(
        "LiteRT",
        ("ai_edge_litert", "ai_edge_litert.interpreter"),
        partial(inference, open_litert),
        environment="litert",
    ),
    "pullback_samediff": _OURS(pullback_samediff),
    "nd4j_samediff": Side("ND4J", ("bench.nd4j",), nd4j_samediff),
    **_loop_sides("loop", gradient=False),
    **_loop_sides("loop_gradient", gradient=True),
}
