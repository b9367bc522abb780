"""The comparisons. To add one, add its sides to sides.py and a row here."""

import statistics
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from bench.loops import STEPS
from bench.peak import core_peak, operations
from bench.sides import SIDES
from bench.worker import Answers, ComparisonError, Round, Worker
from bench.workloads import Workload


@dataclass(frozen=True)
class Section:
    title: str
    ours: str
    peers: tuple[str, ...]  # One engine's settings, of which the fastest is compared.
    batch: Callable[[Workload], int]  # 0 for a workload that it leaves out.
    check: Callable[[Answers, Answers], None]
    on_request: bool = False  # It is slow to start, so it runs only when it is named.


@dataclass(frozen=True)
class Measurement:
    side: str
    version: str
    seconds: float  # The median round.
    spread: float  # The range of the rounds, as a share of their median.
    rounds: list[float]
    peak_bytes: int


@dataclass(frozen=True)
class Comparison:
    workload: str
    batch: int
    ours: Measurement
    peer: Measurement
    speedup: float
    memory_ratio: float
    share_of_peak: float | None  # Ours, for the workloads whose operations are counted.


def check_outputs(ours: Answers, peer: Answers, tolerance: float = 1e-4) -> None:
    for our_outputs, peer_outputs in zip(ours.results, peer.results, strict=True):
        for actual, expected in zip(our_outputs, peer_outputs, strict=True):
            if actual.shape != expected.shape:
                raise ComparisonError(f"the output is {actual.shape}, the peer's {expected.shape}")
            error = (
                np.abs(actual - expected.astype(float)).max() / np.abs(expected, dtype=float).max()
            )
            if not error <= tolerance:
                raise ComparisonError(f"the outputs differ by {error:.1e} of the largest")


def check_losses(
    ours: Answers, peer: Answers, tolerance: float = 1e-4, fall_tolerance: float = 0.02
) -> None:
    if ours.trained_weights != peer.trained_weights:
        raise ComparisonError(
            f"{ours.trained_weights} weights are trained, {peer.trained_weights} by the peer"
        )
    # The first loss checks the forward pass, and its fall the gradients and the update.
    (before, after), (peer_before, peer_after) = ours.results, peer.results
    if not (
        np.isclose(before, peer_before, rtol=tolerance, atol=0)
        and np.isclose(
            before - after,
            peer_before - peer_after,
            rtol=fall_tolerance,
            atol=tolerance / 100 * before,
        )
    ):
        raise ComparisonError(f"the losses are {ours.results}, the peer's {peer.results}")


def check_rounded_losses(ours: Answers, peer: Answers) -> None:
    """Weights in 4 bits make another model, whose loss is only near the peer's, and must fall."""
    (before, after), (peer_before, _) = ours.results, peer.results
    if not (
        ours.trained_weights == peer.trained_weights
        and np.isclose(before, peer_before, rtol=0.1, atol=0)
        and after < before
    ):
        raise ComparisonError(f"the losses are {ours.results}, the peer's {peer.results}")


def beside_onnxruntime(
    title: str, job: str, batch: Callable[[Workload], int], tolerance: float = 1e-4
) -> Section:
    check = partial(check_outputs, tolerance=tolerance)
    return Section(title, f"pullback_{job}", (f"onnxruntime_{job}",), batch, check)


def beside_tensorflow(title: str, job: str) -> Section:
    peers = (f"tensorflow_v1_{job}", f"tensorflow_v2_{job}")
    return Section(
        title, f"pullback_{job}", peers, lambda workload: int(workload.name in STEPS), check_outputs
    )


def beside_litert(title: str, kind: str, tolerance: float) -> Section:
    check = partial(check_outputs, tolerance=tolerance)
    return Section(
        title, "pullback_tflite", ("litert_inference",), lambda w: int(w.tflite == kind), check
    )


def float_models(batch: int) -> Callable[[Workload], int]:
    return lambda w: (
        0
        if w.is_converted
        or w.in_code
        or w.samediff
        or w.resizes
        or w.decoder
        or w.language
        or w.tflite
        else batch
    )


def training_batch(*, samediff: bool) -> Callable[[Workload], int]:
    return lambda w: (
        w.training.batch if w.training and w.samediff == samediff and not w.resizes else 0
    )


def only(name: str) -> Callable[[Workload], int]:
    return lambda workload: int(workload.name == name)


SECTIONS = {
    "inference": beside_onnxruntime("Inference", "inference", float_models(1)),
    "batched": beside_onnxruntime("Inference at batch 32", "inference", float_models(32)),
    "training": Section(
        "Training step with Adam",
        "pullback_training",
        ("torch_training", "torch_training_channels_last"),
        training_batch(samediff=False),
        check_losses,
    ),
    # Each side draws its own adapters, so the losses fall only about as far.
    "lora": Section(
        "A step of LoRA on 2 texts of 256 tokens",
        "pullback_lora",
        ("peft_lora",),
        lambda workload: 2 * (workload.name == "smollm2_text"),
        partial(check_losses, fall_tolerance=0.2),
    ),
    "lora_4bit": Section(
        "A step of LoRA on 4-bit weights, beside PEFT in float32",
        "pullback_lora",
        ("peft_lora",),
        lambda workload: 2 * (workload.name == "smollm2_text_4bit"),
        check_rounded_losses,
    ),
    "openvino": Section(
        "Inference beside OpenVINO",
        "pullback_inference",
        ("openvino_inference",),
        float_models(1),
        check_outputs,
        on_request=True,
    ),
    "compiled": Section(
        "Training step beside torch.compile",
        "pullback_training",
        ("torch_compiled_training",),
        training_batch(samediff=False),
        check_losses,
        on_request=True,
    ),
    "bfloat16": Section(
        "Inference in bfloat16, beside OpenVINO at its defaults",
        "pullback_bfloat16",
        ("openvino_default",),
        float_models(1),
        partial(check_outputs, tolerance=0.05),
        on_request=True,
    ),
    # A step is smaller than a weight's rounding, so in bfloat16 the loss falls unevenly.
    "bfloat16_training": Section(
        "Training step in bfloat16, beside PyTorch with or without autocast",
        "pullback_bfloat16_training",
        (
            "torch_training",
            "torch_training_channels_last",
            "torch_autocast",
            "torch_autocast_channels_last",
        ),
        training_batch(samediff=False),
        partial(check_losses, tolerance=0.01, fall_tolerance=0.2),
        on_request=True,
    ),
    "input_gradient": Section(
        "Value and input gradient",
        "pullback_input_gradient",
        ("torch_input_gradient",),
        only("tiny_mlp"),
        check_outputs,
    ),
    "first_result": beside_onnxruntime(
        "From opening the file to the first result", "first_result", float_models(1)
    ),
    "new_lengths": beside_onnxruntime("Ever-new sequence lengths", "new_lengths", only("minilm")),
    "decoding": beside_onnxruntime(
        "Decoding 66 tokens with a cache", "decoding", lambda workload: int(bool(workload.decoder))
    ),
    # A last bit of difference moves a value to the next of 256 levels, and that spreads.
    "quantized": beside_onnxruntime(
        "Dynamically quantised inference", "inference", only("minilm_8bit"), tolerance=0.1
    ),
    "static_int8": beside_onnxruntime(
        "Statically quantised inference",
        "inference",
        lambda workload: int(workload.static_format is not None),
        tolerance=0.1,
    ),
    "quantized_new_lengths": beside_onnxruntime(
        "Dynamically quantised, at ever-new lengths", "new_lengths", only("minilm_8bit"), 0.1
    ),
    "jacobian": Section(
        "Value and Jacobian of a 16-64-64-8 tanh MLP",
        "pullback_jacobian",
        ("torch_jacobian",),
        only("surrogate"),
        check_outputs,
    ),
    # Both sides compute in float32, but round to float16 in different places.
    "float16": beside_onnxruntime(
        "Files in float16", "inference", lambda workload: int(bool(workload.halves)), tolerance=0.02
    ),
    # Both sides round their activations to 8 bits, and a last bit of difference spreads.
    "4bit": beside_onnxruntime(
        "Decoding with 4-bit weights", "inference", only("distilgpt2_step_4bit"), tolerance=0.05
    ),
    # XNNPACK is 1e-3 from the result in float64 on one of the models.
    "tflite": beside_litert("MediaPipe's TFLite models", "float", 2e-3),
    # We round as LiteRT's reference kernels do, and XNNPACK does not. That spreads.
    "tflite_int8": beside_litert("MLPerf Tiny's int8 TFLite models", "int8", 0.1),
    "loop": beside_tensorflow("A loop of 10,000 steps", "loop"),
    "loop_gradient": beside_tensorflow("The gradient of a loop of 10,000 steps", "loop_gradient"),
    "nd4j_inference": Section(
        "A SameDiff graph of 1,000 small ops",
        "pullback_samediff",
        ("nd4j_samediff",),
        lambda workload: 4 if workload.name == "small_ops" else 0,
        check_outputs,
    ),
    "nd4j_training": Section(
        "Training step of a SameDiff MLP with Adam",
        "pullback_samediff",
        ("nd4j_samediff",),
        training_batch(samediff=True),
        check_losses,
    ),
}


def summarise(worker: Worker, answers: Answers, rounds: list[Round]) -> Measurement:
    times = [one.seconds for one in rounds]
    median = statistics.median(times)
    spread = (max(times) - min(times)) / median
    peak = max(one.peak_bytes for one in rounds)
    return Measurement(worker.side_key, answers.version, median, spread, times, peak)


def compare(
    section: Section, workload: Workload, threads: int, rounds: int, duration: float
) -> Comparison:
    """Checks both sides' answers, then times them in turn, `duration` seconds at a time."""
    batch = section.batch(workload)
    keys = [section.ours, *(key for key in section.peers if SIDES[key].applies_to(workload))]
    with ExitStack() as stack:
        workers = [
            stack.enter_context(closing(Worker(key, workload.name, batch, threads))) for key in keys
        ]
        answers = {worker: worker.answers() for worker in workers}
        us, peer, *others = workers
        if others:
            peer = min(peer, *others, key=lambda worker: worker.time(duration).seconds)
        section.check(answers[us], answers[peer])
        timed: dict[Worker, list[Round]] = {us: [], peer: []}
        for _ in range(rounds):
            for worker, results in timed.items():
                results.append(worker.time(duration))
    ours, theirs = (summarise(worker, answers[worker], timed[worker]) for worker in timed)
    speedup, memory_ratio = theirs.seconds / ours.seconds, ours.peak_bytes / theirs.peak_bytes
    share = None
    if section.ours in ("pullback_inference", "pullback_training") and not workload.is_converted:
        work = operations(workload, batch, training=section.ours == "pullback_training")
        share = work / ours.seconds / (threads * core_peak())
    return Comparison(workload.name, batch, ours, theirs, speedup, memory_ratio, share)
