"""What a model of text gives by other means: `tokenizers` and ONNX Runtime."""

import numpy as np
import onnxruntime
import tokenizers


def run_elsewhere(path, texts, *, tokenizer="tokenizer.json", max_tokens=512, **options):
    """The encodings by `tokenizers`, and the outputs by ONNX Runtime, for a text at a time."""
    encoder = tokenizers.Tokenizer.from_file(str(tokenizer))
    encoder.no_padding()
    encoder.enable_truncation(max_tokens)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings)
    names = [output.name for output in session.get_outputs()]
    for encoding in encoder.encode_batch(texts, **options):
        rows = {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask}
        rows["token_type_ids"] = encoding.type_ids
        results = session.run(None, {x.name: [rows[x.name]] for x in session.get_inputs()})
        yield encoding, {name: result[0] for name, result in zip(names, results, strict=True)}


def embeddings(path, texts, pool=lambda states: states.mean(0), **options):
    """Of length 1, by ONNX Runtime."""
    vectors = np.array(
        [
            found["sentence_embedding"]
            if "sentence_embedding" in found
            else pool(next(iter(found.values())))
            for _, found in run_elsewhere(path, texts, **options)
        ]
    )
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def tags_elsewhere(path, sentences, names, **options):
    """The tag of each word's first token, by ONNX Runtime."""
    tags = []
    for encoding, found in run_elsewhere(path, sentences, is_pretokenized=True, **options):
        [logits], words = found.values(), encoding.word_ids
        firsts = [words.index(word) for word in sorted(set(words) - {None})]
        tags.append([names[i] for i in logits[firsts].argmax(1)])
    return tags
