"""Load a model file, run it, differentiate it, fine-tune it and write it back."""

from pullback._core import *  # noqa: F403
from pullback._core import __version__ as __version__
from pullback._objective import ValueAndGrad as ValueAndGrad


def __getattr__(name: str) -> object:
    # These import `onnx` and `torch`, which are optional.
    if name in ("onnx_backend", "torch"):
        from importlib import import_module

        return import_module(f"pullback.{name}")
    raise AttributeError(f"module 'pullback' has no attribute {name!r}")
