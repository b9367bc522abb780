"""Load a model file, run it, differentiate it, fine-tune it and write it back."""

from pullback._core import *  # noqa: F403
from pullback._core import __version__ as __version__


def __getattr__(name: str) -> object:
    # The backend imports `onnx`, which is optional.
    if name == "onnx_backend":
        from importlib import import_module

        return import_module("pullback.onnx_backend")
    raise AttributeError(f"module 'pullback' has no attribute {name!r}")
