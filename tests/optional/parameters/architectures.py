"""The architectures by library, and where their exports are kept.

The rules were written from every other name of each list, starting with the first. The names
between those were held out, so add new ones in pairs, at the end.
"""

import os
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "pullback"
FOLDER = CACHE / "models" / "architectures"

LISTS = {
    "transformers": """
        bert roberta  t5 mpnet  deberta-v2 albert  roformer modernbert  marian m2m_100
        llama qwen3  gpt2 opt  gptj gpt_neox  bloom mpt  gemma2 phi  mamba gpt_neo
        swin swinv2  dinov2 beit  clip siglip  detr yolos
        whisper speech_to_text  wavlm wav2vec2-conformer
    """,
    "timm": """
        resnetblur tresnet  eva vit_relpos  xcit edgenext  convnextv2 caformer
        nfnet resnetv2_evos  levit convit  resmlp cait
    """,
    "torchvision": """
        resnet mobilenet_v3  vision_transformer swin_transformer  retinanet fcos
    """,
    "keras": """
        normalized_mlp rescaled_cnn  lstm gru  transformer grouped_queries
        spectrogram mel_spectrogram  efficientnet convnext  group_norm unrolled_rnn
    """,
}
NAMES = {library: names.split() for library, names in LISTS.items()}

# "fresh" has the values of a new model, many of which are equal. The other two have random values
# in their parameters, and share their running statistics.
VARIANTS = ["fresh", "first", "second"]


def exporters(library):
    return ["tf2onnx"] if library == "keras" else ["torchscript", "dynamo"]


def path_of(library, name, exporter, variant):
    return FOLDER / f"{library}.{name}.{exporter}.{variant}.onnx"


def cases(libraries=tuple(NAMES)):
    """Each (library, name, exporter), the held-out half last."""
    return [
        (library, name, exporter)
        for half in (0, 1)
        for library in libraries
        for name in NAMES[library][half::2]
        for exporter in exporters(library)
    ]


def is_held_out(library, name):
    return NAMES[library].index(name) % 2 == 1


def export_missing(libraries, export):
    """Saves what `export(library, name, exporter)` yields, an encoded model for each variant."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    for case in cases(libraries):
        if path_of(*case, VARIANTS[-1]).exists():
            continue
        try:
            for variant, encoded in zip(VARIANTS, export(*case), strict=True):
                path_of(*case, variant).write_bytes(encoded)
        except Exception as error:  # The test of this case then fails, and the others still run.
            print("cannot export", *case, repr(error.__cause__ or error)[:400], flush=True)
