"""The layout of a recording, shared by both export scripts."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent
BATCH = 3


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def cotangent_for(output):
    return normal(*output.shape, seed=1).astype(np.float64)


def save_recording(model, inputs, output, gradients):
    assert all(array.dtype == np.float64 for array in (output, *gradients.values()))
    np.savez_compressed(
        FOLDER / f"{model}.npz",
        output=output,
        cotangent=cotangent_for(output).astype(np.float32),
        **{f"input/{name}": array for name, array in inputs.items()},
        **{f"gradient/{name}": array for name, array in gradients.items()},
    )
