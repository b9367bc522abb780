"""The models inside four packages keep their weights trainable and their filter banks fixed."""

import pytest
from packaged_models import unpacked

import pullback

# For each model: how many tensors train, and the shapes of the filter banks.
PACKAGES = {
    "basic-pitch==0.4.0": {"nmp.onnx": (14, [[1, 1, 1, 256], [36, 1, 1, 256], [36, 1, 1, 256]])},
    "magika==1.0.3": {"model.onnx": (10, [])},
    "rapidocr==3.10.0": {
        "PP-OCRv6_det_small.onnx": (162, []),
        "PP-OCRv6_rec_small.onnx": (145, []),
        "ch_ppocr_mobile_v2.0_cls_mobile.onnx": (143, []),
    },
    "silero-vad==6.3": {
        "silero_vad.onnx": (28, [[130, 1, 128], [258, 1, 256]]),
        "silero_vad_16k_op15.onnx": (14, [[258, 1, 256]]),
        "silero_vad_16k_sequence.onnx": (13, [[258, 1, 256]]),
    },
}


@pytest.mark.parametrize("package", PACKAGES)
def test_weights_train_and_filter_banks_do_not(package):
    folder = unpacked(package)
    for file, (count, banks) in PACKAGES[package].items():
        summary = pullback.summary(pullback.load(next(folder.rglob(file))))
        assert len(summary["parameters"]) == count
        frozen = summary["frozen"]
        assert sorted(x["shape"] for x in frozen if x["role"] in ("sinusoids", "filter")) == banks
