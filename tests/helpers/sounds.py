"""Tones, and WAV files of them."""

import wave
from pathlib import Path

import numpy as np


def tone(hertz, seconds, rate=16000):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def write_wav(path, samples, rate=16000):
    """`samples` is a vector, or has a column for each channel. Returns them as they are stored."""
    stored = np.round(np.asarray(samples) * 32768).astype("<i2")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1 if stored.ndim == 1 else stored.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(stored.tobytes())
    return stored / 32768
